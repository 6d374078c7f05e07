package switchlocker_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/lockers/switchlocker"
	"github.com/taglock/taglock/proxy"
)

const patience = 20 * time.Second

// A load is callers that go through the proxy, and check that each is alone and
// has a higher fence than the one before.
type load struct {
	t       *testing.T
	group   *errgroup.Group
	failed  context.Context
	stopped atomic.Bool
	calls   atomic.Int64
	keys    [3]struct{ inside, fence atomic.Int64 }
}

func startLoad(t *testing.T, processes ...*switchlocker.Locker) *load {
	ld := &load{t: t}
	ld.group, ld.failed = errgroup.WithContext(context.Background())
	for p, l := range processes {
		b, err := proxy.NewBuilder(l)
		require.NoError(t, err)
		guard, err := b.Guard("name=stock;wait=20s")
		require.NoError(t, err)
		for worker := range 12 / len(processes) {
			rng := rand.New(rand.NewPCG(uint64(p), uint64(worker)))
			ld.group.Go(func() (err error) {
				for err == nil && !ld.stopped.Load() {
					err = ld.call(context.Background(), guard, rng, rng.IntN(len(ld.keys)))
				}
				return err
			})
		}
	}
	t.Cleanup(func() {
		ld.stopped.Store(true)
		err := ld.group.Wait()
		for _, l := range processes {
			err = errors.Join(err, l.Close(context.Background()))
		}
		require.NoError(t, err)
	})
	return ld
}

func (ld *load) call(ctx context.Context, guard *proxy.Guard, rng *rand.Rand, key int) error {
	return guard.Do(ctx, key, func(ctx context.Context) error {
		k := &ld.keys[key]
		defer k.inside.Add(-1)
		if k.inside.Add(1) > 1 {
			return fmt.Errorf("key %d has two holders", key)
		}
		fence, err := proxy.Fence(ctx)
		if last := k.fence.Swap(fence); err != nil || fence <= last {
			return errors.Join(err, fmt.Errorf("fence %d follows fence %d", fence, last))
		}
		time.Sleep(time.Duration(rng.IntN(2000)) * time.Microsecond)
		ld.calls.Add(1)
		if key+1 < len(ld.keys) && rng.IntN(3) == 0 {
			return ld.call(ctx, guard, rng, key+1)
		}
		return nil
	})
}

// run lets some more calls finish. A failure is reported when the test ends.
func (ld *load) run() {
	goal := ld.calls.Load() + 30
	require.Eventually(ld.t, func() bool { return ld.calls.Load() >= goal || ld.failed.Err() != nil }, patience, time.Millisecond)
}

func TestSwitchUnderLoad(t *testing.T) {
	t.Run("memory", func(t *testing.T) {
		l := switchlocker.New(memlocker.New())
		ld := startLoad(t, l)
		for range 20 {
			ld.run()
			require.NoError(t, l.Switch(within(t, patience), memlocker.New()))
		}
	})
	t.Run("Redis", func(t *testing.T) {
		first, second := testserver.Redis(t).Addr(), testserver.Redis(t).Addr()
		var route []lockers.Locker
		for range 4 {
			route = append(route, openRedis(t, first), openRedis(t, second), memlocker.New())
		}
		l := switchlocker.New(memlocker.New())
		ld := startLoad(t, l)
		for _, next := range route {
			ld.run()
			require.NoError(t, l.Switch(within(t, patience), next))
		}
	})
}

// The fleet moves one process at a time, so each mix of stages sees the load.
func TestFleetUnderLoad(t *testing.T) {
	addrs := []string{testserver.Redis(t).Addr(), testserver.Redis(t).Addr()}
	const size = 3
	var fleet []*switchlocker.Locker
	for range size {
		fleet = append(fleet, switchlocker.New(openRedis(t, addrs[0])))
	}
	moves := []struct {
		to  int
		end func(*switchlocker.Locker) error
	}{
		{1, (*switchlocker.Locker).BackOut},
		{1, (*switchlocker.Locker).Finish},
		{0, (*switchlocker.Locker).Finish},
	}
	var clients []lockers.Locker // opened first, so that they are cleaned up last
	for _, move := range moves {
		for range size {
			clients = append(clients, openRedis(t, addrs[move.to]))
		}
	}
	ld := startLoad(t, fleet...)
	for m, move := range moves {
		for i, l := range fleet {
			ld.run()
			require.NoError(t, l.Overlap(within(t, patience), clients[m*size+i]))
		}
		for _, l := range fleet {
			ld.run()
			require.NoError(t, move.end(l))
		}
	}
	ld.run()
}

func TestSwitchAwayFromADeadRedis(t *testing.T) {
	t.Parallel()
	old := testserver.Redis(t)
	l := switchlocker.New(openRedis(t, old.Addr()))
	spec := waiting(lockers.Forever)
	spec.Lease = time.Second
	holder := take(t, l, spec, "a")
	queued, waited := make(chan struct{}, 1), make(chan error, 1)
	go func() {
		caller := &lockertest.Caller{OnWaiting: func(int) error {
			queued <- struct{}{}
			return nil
		}}
		h, err := caller.Acquire(t.Context(), l, spec, "a")
		if err == nil {
			err = h.Release()
		}
		waited <- err
	}()
	<-queued
	old.Kill()

	switched := make(chan error, 1)
	go func() { switched <- l.Switch(t.Context(), memlocker.New()) }()
	<-holder.Interrupted()
	require.Empty(t, waited, "the body has not returned yet")
	require.ErrorIs(t, holder.Release(), lockers.ErrLost)
	require.NoError(t, errors.Join(<-switched, <-waited, l.Close(within(t, patience))))
}
