package taglock_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/fxmodule"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/proxy"
)

func TestMain(m *testing.M) {
	testserver.RunWorkers(map[string]func([]string) error{"add": addWorker, "stall": stallWorker})
	goleak.VerifyTestMain(m)
}

type entity struct{ ID int64 }

// Spring has a field for each annotation that docs/spring.md translates.
type Spring struct {
	Lockable func(ctx context.Context, productID int64) error     `lock:"key=#productId;scope=method;wait=2s;lease=1s"`
	Named    func(ctx context.Context) error                      `lock:"name=lock"`
	Second   func(ctx context.Context, a, b string) error         `lock:"key=arg2"`
	Param    func(ctx context.Context, e entity, n int) error     `lock:"key=arg1.ID"`
	Affixed  func(ctx context.Context, id int) error              `lock:"key='p.' + arg1 + '.lock'"`
	Fair     func(ctx context.Context, turn int) error            `lock:"fair;wait=forever"`
	Stock    func(ctx context.Context, productID int64) error     `lock:"key='product_stock:' + productID"`
	Report   func(ctx context.Context) error                      `lock:"name=job_report_generate;lease=4m"`
	Tick     func(ctx context.Context)                            `lock:"name=job_tick;hold=4m;busy=skip"`
	Multi    func(ctx context.Context, order, user *entity) error `lock:"key='order:' + order.ID, 'user:' + user.ID;args=order,user"`
	Leased   func(ctx context.Context) error                      `lock:"lease=1s;renew=false"`
}

type spring struct {
	ticks int
	turns []int
}

func (*spring) Lockable(context.Context, int64) error {
	time.Sleep(3 * time.Second)
	return nil
}

func (*spring) Named(context.Context) error                   { return nil }
func (*spring) Second(context.Context, string, string) error  { return nil }
func (*spring) Param(context.Context, entity, int) error      { return nil }
func (*spring) Affixed(context.Context, int) error            { return nil }
func (*spring) Stock(context.Context, int64) error            { return nil }
func (*spring) Report(context.Context) error                  { return nil }
func (*spring) Multi(context.Context, *entity, *entity) error { return nil }
func (s *spring) Tick(context.Context)                        { s.ticks++ }

func (s *spring) Fair(_ context.Context, turn int) error {
	s.turns = append(s.turns, turn)
	time.Sleep(time.Hour)
	return nil
}

func (*spring) Leased(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func TestComingFromSpring(t *testing.T) {
	type row struct {
		*Spring
		ctx     context.Context
		impl    *spring
		builder *proxy.Builder
	}
	for name, test := range map[string]struct {
		run  func(*testing.T, row) error
		keys string
	}{
		"RequestLockable": {func(t *testing.T, s row) error {
			first := make(chan error)
			go func() { first <- s.Lockable(s.ctx, 42) }()
			synctest.Wait()
			began := time.Now()
			assert.ErrorIs(t, s.Lockable(s.ctx, 42), lockers.ErrBusy)
			assert.Equal(t, 2*time.Second, time.Since(began))
			return <-first
		}, "lock:taglock_test.Spring.Lockable:42"},
		"lockName":                     {func(_ *testing.T, s row) error { return s.Named(s.ctx) }, "lock:lock"},
		"argNum":                       {func(_ *testing.T, s row) error { return s.Second(s.ctx, "a", "b") }, "lock:taglock_test.Spring:b"},
		"param":                        {func(_ *testing.T, s row) error { return s.Param(s.ctx, entity{7}, 1) }, "lock:taglock_test.Spring:7"},
		"lockNamePre and lockNamePost": {func(_ *testing.T, s row) error { return s.Affixed(s.ctx, 1000000) }, "lock:p.1000000.lock"},
		"fairLock without tryLock": {func(t *testing.T, s row) error {
			var group errgroup.Group
			for turn := range 5 {
				group.Go(func() error { return s.Fair(s.ctx, turn) })
				synctest.Wait()
			}
			defer func() { assert.Equal(t, []int{0, 1, 2, 3, 4}, s.impl.turns) }()
			return group.Wait()
		}, "lock:taglock_test.Spring.Fair"},
		"Lock with a literal": {func(_ *testing.T, s row) error { return s.Stock(s.ctx, 9007199254740993) }, "lock:product_stock:9007199254740993"},
		"Scheduled":           {func(_ *testing.T, s row) error { return s.Report(s.ctx) }, "lock:job_report_generate"},
		"Scheduled once a tick": {func(t *testing.T, s row) error {
			for range 2 {
				s.Tick(s.ctx)
				time.Sleep(time.Minute)
				s.Tick(s.ctx)
				time.Sleep(4 * time.Minute)
			}
			assert.Equal(t, 2, s.impl.ticks)
			return nil
		}, "lock:job_tick"},
		"MultiLock": {func(_ *testing.T, s row) error { return s.Multi(s.ctx, &entity{1}, &entity{2}) }, "lock:order:1 lock:user:2"},
		"leaseTime": {func(t *testing.T, s row) error {
			assert.ErrorIs(t, s.Leased(s.ctx), lockers.ErrLost)
			return nil
		}, "lock:taglock_test.Spring.Leased"},
		"DistributedLockTemplate and isHeldByCurrentThread": {func(t *testing.T, s row) error {
			g, err := s.builder.Guard("name=stock")
			require.NoError(t, err)
			held, err := proxy.Call(s.ctx, g, 42, func(ctx context.Context) (bool, error) { return proxy.Held(ctx), nil })
			assert.True(t, held)
			assert.False(t, proxy.Held(s.ctx))
			return errors.Join(err, g.Do(s.ctx, 42, func(context.Context) error { return nil }))
		}, "lock:stock:42"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fake, impl := lockertest.NewFake(), new(spring)
				b, err := proxy.NewBuilder(fake)
				require.NoError(t, err)
				service, err := proxy.New[Spring](b, impl)
				require.NoError(t, err)
				require.NoError(t, test.run(t, row{service, t.Context(), impl, b}))
				want := strings.Fields(test.keys)
				assert.Subset(t, fake.Keys(), want)
				assert.Subset(t, want, fake.Keys())
			})
		})
	}
}

