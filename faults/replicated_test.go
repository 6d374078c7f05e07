//go:build linux || darwin

package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/internal/testserver"
)

// command repeats a Redis command until its reply contains want.
func command(t *testing.T, node *testserver.RedisServer, want string, args ...any) {
	client := node.Client()
	defer client.Close()
	testserver.Await(t, func() error {
		reply, err := client.Do(t.Context(), args...).Text()
		if !strings.Contains(reply, want) {
			return fmt.Errorf("%v on %s: no %q in %q: %w", args, node.Addr(), want, reply, err)
		}
		return nil
	})
}

func startSentinel(t *testing.T) servers {
	group := testserver.RedisSentinel(t)
	// Sentinels that took a busy machine for a dead primary would fail over unasked.
	downAfter := func(d time.Duration) {
		for _, sentinel := range group.Sentinels {
			command(t, sentinel, "OK", "sentinel", "set", group.MasterName, "down-after-milliseconds", d.Milliseconds())
		}
	}
	downAfter(time.Minute)

	// failOver has the sentinels replace a primary that has come to harm.
	failOver := func(name string, harm, mend func(*testserver.RedisServer)) fault {
		return fault{name: name, inject: func(s *strike) bool {
			old := group.Primary()
			harm(old)
			downAfter(time.Second)
			primary := old
			testserver.Await(t, func() error {
				if primary = group.Primary(); primary == old {
					return fmt.Errorf("%s is still the primary", old.Addr())
				}
				return nil
			})
			downAfter(time.Minute)
			mend(old)
			// For a while there are two primaries. The sentinels would end that after 8 s.
			s.sleep(0, 0.5)
			command(t, old, "OK", "replicaof", "127.0.0.1", primary.Ports[0])
			for _, node := range group.Servers {
				if node != primary {
					awaitReplica(t, primary, node)
				}
			}
			return true
		}}
	}
	faults := []fault{failOver("kill the primary", (*testserver.RedisServer).Kill, (*testserver.RedisServer).Restart)}
	if *long {
		faults = append(faults, failOver("stop the primary", (*testserver.RedisServer).Pause, (*testserver.RedisServer).Resume))
	}
	return servers{seeds: group.Addrs(), others: addrs(group.Servers), leftovers: redisKeys(t, group.Servers...), faults: faults}
}

// awaitReplica waits until replica could take over from primary.
func awaitReplica(t *testing.T, primary, replica *testserver.RedisServer) {
	command(t, primary, fmt.Sprintf("port=%d,state=online", replica.Ports[0]), "info", "replication")
	command(t, replica, "master_link_status:up", "info", "replication")
}

func startCluster(t *testing.T) servers {
	cluster := testserver.RedisCluster(t, "--cluster-node-timeout", "60000")
	someKey := func(s *strike, first, keys int) string {
		return lockID{"item", uint8(first + s.rng.IntN(keys))}.String()
	}
	faults := []fault{{name: "reshard", inject: func(s *strike) bool {
		moved := true
		for _, key := range []string{someKey(s, 0, slowKeys), someKey(s, slowKeys, hotKeys), lockID{"pool", 0}.String()} {
			from := cluster.Owner(key)
			finish := cluster.BeginMove(key)
			s.sleep(0, 0.6)
			finish()
			client := from.Client()
			_, redirected := redis.IsMovedError(client.Exists(t.Context(), key).Err())
			moved = moved && redirected
			_ = client.Close()
		}
		return moved
	}}}
	if *long {
		cluster.AddReplicas()
		faults = append(faults, fault{name: "kill a primary", inject: func(s *strike) bool {
			nodes := slices.Concat(cluster.Primaries, cluster.Replicas)
			old := cluster.Owner(someKey(s, 0, slowKeys))
			i := slices.Index(nodes, old)
			heir := nodes[(i+len(cluster.Primaries))%len(nodes)]
			old.Kill()
			command(t, heir, "OK", "cluster", "failover", "takeover")
			old.Restart()
			awaitReplica(t, heir, old)
			command(t, old, "cluster_state:ok", "cluster", "info")
			// The processes learn of the new replica within a second, and only then wait for it.
			time.Sleep(time.Second)
			return true
		}})
	}
	return servers{seeds: cluster.Addrs(), leftovers: redisKeys(t, slices.Concat(cluster.Primaries, cluster.Replicas)...), faults: faults}
}
