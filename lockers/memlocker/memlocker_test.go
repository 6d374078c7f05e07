package memlocker_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/memlocker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	lockertest.Run(t, lockertest.Backend{
		Open:      func(*testing.T) lockers.Locker { return memlocker.New() },
		InProcess: true,
		Fences:    true,
	})
}

func TestKeysStayExactWhileTheTableGrowsAndShrinks(t *testing.T) {
	l, spec := memlocker.New(), &lockers.Spec{Lease: time.Second}
	held := map[string]*lockertest.Holder{}
	for i := range 20_000 {
		key := fmt.Sprint(i)
		h, err := lockertest.Acquire(t.Context(), l, spec, key)
		require.NoError(t, err, "two keys blocked each other")
		held[key] = h
	}
	for key, h := range held {
		_, err := lockertest.Acquire(t.Context(), l, spec, key)
		require.ErrorIs(t, err, lockers.ErrBusy)
		require.NoError(t, h.Release())
	}
	require.NoError(t, l.Close(t.Context()))
}

func TestEagerCallerCannotStarveAWaiter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, spec := memlocker.New(), &lockers.Spec{Wait: time.Second, Lease: time.Second}
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				for range 500 {
					h, err := lockertest.Acquire(t.Context(), l, spec, "k")
					if !assert.NoError(t, err) {
						return
					}
					time.Sleep(10 * time.Millisecond)
					assert.NoError(t, h.Release())
				}
			})
		}
		wg.Wait()
	})
}

func TestFencesRiseFromOneLockerToTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var last int64
		for range 3 {
			h, err := lockertest.Acquire(t.Context(), memlocker.New(), &lockers.Spec{Lease: time.Second}, "k")
			require.NoError(t, err)
			fence, err := h.Fence(t.Context())
			require.NoError(t, err)
			assert.Greater(t, fence, last)
			last = fence
			time.Sleep(time.Millisecond)
		}
	})
}

func ExampleNew() {
	locker := memlocker.New()
	ctx, read := context.Background(), &lockers.Spec{Lease: time.Second, Read: true}

	_, first := lockertest.Acquire(ctx, locker, read, "catalog")
	_, second := lockertest.Acquire(ctx, locker, read, "catalog")
	_, writer := lockertest.Acquire(ctx, locker, &lockers.Spec{Lease: time.Second}, "catalog")
	fmt.Println(first, second, writer)
	// Output: <nil> <nil> lock is busy
}
