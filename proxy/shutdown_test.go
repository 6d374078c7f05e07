package proxy_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/proxy"
)

func background(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func TestCloseDrains(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		holder := spawn(func(pause Body) error {
			return e.Write(e.ctx, 1, func(ctx context.Context) error {
				_ = pause(ctx)
				var wg sync.WaitGroup
				wg.Go(func() { assert.NoError(t, e.Write(ctx, 3, nothing), "a helper with the context") })
				wg.Go(func() { assert.ErrorIs(t, e.Write(e.ctx, 4, e.never), lockers.ErrClosed) })
				wg.Wait()
				return e.Far(context.Background(), 2, nothing)
			})
		})
		waiter, retrying := e.spawn(e.Patient, 1), e.spawn(e.Retry, 1)
		closed := background(func() error { return e.builder.Close(e.ctx) })

		for _, err := range []error{waiter.end(), retrying.end(), e.Write(e.ctx, 2, e.never), e.Skip(e.ctx, 1, e.never)} {
			assert.ErrorIs(t, err, lockers.ErrClosed)
			assert.True(t, proxy.NotRun(err))
		}
		time.Sleep(time.Minute)
		assert.Empty(t, closed)
		assert.NoError(t, holder.ctx.Err())
		require.NoError(t, holder.end())
		require.NoError(t, <-closed)

		_, err := lockertest.Acquire(e.ctx, e.far, &lockers.Spec{Lease: time.Second}, "k")
		assert.ErrorIs(t, err, lockers.ErrClosed, "the backends are closed too")
	})
}

func TestCloseWaitsForAFallback(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		e.fake.ForceBusy(key("1"))
		fallback := spawn(func(pause Body) error {
			return e.Divert(e.ctx, 1, func(ctx context.Context) error {
				_ = pause(ctx)
				assert.NoError(t, e.Write(ctx, 2, nothing))
				return nil
			})
		})
		closed := background(func() error { return e.builder.Close(e.ctx) })
		time.Sleep(time.Second)
		assert.Empty(t, closed)
		require.ErrorIs(t, fallback.end(), errDiverted)
		require.NoError(t, <-closed)
	})
}

func TestCloseOutOfTimeCancelsButKeepsTheLock(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		holder := e.spawn(e.Write, 1)
		short, cancel := context.WithTimeout(e.ctx, time.Second)
		defer cancel()
		err := e.builder.Close(short)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, "proxy_test.Locks.Write")
		assert.Equal(t, lockers.ErrClosed, context.Cause(holder.ctx))
		time.Sleep(time.Minute)
		assert.Equal(t, []string{key("1")}, e.fake.Held())
		require.NoError(t, holder.end())

		time.Sleep(time.Second)
		_, err = lockertest.Acquire(e.ctx, e.fake, &lockers.Spec{Lease: time.Second}, "k")
		assert.ErrorIs(t, err, lockers.ErrClosed, "the backend closes after the last body")
	})
}

func TestDrainClosesOneService(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		other, holder := build[Shapes](e, shapes{}), e.spawn(e.Write, 1)
		require.NoError(t, proxy.Drain[Shapes](e.ctx, e.builder))
		assert.ErrorIs(t, other.None(), lockers.ErrClosed)
		assert.NoError(t, e.Write(e.ctx, 2, func(context.Context) error {
			assert.ErrorIs(t, other.None(), lockers.ErrClosed, "what it depends on may have stopped")
			return nil
		}))

		drained := background(func() error { return proxy.Drain[Locks](e.ctx, e.builder) })
		assert.Empty(t, drained)
		require.NoError(t, holder.end())
		require.NoError(t, <-drained)
	})
}
