package testserver

import (
	"context"
	"slices"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"
)

const clusterSlots = 16384

// Cluster is a Redis Cluster.
type Cluster struct {
	// Primaries are the three nodes that start with the slots.
	Primaries []*RedisServer
	// Replicas, once added, start as the replicas of Primaries, in order.
	Replicas []*RedisServer

	t         testing.TB
	extraArgs []string
}

// RedisCluster starts three primaries that share the slots evenly.
func RedisCluster(t testing.TB, extraArgs ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, extraArgs: extraArgs}
	for i := range 3 {
		node := c.startNode()
		node.must("cluster", "set-config-epoch", i+1)
		node.must("cluster", "addslotsrange", i*clusterSlots/3, (i+1)*clusterSlots/3-1)
		c.join(node)
		c.Primaries = append(c.Primaries, node)
	}
	c.awaitAgreement()
	return c
}

// AddReplicas gives each primary a replica, which takes over within a few
// seconds of its death. It returns c.
func (c *Cluster) AddReplicas() *Cluster {
	c.t.Helper()
	for range c.Primaries {
		node := c.startNode()
		c.join(node)
		c.Replicas = append(c.Replicas, node)
	}
	c.awaitAgreement()
	for i, primary := range c.Primaries {
		c.Replicas[i].awaitText("OK", "cluster", "replicate", primary.id())
	}
	for i, primary := range c.Primaries {
		primary.awaitReplica(c.Replicas[i])
		for _, node := range c.nodes() {
			node.awaitText(c.Replicas[i].id(), "cluster", "replicas", primary.id())
		}
	}
	return c
}

// Addrs are the addresses of all nodes.
func (c *Cluster) Addrs() []string { return addrs(c.nodes()) }

// Client returns a new cluster client, closed when the test ends.
func (c *Cluster) Client() *redis.ClusterClient {
	return closeAtEnd(c.t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), Password: c.Primaries[0].password}))
}

// Owner is the node that serves key now.
func (c *Cluster) Owner(key string) *RedisServer {
	c.t.Helper()
	client := c.Client()
	defer func() { _ = client.Close() }()
	owner, err := client.MasterForKey(context.Background(), key)
	must(c.t, err)
	return c.nodes()[slices.Index(c.Addrs(), owner.Options().Addr)]
}

// MoveSlot moves the slot of key, with all its keys, to another primary.
func (c *Cluster) MoveSlot(key string) {
	c.t.Helper()
	c.BeginMove(key)()
}

// BeginMove moves the keys in the slot of key to another primary, but leaves
// the slot migrating, so that clients are answered ASK until finish is called.
// All nodes must be up.
func (c *Cluster) BeginMove(key string) (finish func()) {
	c.t.Helper()
	from := c.Owner(key)
	others := slices.DeleteFunc(c.nodes(), func(n *RedisServer) bool { return n == from || n.info("role") != "master" })
	to := others[0]
	slot, err := strconv.Atoi(from.must("cluster", "keyslot", key))
	must(c.t, err)
	to.must("cluster", "setslot", slot, "importing", from.id())
	from.must("cluster", "setslot", slot, "migrating", to.id())
	migrate(slot, from, to)
	return func() {
		migrate(slot, from, to)
		for _, node := range append(others, from) {
			node.must("cluster", "setslot", slot, "node", to.id())
		}
	}
}

func migrate(slot int, from, to *RedisServer) {
	client := from.Client()
	defer func() { _ = client.Close() }()
	for {
		keys, err := client.ClusterGetKeysInSlot(context.Background(), slot, 1000).Result()
		must(from.t, err)
		if len(keys) == 0 {
			return
		}
		args := []any{"migrate", "127.0.0.1", to.Ports[0], "", 0, patience.Milliseconds(), "replace"}
		if to.password != "" {
			args = append(args, "auth", to.password)
		}
		args = append(args, "keys")
		for _, key := range keys {
			args = append(args, key)
		}
		from.must(args...)
	}
}

func (c *Cluster) nodes() []*RedisServer { return slices.Concat(c.Primaries, c.Replicas) }

func (c *Cluster) startNode() *RedisServer {
	c.t.Helper()
	return startRedis(c.t, func(p *Process) []string {
		return append([]string{
			"--cluster-enabled", "yes", "--cluster-port", strconv.Itoa(p.Ports[1]),
			"--cluster-node-timeout", "2000", "--cluster-replica-validity-factor", "0",
		}, c.extraArgs...)
	})
}

// join introduces node to every other, which is quicker than gossip.
func (c *Cluster) join(node *RedisServer) {
	c.t.Helper()
	for _, other := range c.nodes() {
		node.must("cluster", "meet", "127.0.0.1", other.Ports[0], other.Ports[1])
	}
}

func (c *Cluster) awaitAgreement() {
	c.t.Helper()
	for _, node := range c.nodes() {
		for _, other := range c.nodes() {
			node.awaitText(other.id(), "cluster", "nodes")
		}
		node.awaitText("cluster_state:ok", "cluster", "info")
	}
}

func (s *RedisServer) id() string { return s.must("cluster", "myid") }
