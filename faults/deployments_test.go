//go:build linux || darwin

package faults

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
)

const shortLease = 600 * time.Millisecond

// A deployment is a backend on one arrangement of servers.
type deployment struct {
	name  string
	can   abilities
	start func(t *testing.T) servers

	// The leases of the two runs. In the long one they outlast a change of leader.
	lease, longLease time.Duration
	// longBodies is its share of the long run's million.
	longBodies int
}

var everything = abilities{Queues: true, Hold: true, Fences: true}

var deployments = []deployment{
	{"redis", everything, startRedis, shortLease, shortLease, 370_000},
	{"sentinel", everything, startSentinel, shortLease, 3 * time.Second, 150_000},
	{"cluster", everything, startCluster, shortLease, shortLease, 140_000},
	{"redlock", abilities{Hold: true}, startRedlock, shortLease, shortLease, 200_000},
	{"postgres", everything, startPostgres, shortLease, time.Second, 90_000},
	{"zookeeper", abilities{Queues: true, Fences: true}, startZooKeeper, time.Second, 2 * time.Second, 50_000},
}

// servers is a running deployment.
type servers struct {
	seeds  []string // what clients are told
	others []string // and what they find out
	faults []fault
	// leftovers lists what is stored, other than fence counters.
	leftovers func() ([]string, error)
	// sweeps is set if what has ended is removed some time later, rather than at once.
	sweeps bool
	// lag is how long after a lease the server may take to act on its end.
	lag time.Duration
}

func startRedis(t *testing.T) servers {
	server := testserver.Redis(t)
	client := server.Client()
	return servers{
		seeds:     []string{server.Addr()},
		leftovers: redisKeys(t, server),
		faults: []fault{
			{name: "restart empty", alone: true, inject: func(s *strike) bool {
				from := now()
				server.Kill()
				time.Sleep(100 * time.Millisecond)
				s.run.forgot = append(s.run.forgot, period{from, now()})
				server.Restart()
				return true
			}},
			{name: "restart with data", inject: func(*strike) bool {
				// The server answers by hanging up, once it has saved.
				once := redis.NewClient(&redis.Options{Addr: server.Addr(), MaxRetries: -1, ReadTimeout: patience})
				defer once.Close()
				_ = once.ShutdownSave(t.Context())
				server.Restart()
				testserver.Await(t, func() error { return client.Ping(t.Context()).Err() })
				require.NoError(t, os.Remove(filepath.Join(server.Dir, "dump.rdb")))
				return true
			}},
			stopServer(server),
		},
	}
}

func startRedlock(t *testing.T) servers {
	nodes := []*testserver.RedisServer{testserver.Redis(t), testserver.Redis(t), testserver.Redis(t)}
	return servers{
		seeds:     addrs(nodes),
		leftovers: redisKeys(t, nodes...),
		faults: []fault{
			// It comes back empty, after the longest lease or hold as docs/redlock.md asks.
			{name: "one server down", inject: func(s *strike) bool {
				node := nodes[s.rng.IntN(len(nodes))]
				node.Kill()
				time.Sleep(holdFor(s.run.lease))
				node.Restart()
				return true
			}},
			stopServer(nodes...),
		},
	}
}

func startPostgres(t *testing.T) servers {
	server := testserver.Postgres(t)
	pool := server.Pool()
	return servers{
		seeds:  []string{server.Addr()},
		sweeps: true,
		leftovers: func() ([]string, error) {
			rows, _ := pool.Query(t.Context(), `SELECT encode(key, 'escape') FROM taglock_locks UNION ALL SELECT 'waiter ' || token FROM taglock_waiters`)
			return pgx.CollectRows(rows, pgx.RowTo[string])
		},
		faults: []fault{
			crash(server.Restart),
			{name: "end server sessions", inject: func(*strike) bool {
				pool.Reset()
				tag, err := pool.Exec(t.Context(), `SELECT pg_terminate_backend(pid) FROM pg_stat_activity
					WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()`)
				require.NoError(t, err)
				return tag.RowsAffected() > 0
			}},
		},
	}
}

func startZooKeeper(t *testing.T) servers {
	// Only processes crash here, so the page cache is as good as the disk.
	const noSync = "forceSync=no"
	s := servers{sweeps: true, lag: time.Second} // sessions are ended by a thread of the leader, on its ticks
	if *long {
		ensemble := testserver.StartZooKeeperEnsemble(t, noSync)
		s.seeds = ensemble.Addrs()
		s.faults = []fault{{name: "kill the leader", inject: func(*strike) bool {
			old := ensemble.Leader()
			old.Kill()
			elected := ensemble.Leader()
			old.Restart()
			ensemble.AwaitAll()
			return elected != old
		}}, stopServer(ensemble.Servers...)}
	} else {
		// Three Java processes would cost more than the rest of the short run.
		server := testserver.StartZooKeeper(t, noSync)
		s.seeds, s.faults = []string{server.Addr()}, []fault{stopServer(server), crash(server.Restart)}
	}
	s.leftovers = func() ([]string, error) {
		conn, _, err := zk.Connect(s.seeds, 10*time.Second)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		nodes, _, err := conn.Children("/taglock")
		return nodes, err
	}
	return s
}

// crash is for a server that recovers what it had acknowledged.
func crash(restart func()) fault {
	return fault{name: "crash and recover", inject: func(*strike) bool {
		restart()
		return true
	}}
}

// stopServer freezes one of nodes, for less or more than a lease.
func stopServer[S interface {
	Pause()
	Resume()
}](nodes ...S) fault {
	return fault{name: "stop a server", inject: func(s *strike) bool {
		node := nodes[s.rng.IntN(len(nodes))]
		node.Pause()
		s.sleep(0.2, 1.4)
		node.Resume()
		return true
	}}
}

func redisKeys(t *testing.T, nodes ...*testserver.RedisServer) func() ([]string, error) {
	return func() (left []string, err error) {
		for _, node := range nodes {
			keys, err := node.Client().Keys(t.Context(), "*").Result()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", node.Addr(), err)
			}
			left = append(left, keys...)
		}
		return slices.DeleteFunc(left, func(key string) bool { return strings.Contains(key, "#taglock:fence:") }), nil
	}
}

func addrs(nodes []*testserver.RedisServer) (all []string) {
	for _, node := range nodes {
		all = append(all, node.Addr())
	}
	return all
}
