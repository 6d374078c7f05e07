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
)

func TestAPrimaryThatSentinelReplacedGrantsNothing(t *testing.T) {
	t.Parallel()
	group := testserver.RedisSentinel(t, "--requirepass", "secret")
	sentinel, old, successor := group.Sentinels[0], group.Servers[0], group.Servers[1]
	for _, s := range group.Sentinels[1:] {
		s.Kill()
	}
	// lateDial makes the next connection one that was begun before the fail-over.
	var lateDial atomic.Bool
	connect := func() *redis.Client {
		client := redis.NewFailoverClient(&redis.FailoverOptions{
			MasterName: group.MasterName, SentinelAddrs: []string{sentinel.Addr()}, Password: "secret",
			Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
				if addr == successor.Addr() && lateDial.Swap(false) {
					addr = old.Addr()
				}
				return new(net.Dialer).DialContext(ctx, network, addr)
			},
		})
		t.Cleanup(func() { _ = client.Close() })
		return client
	}

	client := connect()
	newcomer := newLocker(t, client)
	awaitSubscribers(t, old.Client(), 1)
	_, err := client.Pipelined(t.Context(), func(p redis.Pipeliner) error { return p.Ping(t.Context()).Err() })
	require.NoError(t, err)

	// A fail-over whose announcement has yet to reach the client.
	do(t, sentinel.Client(), "sentinel", "remove", group.MasterName)
	for _, replica := range group.Servers[1:] {
		do(t, replica.Client(), "replicaof", "no", "one")
	}
	do(t, sentinel.Client(), "sentinel", "monitor", group.MasterName, "127.0.0.1", successor.Ports[0], 2)
	h := take(t, newLocker(t, successor.Client()), write, "lock:a")
	defer h.Abandon()

	t.Run("to a locker that never saw its replicas", func(t *testing.T) {
		require.Error(t, try(t, newcomer, write, "lock:a"))
		testserver.Await(t, func() error { return try(t, newcomer, write, "lock:free") })
		assert.ErrorIs(t, try(t, newcomer, write, "lock:a"), lockers.ErrBusy)
	})

	t.Run("to a locker that has seen its successor", func(t *testing.T) {
		l := newLocker(t, connect())
		awaitSubscribers(t, successor.Client(), 2)
		admin := successor.Client()
		require.NoError(t, l.Ping(t.Context()))
		lateDial.Store(true)
		do(t, admin, "client", "kill", "type", "normal")
		for range 3 {
			require.Error(t, try(t, l, write, "lock:a"))
		}
	})
}
