package switchlocker_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/switchlocker"
)

// overlapping is bubble with both stores in force.
func overlapping(t *testing.T, test func(t *testing.T, l *switchlocker.Locker, old, next *store)) {
	t.Helper()
	bubble(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
		require.NoError(t, l.Overlap(t.Context(), next))
		test(t, l, old, next)
	})
}

func TestOverlapWaitsForLocksOnTheOldAlone(t *testing.T) {
	bubble(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
		running := take(t, l, waiting(0), "a")
		waiter := ask(t, l, waiting(lockers.Forever), "a")
		overlapped := begin(func() error { return l.Overlap(t.Context(), next) })
		fresh := take(t, l, waiting(0), "b")
		stillRunning(t, overlapped)
		require.ErrorContains(t, l.Finish(), "still running")

		require.NoError(t, errors.Join(running.Release(), <-overlapped))
		holder := waiter.granted(t)
		require.Equal(t, []string{"a", "a", "b"}, old.Keys(), "the waiter kept its place")
		require.Equal(t, []string{"a", "b"}, old.Held())
		require.Equal(t, []string{"a", "b"}, next.Held())
		require.NoError(t, errors.Join(holder.Release(), fresh.Release()))
		require.Empty(t, append(old.Held(), next.Held()...))
	})
}

func TestCancelledOverlapLeavesTheOldInForce(t *testing.T) {
	bubble(t, func(t *testing.T, l *switchlocker.Locker, _, next *store) {
		running := take(t, l, waiting(0), "a")
		ctx := within(t, time.Second)
		require.ErrorContains(t, l.Overlap(ctx, next), "deadline exceeded")
		require.ErrorContains(t, l.Finish(), "call Overlap first")
		require.NoError(t, errors.Join(try(t, l, 0, "b"), running.Release()))
		require.Empty(t, next.Keys())

		require.NoError(t, l.Overlap(t.Context(), next), "a second try")
		require.ErrorContains(t, l.Switch(t.Context(), newStore()), "call Finish or BackOut")
	})
}

func TestOverlapCarriesHoldsOverOrWaitsForThem(t *testing.T) {
	bubble(t, func(t *testing.T, l *switchlocker.Locker, _, next *store) {
		start := time.Now()
		require.NoError(t, take(t, l, holding(time.Hour), "long").Release())
		require.NoError(t, take(t, l, holding(time.Minute), "short").Release())
		next.ForceBusy("short")
		require.NoError(t, l.Overlap(t.Context(), next))
		require.Equal(t, time.Minute, time.Since(start))
		require.NoError(t, try(t, next, lockers.Forever, "long"))
		require.Equal(t, time.Hour, time.Since(start))
	})
}

func TestOneWaitSpansBothBackends(t *testing.T) {
	overlapping(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
		onOld := take(t, old, waiting(0), "b")
		take(t, next, waiting(0), "a")
		spec := holding(time.Hour)
		spec.Wait = 3 * time.Second
		start, waiter := time.Now(), ask(t, l, spec, "a", "b")
		time.Sleep(2 * time.Second)
		require.NoError(t, onOld.Release())

		require.ErrorIs(t, <-waiter.result, lockers.ErrBusy)
		require.Equal(t, 3*time.Second, time.Since(start))
		require.Equal(t, []int{1, 0}, waiter.Waits())
		require.NoError(t, try(t, old, 0, "a", "b"), "nothing ran, so hold= does not apply")
	})
}

func TestLossOfEitherLockIsALoss(t *testing.T) {
	overlapping(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
		first, second := take(t, l, waiting(0), "a"), take(t, l, waiting(0), "b")
		old.ForceLost("a")
		next.ForceLost("b")
		require.ErrorIs(t, first.Cause(), lockers.ErrLost)
		require.ErrorIs(t, second.Cause(), lockers.ErrLost)
		require.ErrorIs(t, second.Release(), lockers.ErrLost)
		require.NoError(t, l.Finish())
		require.ErrorIs(t, first.Release(), lockers.ErrLost, "it was lost while it mattered")
	})
}

func TestLossWhileWaitingForTheSecondStartsOver(t *testing.T) {
	overlapping(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
		onNext := take(t, next, waiting(0), "a")
		waiter := ask(t, l, waiting(time.Minute), "a")
		old.ForceLost()
		synctest.Wait()
		require.Equal(t, []string{"a", "a"}, old.Keys())
		require.NoError(t, onNext.Release())
		holder := waiter.granted(t)
		require.NoError(t, holder.Cause(), "the first lock's loss is not this one's")
		holder.Abandon()
	})
}

func TestTimesCountFromTheSecondGrant(t *testing.T) {
	limited := waiting(lockers.Forever)
	limited.NoRenew = true
	for _, spec := range []*lockers.Spec{limited, holding(30 * time.Second)} {
		overlapping(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
			onNext := take(t, next, waiting(0), "a")
			waiter := ask(t, l, spec, "a")
			time.Sleep(20 * time.Second)
			require.NoError(t, onNext.Release())
			holder := waiter.granted(t)
			time.Sleep(25 * time.Second)
			require.NoError(t, holder.Release())
			if spec.Hold > 0 {
				require.ErrorIs(t, try(t, old, 0, "a"), lockers.ErrBusy)
			}
		})
	}
}

func TestEndOfOverlapFreesCallsFromTheOtherBackend(t *testing.T) {
	for name, finish := range map[string]bool{"Finish": true, "BackOut": false} {
		t.Run(name, func(t *testing.T) {
			overlapping(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
				end, kept, dropped := l.BackOut, old, next
				if finish {
					end, kept, dropped = l.Finish, next, old
				}
				running := take(t, l, waiting(0), "a")
				take(t, dropped, waiting(0), "b")
				waiter := ask(t, l, waiting(lockers.Forever), "b")
				require.NoError(t, end())
				holder := waiter.granted(t)
				require.Equal(t, []string{"a", "b"}, kept.Held())

				dropped.ForceLost()
				dropped.ForceDown()
				require.NoError(t, running.Cause())
				require.NoError(t, errors.Join(running.Release(), holder.Release(), try(t, l, 0, "c")))
				synctest.Wait()
				require.True(t, dropped.closed.Load())
				require.False(t, kept.closed.Load())
				require.ErrorContains(t, end(), "no overlap")
			})
		})
	}
}

func TestPingCoversBothBackends(t *testing.T) {
	overlapping(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
		for _, s := range []*store{old, next} {
			require.NoError(t, l.Ping(t.Context()))
			s.unfit = lockers.ErrUnavailable
			require.ErrorIs(t, l.Ping(t.Context()), lockers.ErrUnavailable)
			s.unfit = nil
		}
	})
}

func TestRecalledWaiterTellsWhatItGaveBack(t *testing.T) {
	overlapping(t, func(t *testing.T, l *switchlocker.Locker, old, _ *store) {
		take(t, old, waiting(0), "b")
		waiter := ask(t, l, waiting(lockers.Forever), "a", "b")
		require.NoError(t, l.Finish())
		require.NoError(t, waiter.granted(t).Release())
		require.Equal(t, []int{1, 0}, waiter.Waits())
	})
}
