package redislocker_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/redislocker"
)

func steadyCluster(t *testing.T) *testserver.Cluster {
	return testserver.RedisCluster(t, "--cluster-node-timeout", "60000")
}

func TestAnyKeyWorksOnACluster(t *testing.T) {
	t.Parallel()
	cluster := steadyCluster(t)
	admin, a, b := cluster.Client(), newLocker(t, cluster.Client()), newLocker(t, cluster.Client())
	require.NoError(t, a.Ping(t.Context()))
	keys := []string{"{a}b", "{}", "}x", "a{b", "{}{a}", "{a:b}", "{a}:b", "lock:a", "lock:\x00\xff \n", "lock:a#taglock:queue:"}
	for _, key := range keys {
		for _, spec := range modes {
			h := take(t, a, spec, key)
			done := queue(t, b, admin, write, key, 1)
			assert.NoError(t, h.Release())
			require.NoError(t, <-done, "%q", key)
		}
		assert.Less(t, fence(t, a, key), fence(t, b, key))
	}

	do(t, admin, "script", "flush")
	h := take(t, a, read, keys...)
	infos, err := redislocker.List(t.Context(), admin, "*")
	assert.NoError(t, errors.Join(err, h.Release()))
	var listed []string
	for _, info := range infos {
		listed = append(listed, info.Key)
	}
	assert.ElementsMatch(t, keys, listed)
	assert.Empty(t, keysOf(t, admin, "*"))

	plain := open(t, cluster.Primaries[0].URL())
	assert.ErrorContains(t, plain.Ping(t.Context()), "NewClusterClient")
	assert.ErrorContains(t, try(t, plain, waiting(write), keys...), "NewClusterClient")
}

// The subscription is on one node, and the first renewal is far away.
func TestARestartOfAnyNodeIsNoticedAtOnce(t *testing.T) {
	t.Parallel()
	cluster := steadyCluster(t)
	l := newLocker(t, cluster.Client())
	awaitSubscription := func() (subscribed *testserver.RedisServer) {
		testserver.Await(t, func() error {
			for _, subscribed = range cluster.Primaries {
				if len(subscribed.Client().PubSubChannels(t.Context(), "taglock:*").Val()) > 0 {
					return nil
				}
			}
			return errors.New("no subscription")
		})
		return subscribed
	}
	key := "lock:a"
	for subscribed := awaitSubscription(); cluster.Owner(key) == subscribed; {
		key += "a"
	}
	owner := cluster.Owner(key)
	h := take(t, l, leased(write, time.Hour), key)
	owner.Restart()
	requireLost(t, h)
}

func TestAUserWithLeastRightsOnACluster(t *testing.T) {
	t.Parallel()
	cluster := steadyCluster(t)
	var url string
	for _, node := range cluster.Primaries {
		url = user(t, node, "app", leastRights+" +cluster|slots +command +asking")
	}
	l := open(t, strings.Replace(url, "redis:", "redis+cluster:", 1))
	require.NoError(t, l.Ping(t.Context()))
	before := fence(t, l, "lock:a")
	h := take(t, l, write, "lock:a")
	finish := cluster.BeginMove("lock:a")
	assert.NoError(t, h.Release())
	assert.Empty(t, keysOf(t, cluster.Client(), "*"))
	finish()
	assert.Greater(t, fence(t, l, "lock:a"), before)
}

func TestLocksSurviveResharding(t *testing.T) {
	t.Parallel()
	cluster := steadyCluster(t)
	admin, a, b := cluster.Client(), newLocker(t, cluster.Client()), newLocker(t, cluster.Client())

	t.Run("while the slot is on its way", func(t *testing.T) {
		writer, reader := take(t, a, leased(write, 2*time.Second), "{x}w"), take(t, a, leased(read, 2*time.Second), "{x}r")
		finish := cluster.BeginMove("{x}")
		time.Sleep(2200 * time.Millisecond)
		assert.ErrorIs(t, try(t, b, write, "{x}w"), lockers.ErrBusy)
		assert.ErrorIs(t, try(t, b, write, "{x}r"), lockers.ErrBusy)
		assert.NoError(t, try(t, b, read, "{x}r"))
		assert.NoError(t, writer.Release())
		assert.NoError(t, reader.Release())
		assert.NoError(t, try(t, b, write, "{x}w", "{x}r"))
		finish()
		assert.Empty(t, keysOf(t, admin, "{x}*"))
	})

	t.Run("with a lock and its holders apart", func(t *testing.T) {
		const key = "{y}p"
		first, second := take(t, a, permits, key), take(t, a, permits, key)
		source, target := cluster.Owner(key), cluster.Primaries[0]
		if source == target {
			target = cluster.Primaries[1]
		}
		from, to, slot := source.Client(), target.Client(), admin.ClusterKeySlot(t.Context(), key).Val()
		fromID, toID := from.ClusterMyID(t.Context()).Val(), to.ClusterMyID(t.Context()).Val()
		host, port, _ := net.SplitHostPort(target.Addr())
		do(t, to, "cluster", "setslot", slot, "importing", fromID)
		do(t, from, "cluster", "setslot", slot, "migrating", toID)
		for _, part := range keysOf(t, from, key+"*") {
			do(t, from, "migrate", host, port, part, 0, 5000)
			for _, spec := range modes {
				assert.Error(t, try(t, b, spec, key), "%s after moving %q", spec.Method, part)
			}
		}
		do(t, to, "cluster", "setslot", slot, "node", toID)
		for _, node := range cluster.Primaries {
			do(t, node.Client(), "cluster", "setslot", slot, "node", toID)
		}
		assert.NoError(t, first.Release())
		assert.NoError(t, second.Release())
		assert.NoError(t, try(t, b, waiting(write), key))
	})

	t.Run("a fence counter moves with its slot", func(t *testing.T) {
		const ahead = int64(1) << 52
		fence(t, a, "{z}:1")
		require.NoError(t, admin.SetXX(t.Context(), "{z}:#taglock:fence:afps", ahead, 0).Err())
		cluster.MoveSlot("{z}")
		assert.Equal(t, ahead+1, fence(t, b, "{z}:1"))
	})

	t.Run("under load", func(t *testing.T) {
		const key = "lock:hot"
		ctx, stop := context.WithCancel(t.Context())
		var inside, grants atomic.Int32
		var workers sync.WaitGroup
		for _, spec := range []*lockers.Spec{write, write, fair, read, read} {
			l, weight := open(t, "redis+cluster://"+strings.Join(cluster.Addrs(), ",")), int32(100)
			if spec.Read {
				weight = 1
			}
			workers.Go(func() {
				for ctx.Err() == nil {
					h, err := lockertest.Acquire(ctx, l, waiting(spec), key)
					if err != nil {
						continue
					}
					grants.Add(1)
					assert.LessOrEqual(t, inside.Add(weight), int32(100))
					time.Sleep(time.Millisecond)
					inside.Add(-weight)
					assert.NotErrorIs(t, h.Release(), lockers.ErrLost)
				}
			})
		}
		for range 3 {
			cluster.MoveSlot(key)
			goal := grants.Load() + 20
			assert.Eventually(t, func() bool { return grants.Load() >= goal }, patience, time.Millisecond)
		}
		stop()
		workers.Wait()
	})
}
