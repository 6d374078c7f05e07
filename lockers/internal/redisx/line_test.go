package redisx

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
)

const patience = 20 * time.Second

var increment = NewScript("return redis.call('INCR', KEYS[1])")

func onCounter(script *Script) *Call {
	call := script.Call(1, 0)
	call.Add("n")
	return &call
}

// A caller makes hurried requests, one after another.
type caller struct {
	*testing.T
	*Node
}

func newCaller(t *testing.T, options *redis.Options) caller {
	client := redis.NewClient(options)
	n := NewNode(client, Policy{Clock: true, ReplicaGrace: DefaultReplicaGrace})
	t.Cleanup(func() {
		n.Settle()
		assert.NoError(t, client.Close())
	})
	return caller{t, n}
}

// request reports whether it went over a line.
func (c caller) request() (overLine bool, err error) {
	overLine, call := c.hurry(increment)
	return overLine, call.Err
}

func (c caller) hurry(script *Script) (overLine bool, _ *Call) {
	call := onCounter(script)
	for !c.Within(patience, func(ctx context.Context, hurried *Node, _ int64) bool {
		before := c.piped()
		_ = hurried.Run(ctx, true, call) // call has the error
		overLine = c.piped() == before
		return false
	}) {
		require.NoError(c, c.Ping(c.Context()))
		require.True(c, keepsTimeouts(c.client))
	}
	return overLine, call
}

func (c caller) piped() uint32 {
	stats := c.client.PoolStats().PipelineStats
	return stats.Hits + stats.Misses
}

// awaitLine returns the number of requests that it took.
func (c caller) awaitLine() (requests int) {
	for began := time.Now(); ; {
		requests++
		overLine, err := c.request()
		if require.NoError(c, err); overLine {
			return requests
		}
		require.Less(c, time.Since(began), patience)
	}
}

func TestALineIsTakenAfterAStreakAndGivenBackAfterAPause(t *testing.T) {
	t.Parallel()
	c := newCaller(t, &redis.Options{Addr: testserver.Redis(t).Addr()})
	assert.GreaterOrEqual(t, c.awaitLine(), streak)
	c.Settle()
	stats := c.client.PoolStats()
	assert.Equal(t, []uint32{1, 1}, []uint32{stats.TotalConns, stats.IdleConns})
}

func TestNoLineIsTakenWhereTheApplicationWouldMissIt(t *testing.T) {
	t.Parallel()
	addr := testserver.Redis(t).Addr()
	busy := newCaller(t, &redis.Options{Addr: addr, PoolSize: 8})
	require.NoError(t, busy.client.Ping(t.Context()).Err())
	for range 2 {
		conn := busy.client.Conn()
		require.NoError(t, conn.Ping(t.Context()).Err())
		defer func() { assert.NoError(t, conn.Close()) }()
	}
	for name, c := range map[string]caller{
		"a small pool":  newCaller(t, &redis.Options{Addr: addr, PoolSize: 3}),
		"a hard limit":  newCaller(t, &redis.Options{Addr: addr, MaxActiveConns: 100}),
		"a pool in use": busy,
	} {
		for range 4 * streak {
			overLine, err := c.request()
			require.NoError(t, err)
			require.False(t, overLine, name)
		}
	}
}

func TestARequestOnABrokenLineIsNotRepeatedAndTheNextOneWorks(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	link := relay.New(t, server.Addr())
	c := newCaller(t, &redis.Options{Addr: link.Addr()})
	// On a busy machine a line can lapse between two requests.
	for sent, overLine := 0, false; !overLine; {
		sent += c.awaitLine() + 2
		link.Matching("evalsha").DropNextReply()
		var err error
		overLine, err = c.request()
		require.Error(t, err)
		_, err = c.request()
		require.NoError(t, err)
		count, err := server.Client().Get(t.Context(), "n").Int()
		require.NoError(t, err)
		require.Equal(t, sent, count)
	}
}

func TestAGrantWaitsForReplicasThatAttachDuringAStreak(t *testing.T) {
	t.Parallel()
	c := newCaller(t, &redis.Options{Addr: testserver.Redis(t).Addr()})
	c.awaitLine()
	c.amend(func(v *view) { v.replicas, v.taken = 1, time.Now().Add(time.Hour) })
	call := onCounter(increment)
	require.True(t, c.Within(patience, func(ctx context.Context, hurried *Node, _ int64) bool {
		assert.Error(t, hurried.Run(ctx, true, call), "none acknowledged it")
		return false
	}))
	assert.NotNil(t, call.Reply)
}

func TestALineIsGivenBackWhenThePoolFillsUp(t *testing.T) {
	t.Parallel()
	c := newCaller(t, &redis.Options{Addr: testserver.Redis(t).Addr(), PoolSize: 4})
	c.awaitLine()
	conn := c.client.Conn()
	defer func() { assert.NoError(t, conn.Close()) }()
	pinged := make(chan time.Time, 1)
	go func() {
		assert.NoError(t, conn.Ping(t.Context()).Err())
		pinged <- time.Now()
	}()
	for len(pinged) == 0 {
		_, _ = c.request() // they keep the streak going
	}
	for since, late := <-pinged, false; !late; {
		late = time.Since(since) > linger
		overLine, err := c.request()
		require.NoError(t, err)
		require.False(t, late && overLine)
	}
}
