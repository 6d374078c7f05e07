package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/proxy"
)

func TestSignatures(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		s := build[Shapes](e, shapes{})
		require.NoError(t, s.None())
		n, text, data, err := s.Several(e.ctx, 1)
		assert.Equal(t, []any{2, "two", []byte("three"), nil}, []any{n, text, data, err})
		text, err = s.Variadic(e.ctx, "b", "a", "b")
		assert.Equal(t, []any{"b+a+b", nil}, []any{text, err})
		d, err := s.Request(nil, &order{CustomerID: 7})
		assert.Equal(t, []any{time.Second, nil}, []any{d, err})
		text, err = s.Named(e.ctx, "Hi")
		assert.Equal(t, []any{"Hi!", nil}, []any{text, err})
		assert.Equal(t, 3, s.Direct(1, 2))

		const family = "lock:proxy_test.Shapes"
		assert.Equal(t, []string{family + ".None", family + ":1", family + ":a", family + ":b", family + ":7", family + ":hi"}, e.fake.Keys())

		e.fake.ForceBusy()
		n, text, data, err = s.Several(e.ctx, 1)
		require.ErrorIs(t, err, lockers.ErrBusy)
		assert.Equal(t, []any{0, "", []byte(nil)}, []any{n, text, data}, "no results of an earlier call")
		text, err = s.Spare(e.ctx, 4)
		assert.Equal(t, []any{"cached 4", nil}, []any{text, err})
	})
}

func TestGenericEmbeddedAndInterface(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		var impl saver[int] = repo[int]{}
		n, err := build[Repo[int]](e, impl).Save(e.ctx, 1, 5)
		assert.Equal(t, []any{5, nil}, []any{n, err})

		accounts := build[Accounts](e, &repo[string]{})
		text, err := accounts.Save(e.ctx, 2, "x")
		assert.Equal(t, []any{"x", nil}, []any{text, err})
		require.NoError(t, accounts.Note(e.ctx, 2))
		assert.Equal(t, []string{"lock:proxy_test.Repo[int]:1", "lock:proxy_test.Accounts:2", "lock:proxy_test.Accounts:2"}, e.fake.Keys())
	})
}

func TestSelfAndUntagged(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		assert.Same(t, e.Locks, e.impl.Self)
		require.NoError(t, e.Untagged(e.ctx, 1, func(ctx context.Context) error {
			assert.Equal(t, e.ctx, ctx)
			return nil
		}))
		assert.Empty(t, e.fake.Keys())
	})
}

func TestBodyRunsOnlyUnderItsLock(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		refused := func(err, cause error, wantKey string) {
			t.Helper()
			require.ErrorIs(t, err, cause)
			assert.True(t, proxy.NotRun(err))
			failure, ok := errors.AsType[*proxy.Error](err)
			require.True(t, ok)
			assert.Contains(t, failure.Method, "proxy_test.Locks.")
			assert.Equal(t, wantKey, failure.Key)
		}
		holder := e.spawn(e.Write, 2)
		refused(e.Also(e.ctx, 2, e.never), lockers.ErrBusy, key("2"))
		refused(e.Many(e.ctx, []int64{1, 2, 3}, e.never), lockers.ErrBusy, key("2"))
		require.NoError(t, e.Try(e.ctx, 1, nothing), "all or none")

		short, cancel := context.WithTimeout(e.ctx, time.Second)
		defer cancel()
		err := e.Also(short, 2, e.never)
		refused(err, context.DeadlineExceeded, key("2"))
		assert.NotErrorIs(t, err, lockers.ErrBusy)
		refused(e.Skip(short, 9, e.never), context.DeadlineExceeded, key("9"))
		require.NoError(t, holder.end())

		refused(e.Many(e.ctx, nil, e.never), proxy.ErrKey, key("{arg1}"))
		e.fake.ForceDown()
		for _, op := range []Op{e.Write, e.Skip, e.Divert} {
			refused(op(e.ctx, 1, e.never), lockers.ErrUnavailable, key("1"))
		}
	})
}

func TestNoUpdateIsLost(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		e.start(memlocker.New())
		var counts [4]int
		var wg sync.WaitGroup
		for g := range 600 { // more than there are slots for goroutines
			wg.Go(func() {
				for i := range 8 {
					a, b := int64(i%4), int64((g+i)%4)
					assert.NoError(t, e.Many(e.ctx, []int64{a, b}, func(ctx context.Context) error {
						return e.Write(ctx, a, func(context.Context) error {
							n := counts[a]
							runtime.Gosched()
							counts[a] = n + 1
							return nil
						})
					}))
				}
			})
		}
		wg.Wait()
		assert.Equal(t, [4]int{1200, 1200, 1200, 1200}, counts)
	})
}

func TestLockIsAlwaysGivenBack(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		own := errors.New("own")
		assert.Same(t, own, e.Write(e.ctx, 1, func(context.Context) error { return own }))
		assert.PanicsWithValue(t, "boom", func() {
			_ = e.Write(e.ctx, 1, func(context.Context) error { panic("boom") })
		})
		var wg sync.WaitGroup
		wg.Go(func() {
			_ = e.Write(e.ctx, 1, func(context.Context) error {
				runtime.Goexit()
				return nil
			})
		})
		wg.Wait()
		assert.Empty(t, e.fake.Held())
		require.NoError(t, e.Try(e.ctx, 1, nothing))
		assert.Len(t, e.fake.Keys(), 4, "a call that panicked is not re-entered later")
	})
}

