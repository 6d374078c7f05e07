package redlocker_test

import (
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/redlocker"
)

func TestNewRefusesBadClients(t *testing.T) {
	t.Parallel()
	s := testserver.Redis(t)
	one := s.Client()
	ring := redis.NewRing(&redis.RingOptions{})
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{s.Addr()}})
	defer ring.Close()
	defer cluster.Close()
	alias := client(t, &redis.Options{Addr: fmt.Sprint("LocalHost:", s.Ports[0]), DB: 1})
	for _, c := range []struct {
		clients []redis.UniversalClient
		want    string
	}{
		{nil, "no Redis clients"},
		{[]redis.UniversalClient{one, nil}, "client 2: the Redis client is nil"},
		{[]redis.UniversalClient{(*redis.Client)(nil)}, "client 1: the Redis client is nil"},
		{[]redis.UniversalClient{ring}, "may move a held key"},
		{[]redis.UniversalClient{new(redis.MultiDBClient)}, "may move a held key"},
		{[]redis.UniversalClient{cluster}, "use redislocker"},
		{[]redis.UniversalClient{one, one}, "clients 1 and 2 lead to the same server"},
		{[]redis.UniversalClient{one, alias}, "clients 1 and 2 lead to the same server"},
	} {
		_, err := redlocker.New(c.clients)
		assert.ErrorContains(t, err, c.want)
	}
	_, err := redlocker.New([]redis.UniversalClient{one}, redlocker.ReplicaGrace(-time.Second))
	assert.ErrorContains(t, err, "negative")
}

func TestServerUnderTwoNamesVotesOnce(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 2)
	alias := client(t, &redis.Options{Addr: relay.New(t, f.addrs[0]).Addr(), DB: 1})
	l := open(t, []redis.UniversalClient{f.admins[0], f.admins[1], alias})
	f.do(1, "set", key, "a rival")
	require.ErrorIs(t, f.try(l, 0), lockers.ErrBusy)
	assert.ErrorContains(t, l.Ping(t.Context()), "clients 1 and 3 lead to the same server")
}

func TestRefusesWhatItLacks(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	l := f.open()
	assert.ErrorContains(t, l.Supports(&lockers.Spec{Fair: true}), "remove fair")
	assert.ErrorContains(t, l.Supports(&lockers.Spec{Read: true}), "remove mode=read")
	assert.ErrorContains(t, l.Supports(&lockers.Spec{Permits: 2}), "remove permits")
	assert.NoError(t, l.Supports(&lockers.Spec{Permits: 1, Hold: time.Second, NoRenew: true}))

	h := f.take(l, spec(0))
	_, err := h.Fence(t.Context())
	assert.ErrorContains(t, err, "gives no fences")
	assert.NotErrorIs(t, err, lockers.ErrUnavailable, "asking again will not help")
	assert.NoError(t, h.Release())
}

func TestEvictionIsRefusedWithoutAPing(t *testing.T) {
	t.Parallel()
	for _, n := range []int{1, 3} {
		f := newFleet(t, n, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru")
		began := time.Now()
		err := f.try(f.open(), patience)
		assert.ErrorIs(t, err, lockers.ErrUnavailable)
		assert.ErrorContains(t, err, "AllowEviction()")
		assert.Less(t, time.Since(began), patience/2, "waiting cannot help")
		assert.NoError(t, f.try(f.open(redlocker.AllowEviction()), 0))
	}
}

func TestEvictionTurnedOnWhileIdleStopsTheNextGrant(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	l := f.open()
	require.NoError(t, f.try(l, 0))
	f.do(0, "config", "set", "maxmemory-policy", "allkeys-lru")
	time.Sleep(1100 * time.Millisecond) // what a server said counts for a second
	assert.ErrorContains(t, f.try(l, 0), "AllowEviction()")
	f.awaitKeys("0")
}

func TestOneEvictingServerHasNoVoteAndFailsPing(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3)
	f.do(0, "config", "set", "maxmemory-policy", "volatile-lru", "maxmemory", "100mb")
	assert.ErrorContains(t, f.open().Ping(t.Context()), "server 1 ("+f.addrs[0]+")")
	f.do(1, "set", key, "a rival")
	assert.ErrorIs(t, f.try(f.open(), 0), lockers.ErrBusy)
}

