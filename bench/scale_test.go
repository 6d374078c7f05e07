package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/taglock/taglock/fxmodule"
	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/lockers/redislocker"
	"github.com/taglock/taglock/proxy"
)

// A job does n of something. It calls peak when it is using the most memory.
type job func(t *testing.T, n int, peak func())

// memoryInUse counts the heap and the goroutines' stacks.
func memoryInUse() float64 {
	runtime.GC()
	runtime.GC() // pools last two collections
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

// cost returns the median time and memory for each of the n.
func (j job) cost(t *testing.T, n int) (micros, bytes float64) {
	var costs [][2]float64
	for range sized(3) {
		t.Run(fmt.Sprint(n), func(t *testing.T) {
			before := memoryInUse()
			var used float64
			var paused time.Duration
			began := time.Now()
			j(t, n, func() {
				at := time.Now()
				used, paused = memoryInUse()-before, time.Since(at)
			})
			costs = append(costs, [2]float64{(time.Since(began) - paused).Seconds() * 1e6 / float64(n), max(used, 0) / float64(n)})
		})
	}
	return median(costs, func(c [2]float64) float64 { return c[0] }), median(costs, func(c [2]float64) float64 { return c[1] })
}

type waitCounter struct{ sync.WaitGroup }

func (w *waitCounter) Observe(_ context.Context, e proxy.Event) {
	if e.Kind == proxy.Waiting {
		w.Done()
	}
}

type opener func(t *testing.T) lockers.Locker

func waiters(open opener, m mode) job {
	return func(t *testing.T, n int, peak func()) {
		var queued waitCounter
		var done sync.WaitGroup
		call, key, served := tagged(t, open(t), proxy.WithObserver(&queued)), []string{"k"}, 0
		require.NoError(t, call(withBody(t.Context(), func() {
			queued.Add(n)
			for range n {
				done.Go(func() { assert.NoError(t, call(withBody(t.Context(), func() { served++ }), m, key)) })
			}
			queued.Wait()
			peak()
		}), m, key))
		done.Wait()
		require.Equal(t, n, served)
	}
}

// heldKeys holds n keys at once, up to 10,000 in each call.
func heldKeys(open opener) job {
	return func(t *testing.T, n int, peak func()) {
		guard, err := newBuilder(t, open(t)).Guard("name=held;wait=1m")
		require.NoError(t, err)
		ids := make([]int, n)
		for i := range ids {
			ids[i] = i
		}
		holdAll(t, guard, slices.Collect(slices.Chunk(ids, 10_000)), peak)
	}
}

// holdAll runs during while a call for each of keys is in its body, and returns
// how many of them failed.
func holdAll[K any](t *testing.T, guard *proxy.Guard, keys []K, during func()) int32 {
	var holding, done sync.WaitGroup
	var failed atomic.Int32
	release := make(chan struct{})
	for _, key := range keys {
		holding.Add(1)
		held := sync.OnceFunc(holding.Done)
		done.Go(func() {
			defer held()
			if !assert.NoError(t, guard.Do(t.Context(), key, func(context.Context) error {
				held()
				<-release
				return nil
			})) {
				failed.Add(1)
			}
		})
	}
	holding.Wait()
	during()
	close(release)
	done.Wait()
	return failed.Load()
}

func buildProxies(t *testing.T, n int, peak func()) {
	b, services := newBuilder(t, memlocker.New()), make([]*Wide, n)
	for i := range services {
		services[i] = newProxy[Wide](t, b, wide{})
	}
	peak()
	runtime.KeepAlive(services)
}

func startFx(t *testing.T, n int, peak func()) {
	opts := []fx.Option{fx.NopLogger, fxmodule.Module, fxmodule.Memory(), fx.Supply(wide{})}
	for range n {
		opts = append(opts, fx.Provide(fx.Annotate(fxmodule.Proxy[Wide, wide], fx.ResultTags(`group:"all"`))))
	}
	var services []*Wide
	app := fx.New(append(opts, fx.Populate(fx.Annotate(&services, fx.ParamTags(`group:"all"`))))...)
	require.NoError(t, app.Start(t.Context()))
	require.Len(t, services, n)
	peak()
	require.NoError(t, app.Stop(t.Context()))
}

// tool runs a taglock command on a package of n services with 20 fields each.
func tool(binary, command string) job {
	return func(t *testing.T, n int, _ func()) {
		dir, err := os.MkdirTemp(".", "_services") // inside the module, and hidden from ./...
		require.NoError(t, err)
		defer os.RemoveAll(dir)
		var source strings.Builder
		source.WriteString("package services\n\nimport (\n\"context\"\n_ \"github.com/taglock/taglock/proxy\"\n)\n")
		for i := range n {
			fmt.Fprintf(&source, "type S%d struct {\n", i)
			for j := range 20 {
				fmt.Fprintf(&source, "F%d func(ctx context.Context, id int64) error `lock:\"key=id\"`\n", j)
			}
			source.WriteString("}\n")
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, "services.go"), []byte(source.String()), 0o644))
		output, err := exec.Command(binary, command, "./"+filepath.Base(dir)).CombinedOutput()
		require.NoError(t, err, "%s", output)
	}
}

