package redislocker_test

import (
	"context"
	"net"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/redislocker"
)

func TestAPrimaryThatSentinelReplacedGrantsNothing(t *testing.T) {
	t.Parallel()
	group := testserver.RedisSentinel(t)
	sentinel, old, successor := group.Sentinels[0], group.Servers[0], group.Servers[1]
	for _, s := range group.Sentinels[1:] {
		s.Kill()
	}
	for _, s := range group.Servers {
		user(t, s, "deaf", "~* +@all")
	}
	// lateDial makes the next connection one that was begun before the fail-over.
	var lateDial atomic.Bool
	options := redis.FailoverOptions{
		MasterName: group.MasterName, SentinelAddrs: []string{sentinel.Addr()},
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			if addr == successor.Addr() && lateDial.Swap(false) {
				addr = old.Addr()
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		},
	}
	connect := func(t *testing.T, client redis.UniversalClient) *redislocker.Locker {
		t.Cleanup(func() { _ = client.Close() })
		l := newLocker(t, client)
		_, err := client.Pipelined(t.Context(), func(p redis.Pipeliner) error { return p.Exists(t.Context(), "a").Err() })
		require.NoError(t, err)
		return l
	}
	deaf := options
	deaf.Username, deaf.Password = "deaf", "s3cret"
	newcomers := map[string]*redislocker.Locker{
		"a new locker":                  connect(t, redis.NewFailoverClient(&options)),
		"a new locker with no channels": connect(t, redis.NewFailoverClient(&deaf)),
		"a new locker that routes":      connect(t, redis.NewFailoverClusterClient(&options)),
	}
	awaitSubscribers(t, old.Client(), 2)

	// A fail-over whose announcement has yet to reach the clients.
	do(t, sentinel.Client(), "sentinel", "remove", group.MasterName)
	for _, replica := range group.Servers[1:] {
		do(t, replica.Client(), "replicaof", "no", "one")
	}
	do(t, sentinel.Client(), "sentinel", "monitor", group.MasterName, "127.0.0.1", successor.Ports[0], 2)
	h := take(t, newLocker(t, successor.Client()), write, "lock:a")
	defer h.Abandon()

	findsTheSuccessor := func(t *testing.T, l *redislocker.Locker) {
		require.Error(t, try(t, l, write, "lock:a"))
		testserver.Await(t, func() error { return try(t, l, write, "lock:free") })
		assert.ErrorIs(t, try(t, l, write, "lock:a"), lockers.ErrBusy)
	}
	for name, l := range newcomers {
		t.Run(name, func(t *testing.T) { findsTheSuccessor(t, l) })
	}

	afterALateDial := func(t *testing.T) {
		l := connect(t, redis.NewFailoverClient(&options))
		testserver.Await(t, func() error { return try(t, l, write, "lock:free") })
		lateDial.Store(true)
		do(t, successor.Client(), "client", "kill", "type", "normal")
		findsTheSuccessor(t, l)
	}
	t.Run("a late dial", afterALateDial)
	old.Replica()
	successor.Replica()
	t.Run("a late dial, with replicas on both sides", afterALateDial)
}
