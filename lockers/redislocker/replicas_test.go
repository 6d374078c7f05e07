package redislocker_test

import (
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/redislocker"
)

// replicaBehind attaches a replica to primary through a relay.
func replicaBehind(t *testing.T, primary *testserver.RedisServer) (*testserver.RedisServer, *relay.Relay) {
	link, replica := relay.New(t, primary.Addr()), testserver.Redis(t)
	host, port, err := net.SplitHostPort(link.Addr())
	require.NoError(t, err)
	do(t, replica.Client(), "replicaof", host, port)
	admin := primary.Client()
	acknowledged := func() bool {
		pipe := admin.Pipeline()
		pipe.Set(t.Context(), "ready", 1, time.Second)
		acks := pipe.Do(t.Context(), "wait", 1, 100)
		_, err := pipe.Exec(t.Context())
		return err == nil && acks.Val() == int64(1)
	}
	// The first write may arrive in the snapshot, a second before the stream starts.
	for range 2 {
		require.Eventually(t, acknowledged, patience, 10*time.Millisecond)
	}
	return replica, link
}

func TestNoGrantThatAReplicaLacks(t *testing.T) {
	t.Parallel()
	for name, rules := range map[string]string{"seen in INFO": "~* +@all", "seen by WAIT alone": "~* +@all -info"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := testserver.Redis(t)
			replica, link := replicaBehind(t, primary)
			do(t, primary.Client(), "set", "traffic", 1) // which the replica has yet to acknowledge
			l := open(t, user(t, primary, "app", rules), redislocker.AllowEviction())
			h := take(t, l, waiting(write), "lock:a")
			assert.EqualValues(t, 1, replica.Client().Exists(t.Context(), "lock:a").Val())
			assert.NoError(t, h.Release())

			link.Hold(relay.Both)
			assert.ErrorIs(t, try(t, l, write, "lock:b"), lockers.ErrUnavailable)
			assert.NoError(t, try(t, open(t, primary.URL(), redislocker.ReplicaGrace(0)), write, "lock:c"))
			link.Heal()
			assert.NoError(t, try(t, l, waiting(write), "lock:b"))
		})
	}
}

func TestAReplicaThatAttachesLaterIsWaitedFor(t *testing.T) {
	t.Parallel()
	primary := testserver.Redis(t)
	stalled, healthy := open(t, primary.URL()), open(t, primary.URL())
	require.NoError(t, try(t, stalled, write, "lock:a"))
	require.NoError(t, try(t, healthy, write, "lock:a"))
	replica, link := replicaBehind(t, primary)
	time.Sleep(1100 * time.Millisecond) // what a locker knows lasts a second

	h := take(t, healthy, write, "lock:a")
	assert.EqualValues(t, 1, replica.Client().Exists(t.Context(), "lock:a").Val())
	assert.NoError(t, h.Release())
	link.Hold(relay.Both)
	assert.ErrorIs(t, try(t, stalled, write, "lock:a"), lockers.ErrUnavailable)
	assert.ErrorContains(t, open(t, replica.URL()).Ping(t.Context()), "is a replica")
}

func TestADeadReplicaStopsLockingOnlyForTheGrace(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*testserver.Process){
		"killed": (*testserver.Process).Kill,
		"frozen": (*testserver.Process).Pause,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := testserver.Redis(t)
			replica := primary.Replica()
			l := open(t, primary.URL(), redislocker.ReplicaGrace(3*time.Second))
			h := take(t, l, waiting(write), "lock:held")
			fail(replica.Process)
			assert.ErrorIs(t, try(t, l, write, "lock:a"), lockers.ErrUnavailable)
			testserver.Await(t, func() error { return try(t, l, write, "lock:a") })
			assert.NoError(t, h.Release())
		})
	}
}

func TestAPrimaryWhoseReplicaWasPromotedGrantsNothing(t *testing.T) {
	t.Parallel()
	primary := testserver.Redis(t)
	replica := primary.Replica()
	old := open(t, primary.URL())
	require.NoError(t, try(t, old, waiting(write), "lock:warm"))
	do(t, replica.Client(), "replicaof", "no", "one")
	h := take(t, open(t, replica.URL()), write, "lock:a")
	defer h.Abandon()
	patient := *write
	patient.Wait = 2 * time.Second
	assert.ErrorIs(t, try(t, old, &patient, "lock:a"), lockers.ErrUnavailable)
}

func TestASentinelFailoverKeepsGrantedLocks(t *testing.T) {
	t.Parallel()
	group := testserver.RedisSentinel(t)
	url := "redis+sentinel://" + strings.Join(group.Addrs(), ",") + "/" + group.MasterName
	survivesFailover(t, open(t, url), open(t, url), func() { group.Failover() })
}

func TestAClusterFailoverKeepsGrantedLocks(t *testing.T) {
	t.Parallel()
	cluster := testserver.RedisCluster(t).AddReplicas()
	url := "redis+cluster://" + strings.Join(cluster.Addrs(), ",")
	survivesFailover(t, open(t, url), open(t, url), func() { cluster.Owner("{x}").Kill() })
}

func survivesFailover(t *testing.T, a, b *redislocker.Locker, failover func()) {
	before := fence(t, a, "lock:{x}f")
	writer, reader := take(t, a, waiting(write), "lock:{x}w"), take(t, a, waiting(read), "lock:{x}r")
	failover()
	for _, l := range []*redislocker.Locker{a, b} {
		testserver.Await(t, func() error { return try(t, l, write, "lock:{x}free") })
	}
	assert.ErrorIs(t, try(t, b, write, "lock:{x}w"), lockers.ErrBusy)
	assert.ErrorIs(t, try(t, b, write, "lock:{x}r"), lockers.ErrBusy)
	assert.NoError(t, writer.Release())
	assert.NoError(t, reader.Release())
	assert.NoError(t, try(t, b, waiting(write), "lock:{x}w", "lock:{x}r"))
	assert.Greater(t, fence(t, b, "lock:{x}f"), before)
}
