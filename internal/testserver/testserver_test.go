package testserver_test

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
)

func TestMain(m *testing.M) {
	testserver.RunWorkers(map[string]func([]string) error{
		"greet": func(args []string) error {
			name, err := bufio.NewReader(os.Stdin).ReadString('\n')
			fmt.Print(args[0], name)
			return err
		},
		"fail": func([]string) error { return errors.New("failed as asked") },
	})
	os.Exit(m.Run())
}

func TestWorker(t *testing.T) {
	t.Parallel()
	w := testserver.StartWorker(t, "greet", "hello, ")
	w.Send("world")
	require.NoError(t, w.Wait())
	assert.Equal(t, "hello, world", w.Line())
	assert.Error(t, testserver.StartWorker(t, "fail").Wait())
}

func TestStartTriesAnotherPort(t *testing.T) {
	t.Parallel()
	attempts := 0
	testserver.Start(t, testserver.Spec{
		Program:      testserver.Find(t, "redis-server"),
		Unprivileged: true,
		Args: func(p *testserver.Process) []string {
			if attempts++; attempts == 1 {
				rival, err := net.Listen("tcp", p.Addr())
				require.NoError(t, err)
				t.Cleanup(func() { _ = rival.Close() })
			}
			return []string{"--bind", "127.0.0.1", "--port", strconv.Itoa(p.Ports[0])}
		},
		Ready: func(p *testserver.Process) error {
			client := redis.NewClient(&redis.Options{Addr: p.Addr(), ReadTimeout: 100 * time.Millisecond, MaxRetries: -1})
			return errors.Join(client.Ping(t.Context()).Err(), client.Close())
		},
	})
	assert.Equal(t, 2, attempts)
}

func TestPauseStopAndRestart(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t, "--requirepass", "secret")
	client := s.Client()
	require.NoError(t, client.Set(t.Context(), "k", "v", 0).Err())
	s.Pause()
	testserver.Await(t, func() error {
		if client.WithTimeout(50*time.Millisecond).Ping(t.Context()).Err() == nil {
			return errors.New("still answers")
		}
		return nil
	})
	s.Resume()
	assert.Equal(t, "v", client.Get(t.Context(), "k").Val())
	s.Stop()
	s.Restart()
	assert.ErrorIs(t, client.Get(t.Context(), "k").Err(), redis.Nil)
}

func TestTLS(t *testing.T) {
	t.Parallel()
	s := testserver.RedisTLS(t)
	client := redis.NewClient(&redis.Options{Addr: s.TLSAddr, TLSConfig: s.TLSConfig})
	assert.NoError(t, errors.Join(client.Ping(t.Context()).Err(), client.Close()))
}

func TestSentinelFailsOver(t *testing.T) {
	t.Parallel()
	s := testserver.RedisSentinel(t)
	require.NoError(t, s.Client().Set(t.Context(), "k", "v", 0).Err())
	old := s.Failover()
	assert.NotSame(t, old, s.Primary())
	assert.EqualValues(t, 2, s.Client().Append(t.Context(), "k", "w").Val())
}

func TestClusterMovesASlot(t *testing.T) {
	t.Parallel()
	c := testserver.RedisCluster(t).AddReplicas()
	client := c.Client()
	require.NoError(t, client.Set(t.Context(), "k", "v", 0).Err())
	from := c.Owner("k")
	finish := c.BeginMove("k")
	assert.ErrorContains(t, from.Client().Get(t.Context(), "k").Err(), "ASK")
	finish()
	assert.ErrorContains(t, from.Client().Get(t.Context(), "k").Err(), "MOVED")
	assert.Equal(t, "v", client.Get(t.Context(), "k").Val())
}
