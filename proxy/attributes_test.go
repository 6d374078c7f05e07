package proxy_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/proxy"
)

// took runs call and returns how long it took on the fake clock.
func took(call func()) time.Duration {
	began := time.Now()
	call()
	return time.Since(began)
}

func TestWait(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		holder := e.spawn(e.Write, 1)
		assert.Zero(t, took(func() { assert.ErrorIs(t, e.Try(e.ctx, 1, e.never), lockers.ErrBusy) }))
		assert.Equal(t, 5*time.Second, took(func() { assert.ErrorIs(t, e.Write(e.ctx, 1, e.never), lockers.ErrBusy) }))
		patient := e.spawn(e.Patient, 1)
		time.Sleep(1000 * time.Hour)
		assert.False(t, patient.running())
		require.NoError(t, holder.end())
		require.NoError(t, patient.end())
	})
}

func TestSeveralKeysShareOneWait(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		first, second := e.spawn(e.Write, 1), e.spawn(e.Write, 2)
		time.AfterFunc(4*time.Second, func() { assert.NoError(t, first.end()) })
		assert.Equal(t, 5*time.Second, took(func() {
			assert.ErrorIs(t, e.Many(e.ctx, []int64{2, 1}, e.never), lockers.ErrBusy)
		}))
		require.NoError(t, second.end())
	})
}

func TestNameScopeAndBackend(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		for _, op := range []Op{e.Write, e.Own, e.Pool, e.Far} {
			require.NoError(t, op(e.ctx, 42, nothing))
		}
		assert.Equal(t, []string{"shop/proxy_test.Locks:42", "shop/proxy_test.Locks.Own:42", "shop/pool:42"}, e.fake.Keys())
		assert.Equal(t, []string{"shop/far:42"}, e.far.Keys())
	}, proxy.WithPrefix("shop/"))
}

func TestReadersShareAndAWaitingWriterStopsThem(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		a, b := e.spawn(e.Read, 1), e.spawn(e.Read, 1)
		writer, late := e.spawn(e.Write, 1), e.spawn(e.Read, 1)
		assert.Equal(t, []bool{true, true, false, false}, []bool{a.running(), b.running(), writer.running(), late.running()})
		require.NoError(t, errors.Join(a.end(), b.end()))
		assert.Equal(t, []bool{true, false}, []bool{writer.running(), late.running()})
		require.NoError(t, errors.Join(writer.end(), late.end()))
	})
}

func TestPermits(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		a, b, c := e.spawn(e.Pool, 1), e.spawn(e.Pool, 1), e.spawn(e.Pool, 1)
		assert.Equal(t, []bool{true, true, false}, []bool{a.running(), b.running(), c.running()})
		require.NoError(t, errors.Join(a.end(), c.end(), b.end()))
	})
}

func TestFairWaiterIsNotOvertaken(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		for range 20 {
			var waiter *task
			require.NoError(t, e.Write(e.ctx, 1, func(context.Context) error {
				waiter = e.spawn(e.Fair, 1)
				return nil
			}))
			require.ErrorIs(t, e.Try(e.ctx, 1, e.never), lockers.ErrBusy)
			require.NoError(t, waiter.end())
		}
	})
}

func TestLeaseWithoutRenewal(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		e.watch(0)
		holder, next := e.spawn(e.Limited, 1), e.spawn(e.Write, 1)
		assert.Less(t, took(func() { <-holder.ctx.Done() }), time.Second)
		assert.Equal(t, lockers.ErrLost, context.Cause(holder.ctx))
		assert.False(t, next.running(), "the holder is told first")
		<-next.started
		assert.ErrorIs(t, holder.end(), lockers.ErrLost)
		require.ErrorIs(t, e.Try(e.ctx, 1, e.never), lockers.ErrBusy, "the late release frees nobody else's lock")
		require.NoError(t, next.end())
	})
}

func TestHold(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		require.NoError(t, e.Job(e.ctx, 1, nothing))
		time.Sleep(59 * time.Second)
		assert.Zero(t, took(func() { assert.ErrorIs(t, e.Job(e.ctx, 1, e.never), lockers.ErrBusy) }))
		time.Sleep(2 * time.Second)
		require.NoError(t, e.Job(e.ctx, 1, nothing))
	})
}

