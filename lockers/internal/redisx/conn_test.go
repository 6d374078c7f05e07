package redisx

import (
	"context"
	"maps"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
)

func databases(t *testing.T, server *testserver.RedisServer) []string {
	return slices.Collect(maps.Keys(server.Client().InfoMap(t.Context(), "keyspace").Val()["Keyspace"]))
}

func (c caller) run(script *Script) *Call {
	call := onCounter(script)
	_ = c.Node.Run(c.Context(), true, call) // call has the error
	return call
}

func TestConnectionsThatWereLeftOnAnotherDatabaseAreBroughtBack(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	c := newCaller(t, &redis.Options{Addr: server.Addr(), DB: 2})
	require.NoError(t, c.client.Do(t.Context(), "select", 1).Err())
	pipe := c.client.Pipeline()
	pipe.Select(t.Context(), 1)
	_, err := pipe.Exec(t.Context())
	require.NoError(t, err)
	c.awaitLine()
	assert.Equal(t, []string{"db2"}, databases(t, server))
}

func TestAUserThatMayNotSelectIsNotRefusedAgainAndAgain(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin := server.Client()
	require.NoError(t, admin.Do(t.Context(), "acl", "setuser", "app", "on", ">s3cret", "~*", "+@all", "-select").Err())
	newCaller(t, &redis.Options{Addr: server.Addr(), Username: "app", Password: "s3cret"}).awaitLine()
	assert.Equal(t, "count=2", admin.InfoMap(t.Context(), "errorstats").Item("Errorstats", "errorstat_NOPERM"), "until the script has been loaded")
}

func TestADatabaseThatOnConnectChoseIsKept(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	c := newCaller(t, &redis.Options{Addr: server.Addr(), OnConnect: func(ctx context.Context, conn *redis.Conn) error {
		return conn.Select(ctx, 3).Err()
	}})
	require.NoError(t, c.run(increment).Err)
	assert.Equal(t, []string{"db3"}, databases(t, server))
}

func TestAClientWithACacheWorks(t *testing.T) {
	t.Parallel()
	c := newCaller(t, &redis.Options{Addr: testserver.Redis(t).Addr(), ClientSideCacheConfig: new(redis.ClientSideCacheConfig)})
	assert.NoError(t, c.run(increment).Err)
}

func TestACallBehindASelectThatFoundTheServerBusyIsNotBelieved(t *testing.T) {
	t.Parallel()
	c := newCaller(t, &redis.Options{Addr: testserver.Redis(t).Addr()})
	home, call := redis.NewCmd(t.Context()), c.run(increment)
	home.SetErr(ReplyError("BUSY Redis is busy running a script"))
	require.Error(t, c.cameHome(home, []*Call{call}))
	assert.Error(t, call.Err)
	assert.True(t, c.selects.Load())
}

func TestAPrimaryThatBecameAReplicaIsLeftForWhereItsAddressNowLeads(t *testing.T) {
	t.Parallel()
	caught := NewScript("local reply = redis.pcall('INCR', KEYS[1]) return {type(reply) == 'table' and reply.err or reply}")
	for name, request := range map[string]func(c caller) bool{
		"an error":         func(c caller) bool { return c.run(increment).Err == nil },
		"one in the reply": func(c caller) bool { return !c.run(caught).metReplica() },
		"over a line":      func(c caller) bool { overLine, call := c.hurry(caught); return overLine && !call.metReplica() },
	} {
		t.Run(name, func(t *testing.T) {
			old, next := testserver.Redis(t), testserver.Redis(t)
			var leadsTo atomic.Pointer[testserver.RedisServer]
			leadsTo.Store(old)
			c := newCaller(t, &redis.Options{Addr: old.Addr(), Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, network, leadsTo.Load().Addr())
			}})
			c.awaitLine()
			leadsTo.Store(next)
			host, port, err := net.SplitHostPort(next.Addr())
			require.NoError(t, err)
			require.NoError(t, old.Client().Do(t.Context(), "replicaof", host, port).Err())
			for began := time.Now(); !request(c); {
				require.Less(t, time.Since(began), patience)
			}
			assert.Equal(t, []string{"db0"}, databases(t, next))
		})
	}
}
