package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/lockertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("connection refused")

// link is one client's way to a store, with faults and a record of the traffic.
type link struct {
	*mapStore
	host engine.Host

	mu      sync.Mutex
	batches [][]engine.Kind
	fault   func(ctx context.Context, ops []*engine.Op) error // before the ops
	after   func(ops []*engine.Op)
}

func newLink() *link { return &link{mapStore: &mapStore{leases: map[string]lease{}}} }

func (*link) Supports(*lockers.Spec) error { return nil }

func (l *link) Start(host engine.Host) { l.host = host }

func (l *link) Do(ctx context.Context, ops []*engine.Op) {
	l.mu.Lock()
	var kinds []engine.Kind
	for _, op := range ops {
		kinds = append(kinds, op.Kind)
	}
	l.batches = append(l.batches, kinds)
	fault, after := l.fault, l.after
	l.mu.Unlock()
	if fault != nil {
		if err := fault(ctx, ops); err != nil {
			for _, op := range ops {
				op.Err = err
			}
			return
		}
	}
	l.mapStore.Do(ctx, ops)
	if after != nil {
		after(ops)
	}
}

func (l *link) set(fault func(context.Context, []*engine.Op) error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = fault
}

func (l *link) setAfter(after func([]*engine.Op)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.after = after
}

// count returns how many ops of a kind were sent, and in how many batches.
func (l *link) count(kind engine.Kind) (ops, batches int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, batch := range l.batches {
		if slices.Contains(batch, kind) {
			batches++
		}
		for _, k := range batch {
			if k == kind {
				ops++
			}
		}
	}
	return ops, batches
}

func (s *mapStore) keys(prefix string) (keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key, held := range s.leases {
		if strings.HasPrefix(key, prefix) && held.until.After(time.Now()) {
			keys = append(keys, key)
		}
	}
	return keys
}

func (s *mapStore) forget(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.leases, key)
}

func down(context.Context, []*engine.Op) error { return errDown }

func silent(ctx context.Context, _ []*engine.Op) error {
	<-ctx.Done()
	return ctx.Err()
}

func latency(d time.Duration) func(context.Context, []*engine.Op) error {
	return func(context.Context, []*engine.Op) error {
		time.Sleep(d)
		return nil
	}
}

// bubble runs a test on a fake clock, with an engine on a store of its own.
func bubble(t *testing.T, test func(t *testing.T, l *engine.Locker, link *link)) {
	synctest.Test(t, func(t *testing.T) {
		link := newLink()
		l := engine.New(link, engine.Config{Batch: 512, ShareTokens: true})
		test(t, l, link)
		link.set(nil)
		require.NoError(t, l.Close(t.Context()))
	})
}

func plain() *lockers.Spec { return &lockers.Spec{Wait: 10 * time.Second, Lease: time.Second} }

func take(t *testing.T, l lockers.Locker, spec *lockers.Spec, keys ...string) *lockertest.Holder {
	t.Helper()
	h, err := lockertest.Acquire(t.Context(), l, spec, keys...)
	require.NoError(t, err)
	return h
}

// queue starts a waiter and returns once it is blocked.
func queue(t *testing.T, l lockers.Locker, spec *lockers.Spec, key string) <-chan *lockertest.Holder {
	granted := make(chan *lockertest.Holder, 1)
	go func() {
		h, err := lockertest.Acquire(t.Context(), l, spec, key)
		assert.NoError(t, err)
		granted <- h
	}()
	synctest.Wait()
	return granted
}

func TestACancellationIsNoticedWithinOneBeat(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		link.set(silent)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		began := time.Now()
		_, err := lockertest.Acquire(ctx, l, plain(), "k")
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		const beat, tidying = 10 * time.Millisecond, 50 * time.Millisecond
		assert.LessOrEqual(t, time.Since(began), beat+tidying)
	})
}