func TestBusySkipAndFallback(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		holder := e.spawn(e.Write, 7)
		require.NoError(t, e.Skip(e.ctx, 7, e.never))
		e.Quiet(e.ctx, 7, e.never)
		err := e.Divert(e.ctx, 7, func(ctx context.Context) error {
			assert.False(t, proxy.Held(ctx))
			assert.ErrorIs(t, e.Try(ctx, 7, e.never), lockers.ErrBusy, "a fallback has no lock to re-enter")
			return nil
		})
		assert.EqualError(t, err, "diverted: 7")
		require.NoError(t, holder.end())
		require.NoError(t, e.Divert(e.ctx, 7, nothing))
	})
}

func TestRetry(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		e.fake.ForceBusy()
		assert.Positive(t, took(func() { assert.ErrorIs(t, e.Retry(e.ctx, 1, e.never), lockers.ErrBusy) }))
		assert.Len(t, e.fake.Keys(), 4)

		e.fake.ForceDown()
		retrying := e.spawn(e.Retry, 1)
		e.fake.Reset()
		require.NoError(t, retrying.end())

		e.fake.ForceBusy()
		short, cancel := context.WithTimeout(e.ctx, time.Millisecond)
		defer cancel()
		assert.Equal(t, time.Millisecond, took(func() { assert.ErrorIs(t, e.Retry(short, 1, e.never), context.DeadlineExceeded) }))
	})
}

func TestQueueCountsEveryWaiterForTheKey(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		for range 2 {
			holder, first, second := e.spawn(e.Write, 1), e.spawn(e.Write, 1), e.spawn(e.Queue, 1)
			assert.Zero(t, took(func() { assert.ErrorIs(t, e.Queue(e.ctx, 1, e.never), lockers.ErrBusy) }))
			require.NoError(t, e.Queue(e.ctx, 2, nothing))
			require.NoError(t, holder.end())
			require.True(t, first.running())
			third := e.spawn(e.Queue, 1)
			require.NoError(t, errors.Join(first.end(), second.end(), third.end()))
		}
	})
}

func TestDefaultsAndOverrides(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		holder := e.spawn(e.Write, 1)
		for want, op := range map[time.Duration]Op{time.Second: e.Write, 3 * time.Second: e.Try, 0: e.Also} {
			assert.Equal(t, want, took(func() { assert.ErrorIs(t, op(e.ctx, 1, e.never), lockers.ErrBusy) }))
		}
		require.NoError(t, holder.end())
		require.NoError(t, e.builder.Check(e.ctx))
	},
		proxy.WithDefaultWait(time.Second),
		proxy.WithOverride(" locks.try ", proxy.Timing{Wait: new(3 * time.Second)}),
		proxy.WithOverride("proxy_test.Locks.Also", proxy.Timing{Hold: new(time.Minute)}),
	)
}

func TestMiddlewareRunsInsideTheLock(t *testing.T) {
	type txKey struct{}
	errCommit := errors.New("commit failed")
	var steps journal[string]
	var commit error
	tx := proxy.WithMiddleware("tx", func(level string) (proxy.Middleware, error) {
		return func(ctx context.Context, next Body) error {
			steps.add("begin " + level)
			if err := next(context.WithValue(ctx, txKey{}, level)); err != nil {
				return err
			}
			if proxy.Held(ctx) {
				steps.add("commit under the lock")
			}
			return commit
		}, nil
	})
	suite(t, func(t *testing.T, e *env) {
		body := func(ctx context.Context) error {
			steps.add("body in " + ctx.Value(txKey{}).(string))
			return nil
		}
		commit = nil
		require.NoError(t, e.Tx(e.ctx, 1, body))
		assert.Equal(t, []string{"begin serializable", "body in serializable", "commit under the lock"}, steps.take())
		require.NoError(t, e.TxOnly(e.ctx, 1, body))
		assert.Equal(t, []string{"begin plain", "body in plain"}, steps.take())

		commit = errCommit
		assert.Same(t, errCommit, e.Tx(e.ctx, 1, nothing))
		steps.take()
		e.fake.ForceBusy()
		require.ErrorIs(t, e.Tx(e.ctx, 1, e.never), lockers.ErrBusy)
		assert.Empty(t, steps.take())
	}, tx)
}
