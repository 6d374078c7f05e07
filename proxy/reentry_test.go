package proxy_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/proxy"
)

func TestReentry(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		runs := 0
		count := func(context.Context) error { runs++; return nil }
		require.NoError(t, e.Write(e.ctx, 1, func(ctx context.Context) error {
			err := errors.Join(
				e.Try(ctx, 1, count),
				e.Try(context.Background(), 1, count),
				e.Bare(1, func() { runs++ }),
				e.Read(ctx, 1, func(ctx context.Context) error { return e.Write(ctx, 1, count) }),
				e.Write(ctx, 2, func(ctx context.Context) error { return e.Try(ctx, 1, count) }),
				e.Many(ctx, []int64{0, 1, 2}, count),
			)
			assert.Equal(t, []string{key("1")}, e.fake.Held(), "an inner return leaves the outer lock")
			assert.True(t, proxy.Held(ctx))
			return err
		}))
		assert.Equal(t, 6, runs)
		assert.Equal(t, []string{key("1"), key("2"), key("0"), key("2")}, e.fake.Keys())
	})
}

func TestDeepRecursion(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		depth := 0
		var recurse Body
		recurse = func(ctx context.Context) error {
			if depth++; depth == 1000 {
				return nil
			}
			return e.Try(ctx, 1, recurse)
		}
		require.NoError(t, recurse(e.ctx))
	})
}

func TestOtherGoroutinesWaitEvenWithTheContext(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		require.NoError(t, e.Write(e.ctx, 1, func(ctx context.Context) error {
			var wg sync.WaitGroup
			for range 600 { // some share the holder's slot
				wg.Go(func() { assert.ErrorIs(t, e.Also(ctx, 1, e.never), lockers.ErrBusy) })
			}
			wg.Wait()
			return nil
		}))
	})
}

func TestLossReachesReenteredCalls(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		e.watch(0)
		err := e.Write(e.ctx, 1, func(context.Context) error {
			assert.ErrorIs(t, e.Also(context.Background(), 1, func(inner context.Context) error {
				e.fake.ForceLost(key("1"))
				assert.Equal(t, lockers.ErrLost, context.Cause(inner))
				return nil
			}), lockers.ErrLost)

			late := e.Many(context.Background(), []int64{1, 2}, e.never)
			assert.ErrorIs(t, late, lockers.ErrLost)
			assert.True(t, proxy.NotRun(late))
			return late
		})
		assert.ErrorIs(t, err, lockers.ErrLost)
		assert.False(t, proxy.NotRun(err))
	})
}

func TestReadThenWriteIsADeadlock(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		assert.Zero(t, took(func() {
			require.NoError(t, e.Read(e.ctx, 1, func(ctx context.Context) error {
				assert.ErrorIs(t, e.Write(ctx, 1, e.never), lockers.ErrDeadlock)
				writer := e.spawn(e.Try, 1)
				assert.ErrorIs(t, writer.end(), lockers.ErrBusy)
				return e.Read(ctx, 1, nothing)
			}))
		}))
	})
}

// A link is a goroutine that takes one lock and then, inside it, another.
type link struct {
	outer Op
	holds int64
	inner Op
	wants int64
}

// chain has every link take its first lock, then each in turn ask for its
// second. It returns the results, and whether any had to wait for the clock.
func (e *env) chain(links ...link) (errs []error, slow bool) {
	var tasks []*task
	for _, l := range links {
		tasks = append(tasks, spawn(func(pause Body) error {
			return l.outer(e.ctx, l.holds, func(ctx context.Context) error {
				_ = pause(ctx)
				return l.inner(e.ctx, l.wants, nothing)
			})
		}))
	}
	began := time.Now()
	for _, k := range tasks {
		close(k.finish)
		k.running()
	}
	for _, k := range tasks {
		errs = append(errs, <-k.result)
	}
	return errs, time.Since(began) > 0
}

func TestCycleIsRefusedAtOnce(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		w, many := e.Patient, func(ctx context.Context, id int64, body Body) error { return e.Many(ctx, []int64{0, id}, body) }
		for name, links := range map[string][]link{
			"two":                               {{w, 1, w, 2}, {w, 2, w, 1}},
			"four":                              {{w, 1, w, 2}, {w, 3, w, 4}, {w, 2, w, 3}, {w, 4, w, 1}},
			"readers":                           {{e.Read, 1, w, 2}, {e.Read, 2, w, 1}},
			"two backends":                      {{e.Far, 1, w, 1}, {w, 1, e.Far, 1}},
			"all the permits":                   {{e.Pool, 1, w, 1}, {e.Pool, 1, w, 1}, {w, 1, e.Pool, 1}},
			"a key taken on the way to another": {{w, 9, many, 2}, {w, 2, w, 0}},
		} {
			errs, slow := e.chain(links...)
			last := len(errs) - 1
			assert.ErrorIs(t, errs[last], lockers.ErrDeadlock, name)
			assert.NoError(t, errors.Join(errs[:last]...), name)
			assert.False(t, slow, name)
		}
	})
}

func TestWaitThatCanEndIsNoDeadlock(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		e.watch(0)
		w := e.Patient
		for name, links := range map[string][]link{
			"a line":              {{w, 1, w, 2}, {w, 2, w, 3}, {w, 3, w, 4}},
			"readers share":       {{e.Read, 1, w, 2}, {w, 2, e.Read, 1}},
			"a permit comes free": {{e.Pool, 1, w, 1}, {w, 1, e.Pool, 1}, {e.Pool, 1, w, 9}},
		} {
			errs, _ := e.chain(links...)
			assert.NoError(t, errors.Join(errs...), name)
		}
		errs, _ := e.chain(link{e.Limited, 1, w, 2}, link{w, 2, w, 1})
		assert.ErrorIs(t, errs[0], lockers.ErrLost)
		assert.NoError(t, errs[1], "the first lease ends by itself")
	})
}

func TestCycleThroughAQueuedWriter(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		then := func(outer Op, holds int64, inner Op, wants int64) *task {
			return spawn(func(pause Body) error {
				return outer(e.ctx, holds, func(ctx context.Context) error { return errors.Join(pause(ctx), inner(ctx, wants, nothing)) })
			})
		}
		reader, other := then(e.Read, 1, e.Patient, 2), then(e.Write, 2, e.Read, 1)
		writer := e.spawn(e.Patient, 1)
		close(other.finish)
		other.running()
		assert.Zero(t, took(func() { assert.ErrorIs(t, reader.end(), lockers.ErrDeadlock) }))
		require.NoError(t, errors.Join(writer.end(), <-other.result))
	})
}

func TestLeaseThatHasNotBegunEndsNoCycle(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		g, err := e.builder.Guard("name=proxy_test.Locks;wait=forever;lease=1s;renew=false")
		require.NoError(t, err)
		both := func(ctx context.Context, id int64, body Body) error { return g.Do(ctx, []int64{0, id}, body) }
		errs, _ := e.chain(link{e.Write, 9, both, 2}, link{e.Write, 2, e.Patient, 0})
		assert.NoError(t, errs[0])
		assert.ErrorIs(t, errs[1], lockers.ErrDeadlock)
	})
}
