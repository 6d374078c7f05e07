package proxy_test

import (
	"context"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/proxy"
)

func (e *env) kinds() (kinds []proxy.EventKind) {
	for _, event := range e.events.take() {
		kinds = append(kinds, event.Kind)
	}
	return kinds
}

// unconfirmed is a backend whose releases fail.
type unconfirmed struct{ *lockertest.Fake }

type unconfirmedLock struct{ lockers.Lock }

func (u unconfirmed) Acquire(ctx context.Context, req *lockers.Request) (lockers.Lock, error) {
	lock, err := u.Fake.Acquire(ctx, req)
	return unconfirmedLock{lock}, err
}

func (l unconfirmedLock) Release() error {
	_ = l.Lock.Release()
	return lockers.ErrUnavailable
}

type observerFunc func(proxy.Event)

func (f observerFunc) Observe(_ context.Context, event proxy.Event) { f(event) }

func TestEvents(t *testing.T) {
	type kinds = []proxy.EventKind
	suite(t, func(t *testing.T, e *env) {
		e.watch(0)
		began := time.Now()
		holder, waiter := e.spawn(e.Write, 1), e.spawn(e.Also, 1)
		assert.Equal(t, kinds{proxy.Granted, proxy.Waiting}, e.kinds())
		_, _ = e.Try(e.ctx, 1, e.never), e.Skip(e.ctx, 1, e.never)
		_ = e.Many(e.ctx, nil, e.never)
		assert.Equal(t, kinds{proxy.Busy, proxy.Skipped, proxy.Failed}, e.kinds())

		time.Sleep(time.Second)
		require.NoError(t, holder.end())
		time.Sleep(2 * time.Second)
		e.events.take()
		require.NoError(t, waiter.end())
		assert.Equal(t, []proxy.Event{{
			Kind: proxy.Released, Service: "proxy_test.Locks", Method: "Also", Backend: "default",
			Key: key("1"), Queued: true, Began: began, Waited: time.Second, Held: 2 * time.Second,
		}}, e.events.take())

		_ = e.Read(e.ctx, 1, func(ctx context.Context) error {
			_, _ = e.Read(ctx, 1, nothing), e.Write(ctx, 1, e.never)
			e.fake.ForceLost()
			return nil
		})
		assert.Equal(t, kinds{proxy.Granted, proxy.Deadlock, proxy.Lost}, e.kinds())
	})
}

func TestFailedReleaseIsLoggedAndNotTheCallersProblem(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		defer slog.SetDefault(slog.Default())
		slog.SetDefault(slog.New(slog.NewTextHandler(logWriter{&e.logs}, nil)))
		e.start(unconfirmed{e.fake})
		require.NoError(t, e.Write(e.ctx, 1, nothing))
		assert.Contains(t, strings.Join(e.logs.take(), "\n"), `level=WARN msg="lock release failed; retrying" method=proxy_test.Locks.Write`)

		e.fake.ForceDown()
		e.Quiet(e.ctx, 1, e.never)
		assert.Contains(t, strings.Join(e.logs.take(), "\n"), `level=ERROR msg="guarded call failed and has no error result"`)
	})
}

func TestLogLevelsAndRate(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		e.watch(slog.LevelDebug)
		require.NoError(t, e.Write(e.ctx, 1, nothing))
		lines := e.logs.take()
		require.Len(t, lines, 2)
		assert.Contains(t, lines[0], `level=DEBUG msg="lock granted" method=proxy_test.Locks.Write backend=default key=`+key("1"))
		assert.Contains(t, lines[1], `level=DEBUG msg="lock released"`)

		e.watch(slog.LevelWarn)
		holder := e.spawn(e.Write, 1)
		_ = e.Also(e.ctx, 1, e.never)
		time.Sleep(time.Minute)
		require.NoError(t, holder.end())
		lines = e.logs.take()
		require.Len(t, lines, 2)
		assert.Contains(t, lines[0], `msg="slow wait for lock"`)
		assert.Contains(t, lines[1], `msg="lock held for long"`)

		e.fake.ForceLost()
		for range 100 {
			_ = e.Write(e.ctx, 1, nothing)
		}
		assert.Len(t, e.logs.take(), 5)
		time.Sleep(time.Second)
		_ = e.Write(e.ctx, 1, nothing)
		assert.Contains(t, e.logs.take()[0], "suppressed=95")
	})
}

func TestObserverCannotStrandOrBorrowALock(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		quiet := proxy.WithLogger(slog.New(slog.DiscardHandler))
		e.start(e.fake, quiet, proxy.WithObserver(observerFunc(func(proxy.Event) { panic("broken") })))
		holder, waiter := e.spawn(e.Write, 1), e.spawn(e.Write, 1)
		require.NoError(t, holder.end())
		require.NoError(t, waiter.end())

		e.start(e.fake, proxy.WithObserver(observerFunc(func(event proxy.Event) {
			if event.Kind == proxy.Released && event.Method == "Write" {
				assert.NoError(t, e.Also(e.ctx, 1, func(context.Context) error {
					assert.Equal(t, []string{key("1")}, e.fake.Held())
					return nil
				}))
			}
		})))
		require.NoError(t, e.Write(e.ctx, 1, nothing))
	})
}

func TestObserverThatEndsItsGoroutineLeavesNothingBehind(t *testing.T) {
	for _, kind := range []proxy.EventKind{proxy.Waiting, proxy.Granted, proxy.Released} {
		suite(t, func(t *testing.T, e *env) {
			e.start(e.fake, proxy.WithObserver(observerFunc(func(event proxy.Event) {
				if event.Kind == kind && event.Method == "Many" {
					runtime.Goexit()
				}
			})))
			holder := e.spawn(e.Write, 2)
			go func() { _ = e.Many(e.ctx, []int64{1, 2}, nothing) }()
			holder.running()
			require.NoError(t, holder.end())
			for id := range int64(3) {
				require.NoError(t, e.Fair(e.ctx, id, nothing))
			}
		})
	}
}
