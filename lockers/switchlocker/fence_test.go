package switchlocker_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/switchlocker"
)

// clock gives the fences of a server whose clock is off by skew.
func clock(skew time.Duration) func() int64 {
	var last int64
	return func() int64 {
		last = max(last+1, time.Now().Add(skew).UnixMicro())
		return last
	}
}

func counter() func() int64 {
	var last int64
	return func() int64 {
		last++
		return last
	}
}

func fence(t *testing.T, l lockers.Locker) (int64, error) {
	h := take(t, l, waiting(0), "a")
	defer h.Abandon()
	return h.Fence(t.Context())
}

// requireRising takes the key from each locker in turn.
func requireRising(t *testing.T, last *int64, holders ...lockers.Locker) {
	t.Helper()
	for i, l := range holders {
		got, err := fence(t, l)
		require.NoError(t, err)
		require.Greater(t, got, *last, "holder %d", i)
		*last = got
	}
}

func TestFencesRiseDespiteSkew(t *testing.T) {
	for _, skew := range []time.Duration{-300 * time.Millisecond, 0, 300 * time.Millisecond} {
		bubble(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
			old.fence, next.fence = clock(skew), clock(-skew)
			var last int64
			requireRising(t, &last, l)
			require.NoError(t, l.Switch(t.Context(), next))
			requireRising(t, &last, l, l)
		})
		overlapping(t, func(t *testing.T, l *switchlocker.Locker, old, next *store) {
			old.fence, next.fence = clock(skew), clock(-skew)
			var last int64
			requireRising(t, &last, old, l, old, l, l, next, l, next)
			require.NoError(t, l.Finish())
			requireRising(t, &last, l, next, l)
		})
	}
}

func TestFenceThatMayFallIsAnError(t *testing.T) {
	overlapping(t, func(t *testing.T, l *switchlocker.Locker, _, next *store) {
		next.fence = counter()
		start := time.Now()
		_, err := fence(t, l)
		require.ErrorIs(t, err, switchlocker.ErrFence)

		// This process never had a fence from the old backend, but others may have.
		require.NoError(t, l.Finish())
		_, err = fence(t, l)
		require.ErrorIs(t, err, switchlocker.ErrFence)
		require.Zero(t, time.Since(start), "waiting cannot help")
	})
}

func TestFencesMayJumpFromACounterToAClock(t *testing.T) {
	overlapping(t, func(t *testing.T, l *switchlocker.Locker, old, _ *store) {
		old.fence = counter()
		var last int64
		requireRising(t, &last, old)
		_, err := fence(t, l) // no number is in order with both
		require.ErrorIs(t, err, switchlocker.ErrFence)
		require.NoError(t, l.Finish())
		requireRising(t, &last, l)
	})
}
