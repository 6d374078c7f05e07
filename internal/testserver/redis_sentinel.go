package testserver

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// Sentinel is a Redis primary and two replicas, watched by three sentinels.
type Sentinel struct {
	// MasterName is the name that the sentinels know the primary by.
	MasterName string
	// Servers are the data servers. The first starts as the primary.
	Servers []*RedisServer
	// Sentinels are the watchers.
	Sentinels []*RedisServer

	t testing.TB
}

// RedisSentinel starts a deployment that fails over within a few seconds. The
// extra arguments go to the data servers.
func RedisSentinel(t testing.TB, extraArgs ...string) *Sentinel {
	t.Helper()
	primary := Redis(t, extraArgs...)
	s := &Sentinel{t: t, MasterName: "main", Servers: []*RedisServer{primary, primary.Replica(extraArgs...), primary.Replica(extraArgs...)}}
	for range 3 {
		s.Sentinels = append(s.Sentinels, &RedisServer{Process: Start(t, Spec{
			Program: redisProgram(t),
			Args: func(p *Process) []string {
				return []string{p.writeFile("sentinel.conf", s.config(p)), "--sentinel"}
			},
			Ready: logged("+monitor"),
		})})
	}
	for _, sentinel := range s.Sentinels {
		sentinel.awaitText("slaves=2,sentinels=3", "info", "sentinel")
	}
	return s
}

func (s *Sentinel) config(p *Process) []byte {
	return fmt.Appendf(nil, `port %[1]d
bind 127.0.0.1
sentinel monitor %[2]s 127.0.0.1 %[3]d 2
sentinel auth-pass %[2]s %[4]q
sentinel down-after-milliseconds %[2]s 1000
sentinel failover-timeout %[2]s 3000
sentinel parallel-syncs %[2]s 2
`, p.Ports[0], s.MasterName, s.Servers[0].Ports[0], s.Servers[0].password)
}

// Addrs are the sentinels' addresses.
func (s *Sentinel) Addrs() []string { return addrs(s.Sentinels) }

// Client returns a new fail-over client, closed when the test ends.
func (s *Sentinel) Client() *redis.Client {
	return closeAtEnd(s.t, redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: s.MasterName, SentinelAddrs: s.Addrs(), Password: s.Servers[0].password,
	}))
}

// Primary waits until all sentinels name the same primary, and returns it.
func (s *Sentinel) Primary() *RedisServer {
	s.t.Helper()
	return s.awaitPrimary(nil)
}

// Failover kills the primary, waits until the sentinels have promoted a
// replica, and returns the dead server, which Restart brings back.
func (s *Sentinel) Failover() *RedisServer {
	s.t.Helper()
	old := s.Primary()
	old.Kill()
	s.awaitPrimary(old)
	return old
}

func (s *Sentinel) awaitPrimary(except *RedisServer) (primary *RedisServer) {
	s.t.Helper()
	Await(s.t, func() error {
		var views string
		for _, sentinel := range s.Sentinels {
			view, err := sentinel.do("sentinel", "get-master-addr-by-name", s.MasterName)
			if err != nil {
				return err
			}
			views += view
		}
		for _, primary = range s.Servers {
			if primary != except && strings.Count(views, fmt.Sprintf(" %d]", primary.Ports[0])) == len(s.Sentinels) {
				return nil
			}
		}
		return errors.New("the sentinels name " + views)
	})
	return primary
}