func TestScale(t *testing.T) {
	server := testserver.Redis(t)
	memory := func(*testing.T) lockers.Locker { return memlocker.New() }
	redis := func(t *testing.T) lockers.Locker {
		locker, err := redislocker.Open(server.URL())
		require.NoError(t, err)
		return locker
	}
	binary := filepath.Join(t.TempDir(), "taglock")
	output, err := exec.Command("go", "build", "-o", binary, "github.com/taglock/taglock/cmd/taglock").CombinedOutput()
	require.NoError(t, err, "%s", output)

	tb := newTable("scale", "Job", "n", "µs each at n/10", "µs each at n", "Bytes each at n/10", "Bytes each at n")
	for _, row := range []struct {
		name string
		n    int
		job  job
	}{
		{"waiters on one key, in memory", 100_000, waiters(memory, exclusive)},
		{"waiters on one key, on Redis", 100_000, waiters(redis, exclusive)},
		{"fair waiters on one key, on Redis", 20_000, waiters(redis, fair)},
		{"held keys, in memory", 1_000_000, heldKeys(memory)},
		{"keys in one call, in memory", 10_000, heldKeys(memory)},
		{"keys in one call, on Redis", 10_000, heldKeys(redis)},
		{"proxies of 20 fields", 1000, buildProxies},
		{"the same, started and stopped by fx", 1000, startFx},
		{"services of 20 fields for `taglock gen`", 1000, tool(binary, "gen")},
		{"services of 20 fields for `taglock vet`", 1000, tool(binary, "vet")},
	} {
		if !wanted(row.name) {
			continue
		}
		n := sized(row.n)
		smallTime, smallBytes := row.job.cost(t, n/10)
		largeTime, largeBytes := row.job.cost(t, n)
		bytes := func(v float64) string {
			if v == 0 {
				return "" // another process's
			}
			return number(v)
		}
		tb.add(row.name, number(float64(n)), number(smallTime), number(largeTime), bytes(smallBytes), bytes(largeBytes))
	}
	tb.publish(t)
}

func TestTraffic(t *testing.T) {
	if !wanted("traffic") {
		return
	}
	wire := relay.New(t, testserver.Redis(t).Addr())
	locker, err := redislocker.New(redisClient(t, wire.Addr(), 0))
	require.NoError(t, err)
	const heldLease = time.Second
	guard, err := newBuilder(t, locker).Guard(fmt.Sprint("name=held;wait=1m;lease=", heldLease))
	require.NoError(t, err)
	tb := newTable("traffic", "On Redis", "Measured")

	calls := func(n int) {
		for i := range n {
			require.NoError(t, guard.Do(t.Context(), i, func(context.Context) error { return nil }))
		}
	}
	calls(100)
	before := wire.RoundTrips()
	calls(sized(1000))
	tb.add("Round trips for a lone call", fmt.Sprintf("%.2f", float64(wire.RoundTrips()-before)/float64(sized(1000))))

	ids := make([]int, sized(10_000))
	for i := range ids {
		ids[i] = i
	}
	var trips, connections int
	lost := holdAll(t, guard, ids, func() {
		before := wire.RoundTrips()
		time.Sleep(3 * heldLease)
		trips, connections = wire.RoundTrips()-before, wire.Open()
	})
	tb.add(fmt.Sprintf("Locks lost, of %s held through three leases of %v", number(float64(len(ids))), heldLease), fmt.Sprint(lost))
	tb.add("Round trips for their renewals", fmt.Sprint(trips))
	tb.add("Connections meanwhile", fmt.Sprint(connections))
	tb.publish(t)
}