func TestConformance(t *testing.T) {
	for name, batch := range map[string]int{"batched": 256, "unbatched": 0} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := &mapStore{leases: map[string]lease{}}
			lockertest.Run(t, lockertest.Backend{
				Open: func(*testing.T) lockers.Locker {
					return engine.New(store, engine.Config{Batch: batch, Yield: 15 * time.Millisecond})
				},
				Fences:    true,
				Delete:    func(_ *testing.T, key string) { store.forget(key) },
				Leftovers: func(_ *testing.T, prefix string) []string { return store.keys(prefix) },
			})
		})
	}
}

func TestLoneCallerWaitsForNoTimer(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		began := time.Now()
		require.NoError(t, take(t, l, plain(), "a", "b", "c").Release())
		assert.Zero(t, time.Since(began))
		assert.Len(t, link.batches, 2)
	})
}

func TestCallersShareBatches(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		link.set(latency(100 * time.Microsecond))
		var wg sync.WaitGroup
		for i := range 200 {
			wg.Go(func() { assert.NoError(t, take(t, l, plain(), fmt.Sprint(i)).Release()) })
		}
		wg.Wait()
		assert.LessOrEqual(t, len(link.batches), 10)
	})
}

func TestCrowdAndServerWorkAtTheSameTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const callers = 90
		link := newLink()
		l := engine.New(link, engine.Config{Batch: 512, Overlap: 10, Spacing: time.Hour})
		link.set(latency(100 * time.Microsecond))
		var wg sync.WaitGroup
		for i := range callers {
			wg.Go(func() {
				for range 10 {
					assert.NoError(t, take(t, l, plain(), fmt.Sprint(i)).Release())
				}
			})
		}
		wg.Wait()
		keys := make([]string, callers) // these queue all at once
		for i := range keys {
			keys[i] = fmt.Sprint(i)
		}
		require.NoError(t, take(t, l, plain(), keys...).Release())
		require.NoError(t, l.Close(t.Context()))
		assert.Less(t, len(link.batches), callers*20/5)
		for _, batch := range link.batches {
			require.Less(t, len(batch), callers*2/3)
		}
	})
}

func TestNotificationReachesEveryKeyOfAToken(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		h := take(t, l, plain(), "a", "b", "c")
		token := link.leases["a"].token
		link.forget("c")
		link.host.Notify(token)
		synctest.Wait()
		assert.ErrorIs(t, h.Cause(), lockers.ErrLost)
		assert.ErrorIs(t, h.Release(), lockers.ErrLost)
	})
}

func TestOneSilentBatchHoldsUpNoOther(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		link.set(silent)
		stuck := queue(t, l, plain(), "stuck")
		link.set(nil)
		began := time.Now()
		for range 100 {
			require.NoError(t, take(t, l, plain(), "free").Release())
		}
		assert.Less(t, time.Since(began), 50*time.Millisecond)
		require.NoError(t, (<-stuck).Release())
	})
}

func TestHandOff(t *testing.T) {
	with := func(change func(*lockers.Spec)) *lockers.Spec {
		spec := plain()
		change(spec)
		return spec
	}
	noRenew := with(func(s *lockers.Spec) { s.NoRenew = true })
	hold := with(func(s *lockers.Spec) { s.Hold = time.Millisecond })
	for name, test := range map[string]struct {
		first, second *lockers.Spec
		meanwhile     func(*link)
		handed        bool
	}{
		"equal leases":      {first: plain(), second: plain(), handed: true},
		"other lease":       {first: plain(), second: with(func(s *lockers.Spec) { s.Lease *= 2 })},
		"from renew=false":  {first: noRenew, second: plain()},
		"to renew=false":    {first: plain(), second: noRenew},
		"from hold":         {first: hold, second: plain()},
		"to hold":           {first: plain(), second: hold},
		"after a long turn": {first: plain(), second: plain(), meanwhile: func(*link) { time.Sleep(100 * time.Millisecond) }},
		"after a loss": {first: plain(), second: plain(), meanwhile: func(l *link) {
			l.forget("k")
			l.host.NotifyAll()
			synctest.Wait()
		}},
		"while a check is unanswered": {first: plain(), second: plain(), meanwhile: func(l *link) {
			l.set(latency(time.Millisecond))
			l.host.NotifyAll()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
				first := take(t, l, test.first, "k")
				next := queue(t, l, test.second, "k")
				if test.meanwhile != nil {
					test.meanwhile(link)
				}
				_ = first.Release()
				second := <-next
				acquires, _ := link.count(engine.Acquire)
				assert.Equal(t, test.handed, acquires == 1)
				require.NoError(t, second.Release())
			})
		})
	}
}

