package engine_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/lockertest"
)

func TestKeyThatWasTakenIsNotBusyForEverOnASilentServer(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		spec := &lockers.Spec{Wait: 500 * time.Millisecond, Lease: time.Minute}
		holder := take(t, l, spec, "k")
		link.set(silent)
		var wg sync.WaitGroup
		for i := range 500 {
			if i == 10 {
				wg.Go(func() { _ = holder.Release() })
			}
			wg.Go(func() {
				if _, err := lockertest.Acquire(t.Context(), l, spec, "k"); i > 100 {
					assert.ErrorIs(t, err, lockers.ErrUnavailable)
				}
			})
			time.Sleep(10 * time.Millisecond)
		}
		wg.Wait()
	})
}

func TestRenewalsDoNotSwampASlowServer(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		var held []*lockertest.Holder
		for i := range 1000 {
			held = append(held, take(t, l, plain(), fmt.Sprint(i)))
		}
		server := make(chan struct{}, 1)
		link.set(func(_ context.Context, ops []*engine.Op) error {
			server <- struct{}{}
			time.Sleep(time.Duration(len(ops)) * 200 * time.Microsecond) // renewals alone use 60% of it
			<-server
			return nil
		})
		time.Sleep(10 * time.Second)
		link.set(nil)
		for _, h := range held {
			require.NoError(t, h.Release())
		}
	})
}

func TestSeveralKeysKeepToTheWaitOnASilentServer(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		blocker := take(t, l, plain(), "b")
		time.AfterFunc(time.Millisecond, func() { link.set(silent) })
		began := time.Now()
		_, err := lockertest.Acquire(t.Context(), l, &lockers.Spec{Wait: 200 * time.Millisecond, Lease: time.Second}, "a", "b")
		require.Error(t, err)
		assert.Less(t, time.Since(began), 500*time.Millisecond)
		_ = blocker.Release()
	})
}

func TestUnfitServerIsNotPestered(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		link.set(func(context.Context, []*engine.Op) error { return engine.ErrUnfit })
		_, err := lockertest.Acquire(t.Context(), l, plain(), "k")
		require.Error(t, err)
		time.Sleep(time.Second)
		assert.Len(t, link.batches, 2)
	})
}

func TestRenewalThatOvertakesAReleaseDoesNotStretchAHold(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		h := take(t, l, &lockers.Spec{Lease: 30 * time.Second, Hold: 5 * time.Second}, "k")
		link.set(latency(100 * time.Millisecond))
		link.host.NotifyAll()
		time.Sleep(time.Millisecond)
		link.set(nil)
		require.NoError(t, h.Release())
		time.Sleep(4 * time.Second)
		assert.NotEmpty(t, link.keys(""))
		time.Sleep(2 * time.Second)
		assert.Empty(t, link.keys(""))
	})
}

func TestUnheardGrantLastsALeaseAndNotAHold(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		spec := &lockers.Spec{Lease: 30 * time.Second, Hold: time.Hour}
		var delayed atomic.Pointer[engine.Op]
		link.set(func(_ context.Context, ops []*engine.Op) error {
			delayed.Store(new(*ops[0]))
			link.set(nil)
			return errDown
		})
		_, err := lockertest.Acquire(t.Context(), l, spec, "k")
		require.ErrorIs(t, err, lockers.ErrUnavailable)
		link.mapStore.Do(t.Context(), []*engine.Op{delayed.Load()})
		time.Sleep(31 * time.Second)

		h := take(t, l, spec, "k")
		link.set(down) // as good as a crash
		time.Sleep(59 * time.Minute)
		assert.NotEmpty(t, link.keys(""))
		_ = h.Release()
	})
}

func TestTryThatArrivesLateDoesNotCutAHoldShort(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		var delayed atomic.Pointer[engine.Op]
		link.set(func(_ context.Context, ops []*engine.Op) error {
			delayed.Store(new(*ops[0]))
			link.set(nil)
			return errDown
		})
		require.NoError(t, take(t, l, &lockers.Spec{Wait: time.Second, Lease: time.Second, Hold: time.Minute}, "k").Release())
		link.mapStore.Do(t.Context(), []*engine.Op{delayed.Load()})
		time.Sleep(59 * time.Second)
		assert.NotEmpty(t, link.keys(""))
	})
}
