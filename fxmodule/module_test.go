package fxmodule_test

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/goleak"

	"github.com/taglock/taglock/fxmodule"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/proxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type body = func(context.Context) error

type Jobs struct {
	Run func(ctx context.Context, id int, work body) error `lock:"key=arg1" a:"" b:"" c:""`
}

type Chores struct {
	Run func(ctx context.Context, id int, work body) error `lock:"key=arg1;hold=1h"`
}

type runner interface {
	Run(ctx context.Context, id int, work body) error
}

type worker struct{}

func (worker) Run(ctx context.Context, _ int, work body) error { return work(ctx) }

func nothing(context.Context) error { return nil }

func newApp(jobs **Jobs, opts ...fx.Option) *fx.App {
	return fx.New(fx.NopLogger, fxmodule.Module, fx.Options(opts...),
		fx.Provide(func() runner { return worker{} }, fxmodule.Proxy[Jobs, runner], fxmodule.Proxy[Chores, runner]),
		fx.Populate(jobs))
}

func start(t *testing.T, opts ...fx.Option) (jobs *Jobs, stop func()) {
	app := newApp(&jobs, opts...)
	require.NoError(t, app.Start(t.Context()))
	return jobs, func() { require.NoError(t, app.Stop(t.Context())) }
}

func startError(t *testing.T, opts ...fx.Option) error {
	return newApp(new(*Jobs), opts...).Start(t.Context())
}

func TestEveryConsumerGetsTheGuardedProxy(t *testing.T) {
	type handler struct{ jobs *Jobs }
	fake := lockertest.NewFake()
	grouped := fx.Annotate(func(jobs *Jobs) handler { return handler{jobs} }, fx.ResultTags(`group:"handlers"`))
	app := fx.New(fx.NopLogger,
		fx.Module("locks", fxmodule.Module),
		fx.Module("infra", fxmodule.Backend("", fake)),
		fx.Module("jobs", fx.Provide(fx.Private, func() worker { return worker{} }), fx.Provide(fxmodule.Proxy[Jobs, worker])),
		fx.Module("left", fx.Provide(grouped)),
		fx.Module("right", fx.Provide(grouped)),
		fx.Module("server", fx.Invoke(fx.Annotate(func(handlers []handler) {
			for _, h := range handlers {
				assert.NoError(t, h.jobs.Run(t.Context(), 1, nothing))
			}
		}, fx.ParamTags(`group:"handlers"`)))),
	)
	require.NoError(t, app.Err())
	assert.Equal(t, []string{"lock:fxmodule_test.Jobs:1", "lock:fxmodule_test.Jobs:1"}, fake.Keys())
}

func TestOptionsKeepTheirOrder(t *testing.T) {
	for range 10 {
		var order string
		step := func(tag string) fx.Option {
			return fxmodule.Options(proxy.WithMiddleware(tag, func(string) (proxy.Middleware, error) {
				return func(ctx context.Context, next body) error {
					order += tag
					return next(ctx)
				}, nil
			}))
		}
		jobs, stop := start(t, fxmodule.Memory(), step("c"), fx.Module("inner", step("a")), step("b"))
		require.NoError(t, jobs.Run(t.Context(), 1, nothing))
		assert.Equal(t, "cab", order)
		stop()
	}
}

func TestBodiesDrainBeforeTheirDependenciesStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		steps := make(chan string, 3)
		var jobs *Jobs
		app := fx.New(fx.NopLogger, fxmodule.Module, fxmodule.Memory(),
			fx.Provide(fxmodule.Proxy[Jobs, worker], func(lc fx.Lifecycle) worker {
				lc.Append(fx.StopHook(func() { steps <- "database stops" }))
				return worker{}
			}),
			fx.Invoke(func(lc fx.Lifecycle, j *Jobs) {
				jobs = j
				lc.Append(fx.StopHook(func(ctx context.Context) error {
					steps <- "server stops"
					return j.Run(ctx, 2, nothing) // a consumer can still finish its requests
				}))
			}),
		)
		require.NoError(t, app.Start(t.Context()))
		go func() {
			assert.NoError(t, jobs.Run(t.Context(), 1, func(ctx context.Context) error {
				time.Sleep(time.Minute)
				steps <- "body ends"
				return ctx.Err()
			}))
		}()
		synctest.Wait()
		require.NoError(t, app.Stop(t.Context()))
		assert.Equal(t, []string{"server stops", "body ends", "database stops"}, []string{<-steps, <-steps, <-steps})
		assert.ErrorIs(t, jobs.Run(t.Context(), 1, nothing), lockers.ErrClosed)
	})
}

