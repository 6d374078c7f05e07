package proxy_test

import (
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/proxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// env is one run of a test: a builder, and Locks on one of the two paths.
type env struct {
	*Locks
	t         *testing.T
	ctx       context.Context
	generated bool
	builder   *proxy.Builder
	fake      *lockertest.Fake
	far       *lockertest.Fake
	impl      *runner
	logs      journal[string]
	events    journal[proxy.Event]
}

// suite runs test on reflected and on generated fields, on a fake clock.
func suite(t *testing.T, test func(*testing.T, *env), opts ...proxy.Option) {
	for _, path := range []string{"reflected", "generated"} {
		t.Run(path, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				e := &env{t: t, ctx: t.Context(), generated: path == "generated"}
				e.fake, e.far = lockertest.NewFake(), lockertest.NewFake()
				e.start(e.fake, opts...)
				test(t, e)
				require.NoError(t, e.builder.Close(context.Background()))
				require.Empty(t, e.fake.Held())
			})
		})
	}
}

// start replaces the builder and the proxy.
func (e *env) start(locker lockers.Locker, opts ...proxy.Option) {
	var err error
	e.builder, err = proxy.NewBuilder(locker, append(opts, proxy.WithBackend("far", e.far))...)
	require.NoError(e.t, err)
	e.impl = new(runner)
	e.Locks = build[Locks](e, e.impl)
}

// watch restarts with a logger and an observer.
func (e *env) watch(level slog.Level) {
	logger := slog.New(slog.NewTextHandler(logWriter{&e.logs}, &slog.HandlerOptions{Level: level}))
	e.start(e.fake, proxy.WithLogger(logger), proxy.WithObserver(e))
}

func (e *env) Observe(_ context.Context, event proxy.Event) { e.events.add(event) }

func build[S any](e *env, impl any) *S {
	e.t.Helper()
	create := proxy.NewReflected[S]
	if e.generated {
		create = proxy.New[S]
	}
	service, err := create(e.builder, impl)
	require.NoError(e.t, err)
	return service
}

// A task is a guarded call on a goroutine of its own, whose body waits to be let go.
type task struct {
	ctx     context.Context // the body's, once it has started
	started chan struct{}
	finish  chan struct{}
	result  chan error
}

// spawn returns once the call is in its body, waiting or over.
func spawn(call func(Body) error) *task {
	k := &task{started: make(chan struct{}), finish: make(chan struct{}), result: make(chan error, 1)}
	go func() {
		k.result <- call(func(ctx context.Context) error {
			k.ctx = ctx
			close(k.started)
			<-k.finish
			return nil
		})
	}()
	synctest.Wait()
	return k
}

func (e *env) spawn(op Op, id int64) *task {
	return spawn(func(body Body) error { return op(e.ctx, id, body) })
}

func (k *task) running() bool {
	synctest.Wait()
	select {
	case <-k.started:
		return true
	default:
		return false
	}
}

// end lets the body go, and returns the call's error.
func (k *task) end() error {
	close(k.finish)
	return <-k.result
}

func nothing(context.Context) error { return nil }

func (e *env) never(context.Context) error {
	e.t.Error("the body ran")
	return nil
}

func key(id string) string { return "lock:proxy_test.Locks:" + id }

type journal[T any] struct {
	mu      sync.Mutex
	entries []T
}

func (j *journal[T]) add(entry T) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, entry)
}

// take returns the entries since it was last called.
func (j *journal[T]) take() []T {
	j.mu.Lock()
	defer j.mu.Unlock()
	entries := j.entries
	j.entries = nil
	return entries
}

type logWriter struct{ *journal[string] }

func (w logWriter) Write(line []byte) (int, error) {
	w.add(strings.TrimSpace(string(line)))
	return len(line), nil
}

func newBuilder(t testing.TB, opts ...proxy.Option) *proxy.Builder {
	b, err := proxy.NewBuilder(memlocker.New(), opts...)
	require.NoError(t, err)
	return b
}