// Counter is a service that several processes share through Redis.
type Counter struct {
	Add    func(ctx context.Context, name string) error               `lock:"key=name;wait=1m"`
	Fenced func(ctx context.Context, name string, pause func()) error `lock:"key=arg1;wait=1m;lease=1s"`
}

type counter struct{ client *redis.Client }

func (c counter) Add(ctx context.Context, name string) error {
	n, err := c.client.Get(ctx, name).Int()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	return c.client.Set(ctx, name, n+1, 0).Err()
}

var errStale = errors.New("stale fence")

// Fenced writes its fence to a store that refuses lower ones, without looking at
// its context first, as a write that is already on its way does not.
func (c counter) Fenced(ctx context.Context, name string, pause func()) error {
	fence, err := proxy.Fence(ctx)
	if err != nil {
		return err
	}
	pause()
	raised, err := c.client.ZAddArgs(context.WithoutCancel(ctx), name,
		redis.ZAddArgs{GT: true, Ch: true, Members: []redis.Z{{Score: float64(fence), Member: "fence"}}}).Result()
	if err == nil && raised == 0 {
		return errStale
	}
	return err
}

// withCounter runs an application whose data is at url, and whose locks are as
// Redisson's YAML file would have it: in configuration.
func withCounter(backend, url string, work func(context.Context, *Counter) error) error {
	options, err := redis.ParseURL(url)
	if err != nil {
		return err
	}
	client := redis.NewClient(options)
	defer client.Close()
	var service *Counter
	app := fx.New(fx.NopLogger, fxmodule.Module, fx.Populate(&service),
		fxmodule.Configure(fxmodule.Config{Backend: backend, URL: url}), fx.Supply(counter{client}),
		fx.Provide(fxmodule.Proxy[Counter, counter]))
	ctx := context.Background()
	if err := app.Start(ctx); err != nil {
		return err
	}
	return errors.Join(work(ctx, service), app.Stop(ctx))
}

const processes, callers, additions = 4, 5, 50

// meet prints a line and waits for the test to answer.
func meet() {
	fmt.Println("ready")
	bufio.NewScanner(os.Stdin).Scan()
}

func addWorker(args []string) error {
	return withCounter(args[0], args[1], func(ctx context.Context, c *Counter) error {
		meet()
		var wg sync.WaitGroup
		errs := make([]error, callers)
		for i := range errs {
			wg.Go(func() {
				for range additions {
					errs[i] = errors.Join(errs[i], c.Add(ctx, "n"))
				}
			})
		}
		wg.Wait()
		return errors.Join(errs...)
	})
}

// addFromProcesses gives each process a backend in turn, and returns the sum.
func addFromProcesses(t *testing.T, backends ...string) int {
	server := testserver.Redis(t)
	var workers []*testserver.Worker
	for i := range processes {
		workers = append(workers, testserver.StartWorker(t, "add", backends[i%len(backends)], server.URL()))
		workers[i].Line()
	}
	for _, w := range workers {
		w.Send("go")
	}
	for _, w := range workers {
		require.NoError(t, w.Wait())
	}
	client := server.Client()
	assert.Equal(t, []string{"n"}, client.Keys(t.Context(), "*").Val(), "no lock is left")
	sum, err := client.Get(t.Context(), "n").Int()
	require.NoError(t, err)
	return sum
}

func TestFourProcessesLoseNoUpdate(t *testing.T) {
	const all = processes * callers * additions
	for _, backends := range [][]string{{"redis"}, {"redlock"}, {"redis", "redlock"}} {
		t.Run(strings.Join(backends, " and "), func(t *testing.T) {
			assert.Equal(t, all, addFromProcesses(t, backends...))
		})
	}
}

func stallWorker(args []string) error {
	return withCounter("redis", args[0], func(ctx context.Context, c *Counter) error {
		err := c.Fenced(ctx, "balance", meet)
		fmt.Println(errors.Is(err, errStale), errors.Is(err, lockers.ErrLost), proxy.NotRun(err))
		return nil
	})
}

func TestFenceStopsAHolderThatWasPaused(t *testing.T) {
	url := testserver.Redis(t).URL()
	holder := testserver.StartWorker(t, "stall", url)
	holder.Line()
	holder.Pause()
	require.NoError(t, withCounter("redis", url, func(ctx context.Context, c *Counter) error {
		return c.Fenced(ctx, "balance", func() {})
	}))
	holder.Send("go")
	holder.Resume()
	assert.Equal(t, "true true false", holder.Line(), "refused by the store, lost, and known to have run")
	require.NoError(t, holder.Wait())
}