func TestCredentials(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	f.do(0, "acl", "setuser", "app", "on", ">right", "~lock:*", "resetchannels", "+@all", "-@admin")
	as := func(password string) *redlocker.Locker {
		return open(t, []redis.UniversalClient{client(t, &redis.Options{Addr: f.addrs[0], Username: "app", Password: password})})
	}
	assert.NoError(t, f.try(as("right"), 0))
	err := f.try(as("mistyped"), lockers.Forever)
	require.ErrorContains(t, err, "WRONGPASS")
	assert.NotContains(t, err.Error(), "mistyped")
}

func TestGrantWaitsForTheReplica(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	replica := f.servers[0].Replica()
	l := f.open()
	h := f.take(l, spec(patience))
	assert.EqualValues(t, 1, replica.Client().Exists(t.Context(), key).Val())
	require.NoError(t, h.Release())

	replica.Pause()
	require.ErrorContains(t, f.try(l, 0), "replicas acknowledged")
	f.awaitKeys("0")
	assert.NoError(t, f.try(f.open(redlocker.ReplicaGrace(0)), 0))
	replica.Resume()
	assert.NoError(t, f.try(l, patience))
}

func TestHoldSurvivesASentinelFailover(t *testing.T) {
	t.Parallel()
	s, f := testserver.RedisSentinel(t), &fleet{t: t}
	h := f.take(open(t, []redis.UniversalClient{s.Client()}), spec(patience))
	s.Failover()
	rival := open(t, []redis.UniversalClient{s.Client()})
	assert.ErrorIs(t, f.try(rival, 0), lockers.ErrBusy)
	assert.NotErrorIs(t, h.Release(), lockers.ErrLost)
	testserver.Await(t, func() error { return f.try(rival, time.Second) })
}

// The first renewal is minutes away, so only the broken connection can tell.
func TestRestartIsNoticedAtOnce(t *testing.T) {
	t.Parallel()
	for n, restarts := range map[int]int{1: 1, 3: 2} {
		f := newFleet(t, n)
		h := f.takeEverywhere(f.open(), spec(0))
		for _, s := range f.servers[:restarts] {
			s.Restart()
		}
		requireLost(t, h)
	}
}

func TestExhaustedPoolsDoNotStarveLocks(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3)
	var clients []redis.UniversalClient
	for _, addr := range f.addrs {
		c := client(t, &redis.Options{Addr: addr, PoolSize: 1})
		only := c.Conn()
		defer only.Close()
		require.NoError(t, only.Ping(t.Context()).Err())
		clients = append(clients, c)
	}
	assert.NoError(t, f.try(open(t, clients), patience/4))
}

func TestSurvivesScriptFlush(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	l := f.open()
	h := f.take(l, spec(0))
	f.do(0, "script", "flush")
	assert.NoError(t, h.Release())
	assert.NoError(t, f.try(l, 0))
}

func TestLoneCallTakesTwoRoundTrips(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	l, relays := f.relayed(redis.Options{})
	before := relays[0].RoundTrips()
	for range 20 {
		require.NoError(t, f.try(l, 0))
	}
	assert.Equal(t, 40, relays[0].RoundTrips()-before)
}

func TestExcludesPlainRedislock(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	l := f.open()
	theirs, err := redislock.Obtain(t.Context(), f.admins[0], key, time.Minute, nil)
	require.NoError(t, err)
	assert.ErrorIs(t, f.try(l, 0), lockers.ErrBusy)
	require.NoError(t, theirs.Release(t.Context()))

	h := f.take(l, spec(0))
	_, err = redislock.Obtain(t.Context(), f.admins[0], key, time.Minute, nil)
	assert.ErrorIs(t, err, redislock.ErrNotObtained)
	assert.NoError(t, h.Release())
}

func TestStoredFormat(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	h := f.take(f.open(), spec(0))
	host, err := os.Hostname()
	require.NoError(t, err)
	want := fmt.Sprintf(`^[a-z0-9]{17,}\.\d+ %d %s \d{13} shop\.Inventory\.Deduct$`, os.Getpid(), regexp.QuoteMeta(host))
	assert.Regexp(t, want, f.admins[0].Get(t.Context(), key).Val())
	assert.InDelta(t, 5*time.Minute, f.admins[0].PTTL(t.Context(), key).Val(), float64(patience))
	assert.NoError(t, h.Release())
}

func TestCloseLeavesTheClientsOpen(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 1)
	require.NoError(t, open(t, []redis.UniversalClient{f.admins[0]}).Close(t.Context()))
	assert.NoError(t, f.admins[0].Ping(t.Context()).Err())
}
