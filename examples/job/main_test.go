package main

import (
	"bufio"
	"context"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
)

const period = 100 * time.Millisecond

func TestMain(m *testing.M) {
	testserver.RunWorkers(map[string]func([]string) error{
		"replica": func(args []string) error {
			ctx, stop := context.WithCancel(context.Background())
			go func() {
				_, _ = io.Copy(io.Discard, os.Stdin)
				stop()
			}()
			return run(ctx, args[0], period)
		},
	})
	m.Run()
}

func TestThreeReplicasRunEachTickOnce(t *testing.T) {
	url := testserver.Redis(t).URL()
	var (
		replicas []*testserver.Worker
		readers  sync.WaitGroup
		lines    = make(chan string, 1000)
		ticks    []time.Time
	)
	for range 3 {
		replica := testserver.StartWorker(t, "replica", url)
		replicas = append(replicas, replica)
		require.Equal(t, "ready", replica.Line())
		readers.Go(func() {
			for scanner := bufio.NewScanner(replica.Stdout); scanner.Scan(); {
				lines <- scanner.Text()
			}
		})
	}
	record := func(line string) {
		tick, err := time.Parse(time.RFC3339Nano, strings.TrimPrefix(line, "report for "))
		require.NoError(t, err)
		ticks = append(ticks, tick)
	}
	// awaitTicks returns when the tick that is n from now, or a later one, has run.
	awaitTicks := func(n int) {
		for until := time.Now().Add(time.Duration(n) * period); len(ticks) == 0 || ticks[len(ticks)-1].Before(until); {
			select {
			case line := <-lines:
				record(line)
			case <-time.After(time.Minute):
				t.Fatal("no replica runs the job")
			}
		}
	}

	awaitTicks(10)
	// This one wakes to ticks that the others have long finished.
	replicas[0].Pause()
	awaitTicks(5)
	replicas[0].Resume()
	awaitTicks(5)
	replicas[1].Kill()
	require.NoError(t, replicas[2].Stdin.Close())
	require.NoError(t, replicas[2].Wait())
	awaitTicks(5)
	require.NoError(t, replicas[0].Stdin.Close())
	require.NoError(t, replicas[0].Wait())

	readers.Wait()
	close(lines)
	for line := range lines {
		record(line)
	}
	slices.SortFunc(ticks, time.Time.Compare)
	missed := 0
	for i, tick := range ticks[1:] {
		assert.NotEqual(t, ticks[i], tick, "a tick ran twice")
		missed += int(tick.Sub(ticks[i])/period) - 1
	}
	assert.LessOrEqual(t, missed, 2, "each replica that stops can take one tick with it, and no other is missed")
}