func TestStopOutOfTimeCancelsEveryService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var jobs *Jobs
		var chores *Chores
		app := newApp(&jobs, fxmodule.Memory(), fx.Populate(&chores))
		require.NoError(t, app.Start(t.Context()))
		causes := make(chan error)
		stubborn := func(ctx context.Context) error {
			<-ctx.Done()
			return context.Cause(ctx)
		}
		go func() { causes <- jobs.Run(t.Context(), 1, stubborn) }()
		go func() { causes <- chores.Run(t.Context(), 1, stubborn) }()
		synctest.Wait()
		short, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.Error(t, app.Stop(short))
		assert.Equal(t, []error{lockers.ErrClosed, lockers.ErrClosed}, []error{<-causes, <-causes})
		time.Sleep(time.Second) // the backend closes after the last body
	})
}

func TestStartUpErrors(t *testing.T) {
	assert.ErrorContains(t, startError(t), "no backend is configured")
	assert.ErrorContains(t, startError(t, fxmodule.Memory(), fxmodule.Memory()), "given twice")
	assert.ErrorContains(t, startError(t, fxmodule.RedisClient()), "found 0")
	assert.Error(t, startError(t, fxmodule.Redlock()))
	assert.ErrorContains(t, startError(t, fxmodule.Backend("", (*lockertest.Fake)(nil))), "is nil")
}

func TestRedisBackends(t *testing.T) {
	server := testserver.Redis(t)
	own := server.Client()
	three := []string{server.URL(), testserver.Redis(t).URL(), testserver.Redis(t).URL()}
	for name, backend := range map[string]fx.Option{
		"URL":              fxmodule.Redis(server.URL()),
		"client":           fx.Options(fxmodule.RedisClient(), fx.Supply(own)),
		"universal client": fx.Options(fxmodule.RedisClient(), fx.Supply(own), fx.Provide(func() redis.UniversalClient { return own })),
		"Redlock":          fxmodule.Redlock(three...),
		"config":           fxmodule.Configure(fxmodule.Config{URL: " " + server.URL() + "\n"}),
		"Redlock config":   fxmodule.Configure(fxmodule.Config{Backend: " RedLock ", URLs: three}),
	} {
		t.Run(name, func(t *testing.T) {
			jobs, stop := start(t, backend)
			require.NoError(t, jobs.Run(t.Context(), 7, func(ctx context.Context) error {
				// Of three servers, this one may be the last to hear.
				assert.Eventually(t, func() bool { return own.Exists(ctx, "lock:fxmodule_test.Jobs:7").Val() == 1 }, 10*time.Second, time.Millisecond)
				return nil
			}))
			stop()
			require.NoError(t, own.Ping(t.Context()).Err(), "the graph's client stays open")
		})
	}
}

func TestBackendIsCheckedAtStart(t *testing.T) {
	evicting := testserver.Redis(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
	assert.ErrorContains(t, startError(t, fxmodule.Redis(evicting.URL())), "allkeys-lru")
	_, stop := start(t, fxmodule.Configure(fxmodule.Config{URL: evicting.URL(), AllowEviction: true}))
	stop()

	guarded := testserver.Redis(t)
	require.NoError(t, guarded.Client().ConfigSet(t.Context(), "requirepass", "right").Err())
	for _, url := range []string{"redis://:hunter2@%s", "redis://:hunter2@%s:x/y", "redis://:hunter2#@%s"} {
		url = fmt.Sprintf(url, guarded.Addr())
		for _, backend := range []fx.Option{fxmodule.Redis(url), fxmodule.Redlock(url), fxmodule.Configure(fxmodule.Config{Backend: url})} {
			err := startError(t, backend)
			require.Error(t, err)
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}
