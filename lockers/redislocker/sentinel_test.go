package redislocker_test

import (
	"context"
	"errors"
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
	monitor := old.Client().PSubscribe(t.Context(), "*") // which PUBLISH counts
	defer monitor.Close()
	options := redis.FailoverOptions{MasterName: group.MasterName, SentinelAddrs: []string{sentinel.Addr()}}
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
	require.NoError(t, try(t, newLocker(t, old.Client()), waiting(write), "lock:a")) // loads the script
	awaitSubscribers(t, old.Client(), 3)

	// A fail-over whose announcement has yet to reach the clients.
	do(t, sentinel.Client(), "sentinel", "remove", group.MasterName)
	for _, replica := range group.Servers[1:] {
		do(t, replica.Client(), "replicaof", "no", "one")
	}
	do(t, sentinel.Client(), "sentinel", "monitor", group.MasterName, "127.0.0.1", successor.Ports[0], 2)
	h := take(t, newLocker(t, successor.Client()), write, "lock:a")
	defer h.Abandon()

	findsTheSuccessor := func(t *testing.T, l *redislocker.Locker) {
		testserver.Await(t, func() error {
			err := try(t, l, write, "lock:a")
			require.Error(t, err)
			if errors.Is(err, lockers.ErrBusy) {
				return nil
			}
			return err
		})
	}
	for name, l := range newcomers {
		t.Run(name, func(t *testing.T) { findsTheSuccessor(t, l) })
	}

	// afterALateDial returns a locker on the successor, and a function that gives
	// it a connection that was begun before the fail-over.
	afterALateDial := func(t *testing.T) (*redislocker.Locker, func()) {
		var late atomic.Bool
		options := options
		options.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if addr == successor.Addr() && late.Swap(false) {
				addr = old.Addr()
			}
			return new(net.Dialer).DialContext(ctx, network, addr)
		}
		l := connect(t, redis.NewFailoverClient(&options))
		findsTheSuccessor(t, l)
		return l, func() {
			late.Store(true)
			do(t, successor.Client(), "client", "kill", "type", "normal")
		}
	}
	tryAfterALateDial := func(t *testing.T) {
		l, misdirect := afterALateDial(t)
		misdirect()
		findsTheSuccessor(t, l)
	}
	t.Run("a late dial", tryAfterALateDial)
	t.Run("a late dial, and a release", func(t *testing.T) {
		l, misdirect := afterALateDial(t)
		h := take(t, l, write, "lock:b")
		misdirect()
		assert.NotErrorIs(t, h.Release(), lockers.ErrLost)
		assert.NoError(t, try(t, l, waiting(write), "lock:b"))
	})
	old.Replica()
	successor.Replica()
	t.Run("a late dial, with replicas on both sides", tryAfterALateDial)
}
