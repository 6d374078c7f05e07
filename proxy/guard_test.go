package proxy_test

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/proxy"
)

func TestGuardSharesLocksWithFields(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		g, err := e.builder.Guard("name=proxy_test.Locks;wait=0")
		require.NoError(t, err)
		holder := e.spawn(e.Write, 42)
		type id uint8
		for _, key := range []any{42, "42", id(42), new(int64(42)), []int{7, 42}} {
			assert.ErrorIs(t, g.Do(e.ctx, key, e.never), lockers.ErrBusy, "%T", key)
		}
		require.NoError(t, holder.end())

		n, err := proxy.Call(e.ctx, g, 42, func(ctx context.Context) (int, error) { return 7, e.Try(ctx, 42, nothing) })
		assert.Equal(t, []any{7, nil}, []any{n, err})

		e.fake.Reset()
		require.NoError(t, g.Do(e.ctx, "a + 'b';wait=1", nothing))
		assert.Equal(t, []string{key("a + 'b';wait=1")}, e.fake.Keys())
		for _, key := range []any{nil, (*int)(nil), []int{}, struct{}{}} {
			assert.ErrorIs(t, g.Do(e.ctx, key, e.never), proxy.ErrKey, "%T", key)
		}
	})
}

func TestGuardMistakes(t *testing.T) {
	b := newBuilder(t)
	skipping, err := b.Guard("name=stock;busy=skip")
	require.NoError(t, err)
	for _, tag := range []string{"wait=1s", "name=a;key=id", "name=a;busy=Later", "name=a;backend=mars", "name=stock;permits=2"} {
		_, err := b.Guard(tag)
		assert.ErrorContains(t, err, "taglock: ", tag)
	}
	_, err = proxy.Call(t.Context(), skipping, 1, func(context.Context) (int, error) { return 1, nil })
	assert.ErrorContains(t, err, "busy=skip")
}

func heapInUse() int64 {
	runtime.GC()
	runtime.GC() // pools last two collections
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestHeapIsBackAfterAMillionKeys(t *testing.T) {
	g, err := newBuilder(t).Guard("name=stock;wait=forever")
	require.NoError(t, err)
	before := heapInUse()
	for id := range 1_000_000 {
		if err := g.Do(t.Context(), id, nothing); err != nil {
			t.Fatal(err)
		}
	}

	// Many at once must leave no grown tables either.
	var holding, done sync.WaitGroup
	release := make(chan struct{})
	for batch := range 10 {
		ids := make([]int, 10_000)
		for i := range ids {
			ids[i] = batch*len(ids) + i
		}
		holding.Add(1)
		done.Go(func() {
			assert.NoError(t, g.Do(t.Context(), ids, func(context.Context) error {
				holding.Done()
				<-release
				return nil
			}))
		})
	}
	holding.Wait()
	close(release)
	done.Wait()

	assert.Eventually(t, func() bool { return heapInUse()-before < 512<<10 }, 5*time.Second, 10*time.Millisecond)
	runtime.KeepAlive(g)
}
