package redislocker

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
)

const (
	soloLimit = 50 * time.Millisecond
	ample     = 2 * time.Second
)

// quietHost is an engine that nobody waits in.
type quietHost struct{}

func (quietHost) ID() string                         { return "0000000000000000" }
func (quietHost) Notify(string)                      {}
func (quietHost) Grant(string, int64, time.Duration) {}
func (quietHost) NotifyAll()                         {}

type promptDriver interface {
	engine.Driver
	engine.Prompt
}

// warmDriver has a connection, the script, and a fresh view of the server.
func warmDriver(t *testing.T, client redis.UniversalClient) promptDriver {
	d, err := newDriver(client, true, nil)
	require.NoError(t, err)
	d.Start(quietHost{})
	t.Cleanup(func() { assert.NoError(t, d.Close()) })
	ops := oneOp(engine.Release)
	d.Do(t.Context(), ops)
	require.NoError(t, ops[0].Err)
	return d.(promptDriver)
}

func oneOp(kind engine.Kind) []*engine.Op {
	op := &engine.Op{Kind: kind, Key: "lock:a", Token: quietHost{}.ID() + "1", Spec: &lockers.Spec{}}
	if kind == engine.Acquire {
		op.TTL = time.Hour
	}
	return []*engine.Op{op}
}

// within is DoWithin with a fresh view of the server.
func within(t *testing.T, d promptDriver, limit time.Duration, kind engine.Kind, before func()) *engine.Op {
	t.Helper()
	require.NoError(t, d.Ping(t.Context()))
	if before != nil {
		before()
	}
	ops := oneOp(kind)
	require.True(t, d.DoWithin(limit, ops))
	return ops[0]
}

func TestATryThatItsCallerGaveUpOnTakesNothingLater(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, link := server.Client(), relay.New(t, server.Addr())
	d := warmDriver(t, redis.NewClient(&redis.Options{Addr: link.Addr(), ReadTimeout: time.Minute}))

	began := time.Now()
	require.Error(t, within(t, d, soloLimit, engine.Acquire, func() { link.Hold(relay.Requests) }).Err)
	assert.Less(t, time.Since(began), 10*time.Second)
	link.Release()
	require.Eventually(t, func() bool {
		return admin.InfoMap(t.Context(), "errorstats").Item("Errorstats", "errorstat_LATE") != ""
	}, 20*time.Second, 5*time.Millisecond)
	assert.Zero(t, admin.DBSize(t.Context()).Val())

	assert.True(t, within(t, d, ample, engine.Acquire, nil).OK, "one that is in time")
}

func TestATryWhoseConnectionBreaksReturnsAfterItsCutoff(t *testing.T) {
	t.Parallel()
	link := relay.New(t, testserver.Redis(t).Addr())
	d := warmDriver(t, redis.NewClient(&redis.Options{Addr: link.Addr()}))
	var began time.Time
	op := within(t, d, 4*soloLimit, engine.Acquire, func() {
		link.Matching("evalsha").DropNextReply()
		began = time.Now()
	})
	require.Error(t, op.Err)
	assert.GreaterOrEqual(t, time.Since(began), 4*soloLimit, "until then, a copy on its way could still take the key")
}

func TestHurryKeepsAShorterTimeoutOfTheClient(t *testing.T) {
	t.Parallel()
	link := relay.New(t, testserver.Redis(t).Addr())
	d := warmDriver(t, redis.NewClient(&redis.Options{Addr: link.Addr(), ReadTimeout: time.Second}))
	began := time.Now()
	require.Error(t, within(t, d, time.Minute, engine.Release, func() { link.Hold(relay.Requests) }).Err)
	assert.Less(t, time.Since(began), 30*time.Second)
	link.Release()
}

func TestAReleaseThatItsCallerGaveUpOnStillFrees(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, link := server.Client(), relay.New(t, server.Addr())
	d := warmDriver(t, redis.NewClient(&redis.Options{Addr: link.Addr()}))
	require.True(t, within(t, d, ample, engine.Acquire, nil).OK)
	require.Error(t, within(t, d, 4*soloLimit, engine.Release, func() { link.Hold(relay.Requests) }).Err)
	link.Release()
	assert.Eventually(t, func() bool { return admin.DBSize(t.Context()).Val() == 0 }, 20*time.Second, 5*time.Millisecond)
}

func TestClientsThatCannotBeHurriedAreLeftToSenders(t *testing.T) {
	t.Parallel()
	addr := testserver.Redis(t).Addr()
	for name, options := range map[string]*redis.Options{
		"no socket deadlines":  {Addr: addr, ReadTimeout: -2, WriteTimeout: -2},
		"credentials on call":  {Addr: addr, CredentialsProvider: func() (string, string) { return "", "" }},
		"code run on connects": {Addr: addr, OnConnect: func(context.Context, *redis.Conn) error { return nil }},
	} {
		assert.False(t, warmDriver(t, redis.NewClient(options)).DoWithin(ample, oneOp(engine.Acquire)), name)
	}
}

type countingHook struct{ pipelines atomic.Int32 }

func (*countingHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*countingHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h *countingHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		if cmds[len(cmds)-1].Name() == "evalsha" {
			h.pipelines.Add(1)
		}
		return next(ctx, cmds)
	}
}

func TestHurryLeavesTheClientAndItsHooksAsTheyAre(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	client, hook := redis.NewClient(&redis.Options{Addr: server.Addr(), ReadTimeout: -1}), new(countingHook)
	d := warmDriver(t, client)
	require.NoError(t, within(t, d, ample, engine.Release, nil).Err)
	client.AddHook(hook)
	require.NoError(t, within(t, d, ample, engine.Release, nil).Err)
	assert.EqualValues(t, 1, hook.pipelines.Load())

	within(t, d, soloLimit, engine.Release, nil)
	pipe := client.Pipeline() // on the connection that was just used
	pipe.Do(t.Context(), "blpop", "nothing", (4 * soloLimit).Seconds())
	_, err := pipe.Exec(t.Context())
	assert.ErrorIs(t, err, redis.Nil)
}

func TestALoneCallerOnAClusterDoesItsOwnIO(t *testing.T) {
	t.Parallel()
	d := warmDriver(t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: testserver.RedisCluster(t).Addrs()}))
	for _, kind := range []engine.Kind{engine.Acquire, engine.Release} {
		op := within(t, d, ample, kind, nil)
		require.NoError(t, op.Err)
		assert.True(t, op.OK)
	}
}