func TestHandOffsAreBoundedInCount(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		first := take(t, l, plain(), "k")
		var wg sync.WaitGroup
		for range 1000 {
			wg.Go(func() { assert.NoError(t, take(t, l, plain(), "k").Release()) })
		}
		synctest.Wait()
		require.NoError(t, first.Release())
		wg.Wait()
		acquires, _ := link.count(engine.Acquire)
		assert.GreaterOrEqual(t, acquires, 3)
		assert.Less(t, acquires, 50)
	})
}

func TestHandOffKeepsTheConfirmedDeadline(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		began := time.Now()
		first := take(t, l, plain(), "k")
		next := queue(t, l, plain(), "k")
		link.set(silent)
		time.Sleep(5 * time.Millisecond)
		require.NoError(t, first.Release())
		second := <-next
		<-second.Interrupted()
		assert.Equal(t, time.Second-lockers.DriftMargin(time.Second), time.Since(began))
		assert.NoError(t, first.Cause())
		assert.ErrorIs(t, second.Release(), lockers.ErrLost)
	})
}

func TestFenceAskedBeforeAHandOffIsVoidAfterIt(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		first := take(t, l, plain(), "k")
		next := queue(t, l, plain(), "k")
		link.set(latency(time.Millisecond))
		fenced := make(chan error)
		go func() {
			_, err := first.Fence(t.Context())
			fenced <- err
		}()
		synctest.Wait()
		require.NoError(t, first.Release())
		require.Error(t, <-fenced)
		require.NoError(t, (<-next).Release())
	})
}

func TestLeaseCountsFromTheRequest(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		link.setAfter(func([]*engine.Op) {
			link.set(silent)
			time.Sleep(400 * time.Millisecond)
		})
		began := time.Now()
		h := take(t, l, plain(), "k")
		<-h.Interrupted()
		assert.Less(t, time.Since(began), time.Second)
		assert.ErrorIs(t, h.Release(), lockers.ErrLost)
	})
}

func TestLateGrantIsNotUsed(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		link.setAfter(func([]*engine.Op) { time.Sleep(1100 * time.Millisecond) })
		_, err := lockertest.Acquire(t.Context(), l, plain(), "k")
		assert.ErrorIs(t, err, lockers.ErrUnavailable)
		link.setAfter(nil)
	})
}

func TestSilentRenewalIsOvertaken(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		h := take(t, l, plain(), "k")
		link.set(func(ctx context.Context, ops []*engine.Op) error {
			link.set(nil)
			return silent(ctx, ops)
		})
		time.Sleep(10 * time.Second)
		assert.NoError(t, h.Release())
	})
}

func TestRenewalsAreBatched(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		link.set(latency(100 * time.Microsecond))
		var held []*lockertest.Holder
		for i := range 1000 {
			held = append(held, take(t, l, plain(), fmt.Sprint(i)))
		}
		time.Sleep(3 * time.Second)
		ops, batches := link.count(engine.Renew)
		assert.Greater(t, ops, 8000)
		assert.Less(t, batches, ops/50)
		for _, h := range held {
			require.NoError(t, h.Release())
		}
	})
}

func TestFailedReleaseIsRetried(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		h := take(t, l, &lockers.Spec{Lease: time.Minute}, "k")
		link.set(down)
		err := h.Release()
		require.ErrorIs(t, err, lockers.ErrUnavailable)
		require.NotErrorIs(t, err, lockers.ErrLost)
		link.set(nil)
		time.Sleep(time.Second)
		assert.Empty(t, link.keys(""))
	})
}

