package redislocker_test

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/redislocker"
)

// backend describes a deployment to the suite. connect makes a client that dials
// through dialer, which is nil for go-redis's own.
func backend(admin redis.UniversalClient, addrs []string, connect func(dialer) redis.UniversalClient) lockertest.Backend {
	open := func(t *testing.T, dial dialer) lockers.Locker {
		client := connect(dial)
		t.Cleanup(func() { _ = client.Close() })
		l, err := redislocker.New(client)
		require.NoError(t, err)
		return l
	}
	return lockertest.Backend{
		Lease:  300 * time.Millisecond,
		Fences: true,
		Addrs:  addrs,
		Open:   func(t *testing.T) lockers.Locker { return open(t, nil) },
		OpenAt: func(t *testing.T, relays []string) lockers.Locker { return open(t, dialVia(addrs, relays)) },
		Delete: func(t *testing.T, key string) { require.NoError(t, admin.Del(t.Context(), key).Err()) },
		Leftovers: func(t *testing.T, prefix string) []string {
			return keysOf(t, admin, prefix+"*")
		},
	}
}

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// dialVia dials each relay in place of its server, also when a Cluster or
// Sentinel names the server.
func dialVia(addrs, relays []string) dialer {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		for i := range addrs {
			if addr == addrs[i] {
				addr = relays[i]
			}
		}
		return new(net.Dialer).DialContext(ctx, network, addr)
	}
}

// keysOf lists the keys that match pattern, except fence counters.
func keysOf(t *testing.T, client redis.UniversalClient, pattern string) (keys []string) {
	var mu sync.Mutex
	list := func(ctx context.Context, node *redis.Client) error {
		found, err := node.Keys(ctx, pattern).Result()
		mu.Lock()
		defer mu.Unlock()
		for _, key := range found {
			if !strings.Contains(key, "#taglock:fence:") {
				keys = append(keys, key)
			}
		}
		return err
	}
	switch client := client.(type) {
	case *redis.ClusterClient:
		require.NoError(t, client.ForEachMaster(context.Background(), list))
	case *redis.Client:
		require.NoError(t, list(context.Background(), client))
	}
	return keys
}

func TestConformanceOnOneServer(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	lockertest.Run(t, backend(server.Client(), []string{server.Addr()}, func(dial dialer) redis.UniversalClient {
		return redis.NewClient(&redis.Options{Addr: server.Addr(), Dialer: dial})
	}))
}

func TestConformanceUnderSentinel(t *testing.T) {
	t.Parallel()
	group := testserver.RedisSentinel(t)
	// On a busy machine the sentinels must not mistake a slow primary for a dead one.
	for _, sentinel := range group.Sentinels {
		require.NoError(t, sentinel.Client().Do(t.Context(), "sentinel", "set", group.MasterName, "down-after-milliseconds", 60000).Err())
	}
	lockertest.Run(t, backend(group.Client(), []string{group.Primary().Addr()}, func(dial dialer) redis.UniversalClient {
		return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: group.MasterName, SentinelAddrs: group.Addrs(), Dialer: dial, Protocol: 2})
	}))
}

func TestConformanceOnACluster(t *testing.T) {
	t.Parallel()
	cluster := testserver.RedisCluster(t, "--cluster-node-timeout", "60000")
	lockertest.Run(t, backend(cluster.Client(), cluster.Addrs(), func(dial dialer) redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Dialer: dial})
	}))
}
