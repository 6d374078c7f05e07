package zklocker

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
)

func TestEnsemble(t *testing.T) {
	ensemble := testserver.StartZooKeeperEnsemble(t, "forceSync=no")
	t.Run("FollowerWithoutLeader", func(t *testing.T) { followerWithoutLeader(t, ensemble) })
	t.Run("LeaderKilled", func(t *testing.T) { leaderKilled(t, ensemble) })
}

// The follower goes on answering reads for ten seconds, which must not pass for renewals.
func followerWithoutLeader(t *testing.T, ensemble *testserver.ZooKeeperEnsemble) {
	leader := ensemble.Leader()
	follower := ensemble.Servers[(slices.Index(ensemble.Servers, leader)+1)%3]
	holder := take(t, open(t, follower.Addr(), WithSessionTimeout(shortTimeout)), waiting(patience), "paused")
	leader.Pause()
	defer leader.Resume()
	paused := time.Now()
	awaitLoss(t, holder)
	assert.Less(t, time.Since(paused), 2*shortTimeout)
	assert.ErrorIs(t, holder.Release(), lockers.ErrLost)
}

func leaderKilled(t *testing.T, ensemble *testserver.ZooKeeperEnsemble) {
	ensemble.AwaitAll()
	var inside, entries, lastFence atomic.Int64
	enter := func(ctx context.Context, l *Locker) {
		holder, err := lockertest.Acquire(ctx, l, waiting(patience), "hot")
		if err != nil {
			time.Sleep(10 * time.Millisecond) // there is no leader, or the test is over
			return
		}
		assert.EqualValues(t, 1, inside.Add(1), "two holders")
		if fence, err := holder.Fence(ctx); err == nil {
			assert.Greater(t, fence, lastFence.Swap(fence))
		}
		entries.Add(1)
		inside.Add(-1)
		assert.NotErrorIs(t, holder.Release(), lockers.ErrLost)
	}
	progress := func() {
		goal := entries.Load() + 200
		require.Eventually(t, func() bool { return entries.Load() >= goal }, patience, 10*time.Millisecond)
	}

	var clients []*Locker
	for range 3 {
		clients = append(clients, start(t, ensemble.Addrs(), WithSessionTimeout(time.Minute)))
	}
	steady := take(t, clients[0], waiting(patience), "steady")
	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	for i := range 12 {
		load.Go(func() {
			for ctx.Err() == nil {
				enter(ctx, clients[i%len(clients)])
			}
		})
	}
	progress()
	killed := ensemble.Leader()
	killed.Kill()
	progress()
	killed.Restart()
	ensemble.AwaitAll()
	ensemble.Leader().Kill()
	progress()
	stop()
	load.Wait()

	_, err := lockertest.Acquire(t.Context(), clients[1], waiting(time.Second), "steady")
	assert.ErrorIs(t, err, lockers.ErrBusy)
	assert.NoError(t, steady.Release(), "a lock outlasts elections")
	awaitChildren(t, inspect(t, ensemble.Leader().Addr()), "/taglock/hot", 0)
}