func TestDownIsNeverMistakenForBusy(t *testing.T) {
	for name, fault := range map[string]func(context.Context, []*engine.Op) error{"down": down, "silent": silent} {
		for _, wait := range []time.Duration{0, 200 * time.Millisecond} {
			t.Run(fmt.Sprint(name, wait), func(t *testing.T) {
				bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
					link.set(fault)
					began := time.Now()
					var wg sync.WaitGroup
					for range 5 {
						wg.Go(func() {
							_, err := lockertest.Acquire(t.Context(), l, &lockers.Spec{Wait: wait, Lease: time.Second}, "k")
							assert.ErrorIs(t, err, lockers.ErrUnavailable)
							assert.NotErrorIs(t, err, context.DeadlineExceeded)
						})
					}
					wg.Wait()
					if wait > 0 {
						assert.Less(t, time.Since(began), wait+150*time.Millisecond)
					}
				})
			})
		}
	}
}

func TestBreaker(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		holder := take(t, l, plain(), "held")
		link.set(func(_ context.Context, ops []*engine.Op) error {
			if slices.ContainsFunc(ops, func(op *engine.Op) bool { return op.Kind == engine.Acquire }) {
				return errDown
			}
			return nil
		})
		forever := &lockers.Spec{Wait: lockers.Forever, Lease: time.Second}
		_, err := lockertest.Acquire(t.Context(), l, forever, "k")
		require.ErrorIs(t, err, lockers.ErrUnavailable)
		require.ErrorContains(t, err, errDown.Error())

		began := time.Now()
		before, _ := link.count(engine.Acquire)
		for range 100 {
			_, err = lockertest.Acquire(t.Context(), l, forever, "k")
			require.ErrorIs(t, err, lockers.ErrUnavailable)
		}
		after, _ := link.count(engine.Acquire)
		assert.Zero(t, time.Since(began), "an open breaker fails at once")
		assert.Equal(t, before, after)

		for range 30 { // it stays open for three leases
			time.Sleep(100 * time.Millisecond)
			_, err = lockertest.Acquire(t.Context(), l, forever, "k")
			require.ErrorIs(t, err, lockers.ErrUnavailable)
		}
		require.NoError(t, holder.Release(), "renewals and releases go through")
		assert.Empty(t, link.keys(""))

		link.set(nil)
		time.Sleep(time.Second)
		require.NoError(t, take(t, l, plain(), "k").Release())
	})
}

func TestOneFailedBatchDoesNotOpenTheBreaker(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		var failed atomic.Int32
		link.set(func(_ context.Context, ops []*engine.Op) error {
			if failed.Add(int32(len(ops))) <= 100 {
				return errDown
			}
			return nil
		})
		var wg sync.WaitGroup
		for i := range 100 {
			wg.Go(func() { assert.NoError(t, take(t, l, plain(), fmt.Sprint(i)).Release()) })
		}
		wg.Wait()
	})
}

func TestUnfitServerFailsAtOnce(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		link.set(func(context.Context, []*engine.Op) error { return fmt.Errorf("%w: wrong password", engine.ErrUnfit) })
		began := time.Now()
		_, err := lockertest.Acquire(t.Context(), l, plain(), "k")
		require.ErrorIs(t, err, lockers.ErrUnavailable)
		assert.ErrorContains(t, err, "wrong password")
		assert.Less(t, time.Since(began), 100*time.Millisecond)
	})
}

func TestKeyLostDuringAWaitIsTakenAgain(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		spec := &lockers.Spec{Wait: time.Minute, Lease: time.Hour}
		blocker := take(t, l, spec, "b")
		granted := make(chan *lockertest.Holder)
		go func() { granted <- take(t, l, spec, "a", "b") }()
		synctest.Wait()
		link.forget("a")
		require.NoError(t, blocker.Release())
		h := <-granted
		assert.ElementsMatch(t, []string{"a", "b"}, link.keys(""))
		require.NoError(t, h.Release())
	})
}