func TestContextEndsWithTheCall(t *testing.T) {
	type name struct{}
	suite(t, func(t *testing.T, e *env) {
		parent, cancel := context.WithTimeout(context.WithValue(e.ctx, name{}, "kept"), time.Hour)
		defer cancel()
		for _, early := range []bool{false, true} {
			var kept, child context.Context
			require.NoError(t, e.Write(parent, 1, func(ctx context.Context) error {
				if kept, child = ctx, ctx; early {
					child, cancel = context.WithCancel(ctx)
				}
				assert.True(t, proxy.Held(child))
				_, hasDeadline := ctx.Deadline()
				assert.True(t, hasDeadline)
				return ctx.Err()
			}))
			require.NoError(t, e.Write(parent, 1, func(context.Context) error {
				assert.False(t, proxy.Held(kept), "a later call does not revive it")
				return nil
			}))
			assert.ErrorIs(t, child.Err(), context.Canceled)
			<-kept.Done()
			assert.Equal(t, "kept", kept.Value(name{}))
			assert.NoError(t, parent.Err())
		}
		assert.False(t, proxy.Held(parent))
	})
}

func TestCancellationReachesTheBodyButKeepsTheLock(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		cause := errors.New("client left")
		ctx, cancel := context.WithCancelCause(e.ctx)
		holder := spawn(func(body Body) error { return e.Write(ctx, 1, body) })
		next := e.spawn(e.Write, 1)
		cancel(cause)
		assert.Same(t, cause, context.Cause(holder.ctx))
		assert.False(t, next.running())
		require.NoError(t, holder.end())
		require.NoError(t, next.end())
	})
}

func TestLossCancelsTheBodyAndKeepsItsResults(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		e.watch(0)
		own := errors.New("own")
		err := e.Write(e.ctx, 1, func(ctx context.Context) error {
			child, cancel := context.WithCancel(ctx)
			defer cancel()
			e.fake.ForceLost()
			assert.Equal(t, lockers.ErrLost, context.Cause(child))
			assert.False(t, proxy.Held(ctx))
			_, err := proxy.Fence(ctx)
			assert.ErrorIs(t, err, lockers.ErrLost)
			return own
		})
		assert.ErrorIs(t, err, lockers.ErrLost)
		assert.ErrorIs(t, err, own)
		assert.False(t, proxy.NotRun(err))

		// The fake now reports the loss only at the release.
		n, _, _, err := build[Shapes](e, shapes{}).Several(e.ctx, 1)
		assert.ErrorIs(t, err, lockers.ErrLost)
		assert.Equal(t, 2, n)
	})
}

func TestNotRunLooksAtTheOutermostCall(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		e.fake.ForceBusy(key("2"))
		refusal := e.Try(e.ctx, 2, e.never)
		assert.True(t, proxy.NotRun(fmt.Errorf("checkout: %w", refusal)))

		runs := 0
		for _, op := range []Op{e.Write, e.Skip, e.Divert, e.Retry} {
			err := op(e.ctx, 1, func(ctx context.Context) error {
				runs++
				return fmt.Errorf("inner: %w", e.Try(ctx, 2, e.never))
			})
			require.ErrorIs(t, err, lockers.ErrBusy)
			assert.False(t, proxy.NotRun(err))
			assert.False(t, proxy.NotRun(errors.Join(refusal, err)))
		}
		assert.Equal(t, 4, runs, "an inner refusal causes no retry or fallback")
		assert.False(t, proxy.NotRun(nil))
		assert.False(t, proxy.NotRun(lockers.ErrBusy))
	})
}

func TestFence(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		var last int64
		var kept context.Context
		for range 3 {
			require.NoError(t, e.Write(e.ctx, 1, func(ctx context.Context) error {
				fence, err := proxy.Fence(ctx)
				require.NoError(t, err)
				assert.Greater(t, fence, last)
				last, kept = fence, ctx
				return e.Also(e.ctx, 1, func(ctx context.Context) error {
					again, err := proxy.Fence(ctx)
					assert.Equal(t, fence, again, "one hold has one fence")
					return err
				})
			}))
		}
		fence := func(ctx context.Context) error {
			_, err := proxy.Fence(ctx)
			return err
		}
		assert.ErrorContains(t, fence(kept), "not that of a running")
		assert.ErrorContains(t, fence(e.ctx), "not that of a running")
		assert.ErrorContains(t, e.Read(e.ctx, 1, fence), "shared")
		assert.ErrorContains(t, e.Pool(e.ctx, 1, fence), "shared")
		err := e.Many(e.ctx, []int64{1, 2}, fence)
		assert.ErrorContains(t, err, "several keys")
		assert.False(t, proxy.NotRun(err))
	})
}

func TestFenceMayRaceTheEndOfTheCall(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		var wg sync.WaitGroup
		fences := make([]int64, 2000)
		for i := range fences {
			require.NoError(t, e.Write(e.ctx, 1, func(ctx context.Context) error {
				wg.Go(func() { fences[i], _ = proxy.Fence(ctx) })
				if i%2 == 0 {
					runtime.Gosched()
				}
				return nil
			}))
		}
		wg.Wait()
		var last int64
		for _, fence := range fences {
			if fence != 0 {
				require.Greater(t, fence, last)
				last = fence
			}
		}
	})
}
