package switchlocker_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/switchlocker"
)

func TestSwitchDrains(t *testing.T) {
	bubble(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
		running := take(t, l, waiting(0), "a")
		switched := begin(func() error { return l.Switch(t.Context(), next) })
		fresh := ask(t, l, waiting(time.Minute), "b")
		stillRunning(t, fresh.result)

		start := time.Now()
		err := try(t, l, 2*time.Second, "c")
		require.ErrorIs(t, err, lockers.ErrUnavailable)
		require.NotErrorIs(t, err, lockers.ErrBusy, "nobody has the key")
		require.Equal(t, 2*time.Second, time.Since(start))

		nested, err := (&lockertest.Caller{IsNested: true}).Acquire(t.Context(), l, waiting(0), "d")
		require.NoError(t, err)
		require.NoError(t, running.Release())
		stillRunning(t, switched)
		require.Empty(t, next.Keys())
		require.NoError(t, nested.Release())

		require.NoError(t, <-switched)
		require.NoError(t, fresh.granted(t).Release())
		require.Equal(t, []string{"a", "d"}, old.Keys())
		require.Equal(t, []string{"b"}, next.Keys())
		synctest.Wait()
		require.True(t, old.closed.Load())
		require.False(t, next.closed.Load())
	})
}

func TestSwitchMovesWaiters(t *testing.T) {
	bubble(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
		stuck := take(t, old, waiting(0), "b") // as if the backend never answered
		waiter := ask(t, l, waiting(lockers.Forever), "a", "b")
		require.NoError(t, l.Switch(t.Context(), next))
		holder := waiter.granted(t)
		require.Equal(t, []int{1, 0}, waiter.Waits(), "it gave its first key back")
		require.Equal(t, []string{"a", "b"}, next.Held())
		require.Equal(t, []string{"b"}, old.Held())
		require.NoError(t, errors.Join(holder.Release(), stuck.Release()))
	})
}

func TestOneWaitSpansASwitch(t *testing.T) {
	bubble(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
		take(t, old, waiting(0), "a")
		take(t, next, waiting(0), "a")
		start, waiter := time.Now(), ask(t, l, waiting(3*time.Second), "a")
		time.Sleep(2 * time.Second)
		require.NoError(t, l.Switch(t.Context(), next))
		require.ErrorIs(t, <-waiter.result, lockers.ErrBusy)
		require.Equal(t, 3*time.Second, time.Since(start))
	})
}

func TestCancelledSwitchLeavesTheOldInForce(t *testing.T) {
	bubble(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
		running := take(t, l, waiting(0), "a")
		ctx := within(t, time.Second)
		switched := begin(func() error { return l.Switch(ctx, next) })
		fresh := ask(t, l, waiting(time.Minute), "b")
		err := <-switched
		require.ErrorIs(t, err, ctx.Err())
		require.ErrorContains(t, err, "shop.Deduct is still running")

		holder := fresh.granted(t)
		require.Equal(t, []string{"a", "b"}, old.Held())
		require.NoError(t, errors.Join(holder.Release(), running.Release()))
		require.False(t, old.closed.Load() || next.closed.Load())
		require.NoError(t, l.Switch(t.Context(), next), "a second try")
	})
}

func TestUnfitBackendsAreRefused(t *testing.T) {
	bubble(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
		require.NoError(t, l.Supports(&lockers.Spec{Method: "shop.Stock", Lease: time.Second, Read: true}))
		lacking, down := newStore(), newStore()
		lacking.noRead, down.unfit = errors.New("no mode=read"), lockers.ErrUnavailable
		for _, c := range []struct {
			next lockers.Locker
			want string
		}{
			{lacking, "cannot serve shop.Stock: no mode=read"},
			{down, "not ready"},
			{nil, "is nil"},
			{old, "open a new one"},
			{l, "open a new one"},
		} {
			require.ErrorContains(t, l.Switch(t.Context(), c.next), c.want)
			require.ErrorContains(t, l.Overlap(t.Context(), c.next), c.want)
		}
		require.NoError(t, try(t, l, 0, "a"))
		require.Equal(t, []string{"a"}, old.Keys())

		require.NoError(t, l.Switch(t.Context(), next))
		require.ErrorContains(t, l.Switch(t.Context(), old), "open a new one")
	})
}

func TestSpecsAreCheckedAgainstASwitchUnderWay(t *testing.T) {
	bubble(t, func(t *testing.T, l *switchlocker.Locker, _, next *store) {
		next.noRead = errors.New("no mode=read")
		running := take(t, l, waiting(0), "a")
		switched := begin(func() error { return l.Switch(t.Context(), next) })
		require.ErrorIs(t, l.Supports(&lockers.Spec{Read: true}), next.noRead)
		require.ErrorContains(t, l.Overlap(t.Context(), newStore()), "still running")
		require.NoError(t, errors.Join(running.Release(), <-switched))
	})
}

func TestCloseEndsASwitch(t *testing.T) {
	bubble(t, func(t *testing.T, l *switchlocker.Locker, _, next *store) {
		running := take(t, l, waiting(0), "a")
		switched := begin(func() error { return l.Switch(t.Context(), next) })
		fresh := ask(t, l, waiting(lockers.Forever), "b")
		closed := begin(func() error { return l.Close(t.Context()) })
		require.ErrorIs(t, <-fresh.result, lockers.ErrClosed)
		require.ErrorIs(t, <-switched, lockers.ErrClosed)
		require.NoError(t, errors.Join(running.Release(), <-closed))
		require.False(t, next.closed.Load(), "it was never accepted")
	})
}

func TestSwitchCarriesHoldsOver(t *testing.T) {
	bubble(t, func(t *testing.T, l *switchlocker.Locker, _, next *store) {
		start := time.Now()
		require.NoError(t, take(t, l, holding(time.Hour), "job").Release())
		take(t, l, holding(time.Hour), "abandoned").Abandon()
		time.Sleep(time.Minute)

		next.ForceDown()
		require.ErrorIs(t, l.Switch(t.Context(), next), lockers.ErrUnavailable)
		next.Reset()
		require.NoError(t, l.Switch(t.Context(), next))
		require.Equal(t, time.Minute, time.Since(start), "the switch does not wait for the hold")
		require.NoError(t, try(t, next, 0, "abandoned"))
		require.NoError(t, try(t, next, lockers.Forever, "job"))
		require.Equal(t, time.Hour, time.Since(start))
	})
}

func TestHoldThatCannotBeCarriedStillLasts(t *testing.T) {
	bubble(t, func(t *testing.T, l *switchlocker.Locker, _, next *store) {
		start := time.Now()
		require.NoError(t, take(t, l, holding(time.Hour), "job").Release())
		other := take(t, next, waiting(0), "job")
		require.NoError(t, l.Switch(t.Context(), next))
		require.NoError(t, other.Release())

		require.ErrorIs(t, try(t, l, 0, "job"), lockers.ErrBusy)
		require.ErrorIs(t, try(t, l, time.Second, "a", "job"), lockers.ErrBusy)
		require.NoError(t, try(t, l, 0, "a"))
		require.NoError(t, try(t, l, lockers.Forever, "job"))
		require.Equal(t, time.Hour, time.Since(start))
	})
}
