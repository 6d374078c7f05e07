package redislocker_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/redislocker"
)

func TestMain(m *testing.M) {
	logging.Disable() // the tests break connections on purpose
	// After failed dials, go-redis sleeps a second before it sees that it is closed.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

const patience = 20 * time.Second

// The specs try once, unless made to wait.
var (
	write   = &lockers.Spec{Method: "shop.Inventory.Deduct", Lease: time.Minute}
	fair    = &lockers.Spec{Method: "shop.Inventory.Order", Lease: time.Minute, Fair: true}
	read    = &lockers.Spec{Method: "shop.Inventory.Stock", Lease: time.Minute, Read: true}
	permits = &lockers.Spec{Method: "shop.Inventory.Export", Lease: time.Minute, Permits: 2}
	modes   = []*lockers.Spec{write, fair, read, permits}
)

func waiting(spec *lockers.Spec) *lockers.Spec {
	s := *spec
	s.Wait = patience
	return &s
}

func leased(spec *lockers.Spec, lease time.Duration) *lockers.Spec {
	s := *spec
	s.Lease = lease
	return &s
}

func closeAtEnd(t testing.TB, l *redislocker.Locker) *redislocker.Locker {
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(t, l.Close(ctx))
	})
	return l
}

func newLocker(t testing.TB, client redis.UniversalClient, options ...redislocker.Option) *redislocker.Locker {
	l, err := redislocker.New(client, options...)
	require.NoError(t, err)
	return closeAtEnd(t, l)
}

func open(t testing.TB, url string, options ...redislocker.Option) *redislocker.Locker {
	l, err := redislocker.Open(url, options...)
	require.NoError(t, err)
	return closeAtEnd(t, l)
}

func take(t testing.TB, l lockers.Locker, spec *lockers.Spec, keys ...string) *lockertest.Holder {
	t.Helper()
	h, err := lockertest.Acquire(t.Context(), l, spec, keys...)
	require.NoError(t, err)
	return h
}

// try takes a lock and gives it back.
func try(t testing.TB, l lockers.Locker, spec *lockers.Spec, keys ...string) error {
	h, err := lockertest.Acquire(t.Context(), l, spec, keys...)
	if err != nil {
		return err
	}
	return h.Release()
}

// queue starts a waiter, returns once the server has it as the nth, and delivers
// the outcome of its try.
func queue(t *testing.T, l lockers.Locker, admin redis.UniversalClient, spec *lockers.Spec, key string, nth int) <-chan error {
	t.Helper()
	done := make(chan error, 1)
	go func() { done <- try(t, l, waiting(spec), key) }()
	awaitWaiters(t, admin, key, nth)
	return done
}

func awaitWaiters(t *testing.T, admin redis.UniversalClient, key string, n int) {
	t.Helper()
	testserver.Await(t, func() error {
		info, err := redislocker.Inspect(t.Context(), admin, key)
		if err == nil && info.Waiters != n {
			err = fmt.Errorf("%d waiters", info.Waiters)
		}
		return err
	})
}

func fence(t *testing.T, l lockers.Locker, key string) int64 {
	t.Helper()
	h := take(t, l, waiting(write), key)
	n, err := h.Fence(t.Context())
	require.NoError(t, errors.Join(err, h.Release()))
	return n
}

func requireLost(t *testing.T, h *lockertest.Holder) {
	t.Helper()
	select {
	case <-h.Interrupted():
	case <-time.After(10 * time.Second): // half the time to a renewal
		assert.Fail(t, "the holder was not told of its loss")
	}
	require.ErrorIs(t, h.Release(), lockers.ErrLost)
}

func awaitSubscribers(t *testing.T, admin *redis.Client, n int) {
	t.Helper()
	testserver.Await(t, func() error {
		channels, err := admin.PubSubChannels(t.Context(), "taglock:*").Result()
		if err == nil && len(channels) != n {
			err = fmt.Errorf("subscribed: %q", channels)
		}
		return err
	})
}

func do(t *testing.T, client redis.UniversalClient, args ...any) {
	t.Helper()
	require.NoError(t, client.Do(t.Context(), args...).Err())
}
