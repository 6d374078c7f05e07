package switchlocker_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/redislocker"
	"github.com/taglock/taglock/lockers/switchlocker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func waiting(wait time.Duration) *lockers.Spec {
	return &lockers.Spec{Method: "shop.Deduct", Wait: wait, Lease: 30 * time.Second}
}

func holding(hold time.Duration) *lockers.Spec {
	spec := waiting(lockers.Forever)
	spec.Hold = hold
	return spec
}

// A store is one process's client of a Fake that others use too.
type store struct {
	*lockertest.Fake
	closed atomic.Bool
	unfit  error // what Ping returns
	noRead error // what Supports returns for a read lock
	fence  func() int64
}

func newStore() *store { return &store{Fake: lockertest.NewFake()} }

func (s *store) Ping(context.Context) error { return s.unfit }

func (s *store) Close(context.Context) error {
	s.closed.Store(true)
	return nil
}

func (s *store) Supports(spec *lockers.Spec) error {
	if spec.Read {
		return s.noRead
	}
	return nil
}

func (s *store) Acquire(ctx context.Context, req *lockers.Request) (lockers.Lock, error) {
	lock, err := s.Fake.Acquire(ctx, req)
	if err == nil && s.fence != nil {
		lock = fenced{lock, s.fence}
	}
	return lock, err
}

type fenced struct {
	lockers.Lock
	fence func() int64
}

func (f fenced) Fence(context.Context) (int64, error) { return f.fence(), nil }

// bubble runs test on fake time, with a Locker on old.
func bubble(t *testing.T, test func(t *testing.T, l *switchlocker.Locker, old, next *store)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		old := newStore()
		l := switchlocker.New(old)
		test(t, l, old, newStore())
		require.NoError(t, l.Close(within(t, time.Second)))
		require.True(t, old.closed.Load())
	})
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func take(t *testing.T, l lockers.Locker, spec *lockers.Spec, keys ...string) *lockertest.Holder {
	t.Helper()
	h, err := lockertest.Acquire(t.Context(), l, spec, keys...)
	require.NoError(t, err)
	return h
}

func try(t *testing.T, l lockers.Locker, wait time.Duration, keys ...string) error {
	h, err := lockertest.Acquire(t.Context(), l, waiting(wait), keys...)
	if err != nil {
		return err
	}
	return h.Release()
}

// begin runs f in a bubble until it blocks. Its result arrives on the channel.
func begin(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	synctest.Wait()
	return result
}

func stillRunning(t *testing.T, result <-chan error) {
	t.Helper()
	time.Sleep(time.Second)
	synctest.Wait()
	require.Empty(t, result, "it should not have returned yet")
}

// A request is an Acquire that was begun in a bubble.
type request struct {
	*lockertest.Caller
	result <-chan error
	holder *lockertest.Holder
}

func ask(t *testing.T, l lockers.Locker, spec *lockers.Spec, keys ...string) *request {
	r := &request{Caller: new(lockertest.Caller)}
	r.result = begin(func() (err error) {
		r.holder, err = r.Acquire(t.Context(), l, spec, keys...)
		return err
	})
	return r
}

func (r *request) granted(t *testing.T) *lockertest.Holder {
	t.Helper()
	require.NoError(t, <-r.result)
	return r.holder
}

func openRedis(t *testing.T, addr string) *redislocker.Locker {
	t.Helper()
	client := redis.NewClient(&redis.Options{Addr: addr})
	t.Cleanup(func() { _ = client.Close() })
	l, err := redislocker.New(client)
	require.NoError(t, err)
	return l
}
