package redislocker_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/redislocker"
)

func TestNewRefusesWhatCannotKeepLocks(t *testing.T) {
	t.Parallel()
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	for want, client := range map[string]redis.UniversalClient{
		"client is nil":  nil,
		"is nil":         (*redis.Client)(nil),
		"another server": ring,
		"cannot tell":    struct{ *redis.Ring }{ring},
	} {
		_, err := redislocker.New(client)
		assert.ErrorContains(t, err, want)
	}
	_, err := redislocker.Open(testserver.Redis(t).URL(), redislocker.ReplicaGrace(-1))
	assert.ErrorContains(t, err, "negative")
}

func TestCloseClosesOnlyItsOwnClient(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	client := server.Client()
	require.NoError(t, newLocker(t, client).Close(t.Context()))
	require.NoError(t, client.Ping(t.Context()).Err())

	link := relay.New(t, server.Addr())
	l := open(t, "redis://"+link.Addr())
	require.NoError(t, try(t, l, write, "lock:a"))
	require.NoError(t, l.Close(t.Context()))
	assert.Eventually(t, func() bool { return link.Open() == 0 }, patience, 5*time.Millisecond)
}

func TestEvictionIsRefusedUnlessAllowed(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, "--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru")
	err := try(t, open(t, server.URL()), waiting(write), "lock:a")
	require.ErrorIs(t, err, lockers.ErrUnavailable)
	assert.ErrorContains(t, err, "AllowEviction")
	assert.ErrorContains(t, open(t, server.URL()).Ping(t.Context()), "volatile-lru")
	assert.NoError(t, try(t, open(t, server.URL(), redislocker.AllowEviction()), write, "lock:a"))
}

func TestEvictionTurnedOnLaterStopsGrantsButNotReleases(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, l := server.Client(), open(t, server.URL())
	h := take(t, l, write, "lock:held")
	do(t, admin, "config", "set", "maxmemory-policy", "allkeys-lru")
	assert.Eventually(t, func() bool { return try(t, l, write, "lock:a") != nil }, patience, 50*time.Millisecond)
	require.NoError(t, h.Release())
	assert.Zero(t, admin.Exists(t.Context(), "lock:held").Val())
	do(t, admin, "config", "set", "maxmemory-policy", "noeviction")
	assert.Eventually(t, func() bool { return try(t, l, write, "lock:a") == nil }, patience, 50*time.Millisecond)
}

func TestAFullServerStillRenewsAndReleases(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, l := server.Client(), open(t, server.URL())
	writer, reader := take(t, l, leased(write, 2*time.Second), "lock:a"), take(t, l, leased(read, 2*time.Second), "lock:b")
	do(t, admin, "config", "set", "maxmemory", "1")
	assert.ErrorContains(t, try(t, l, write, "lock:c"), "OOM")
	time.Sleep(2200 * time.Millisecond)
	assert.NoError(t, writer.Release())
	assert.NoError(t, reader.Release())
	assert.Empty(t, keysOf(t, admin, "*"))
}

// leastRights is the ACL rule of docs/redis.md, less its channels, SELECT and COPY.
const leastRights = "~lock:* +eval +evalsha +info +wait +ping +subscribe +publish +time +get +mget +set +del +exists +pttl +pexpire +@sortedset"

func user(t *testing.T, server *testserver.RedisServer, name, rules string) (url string) {
	args := []any{"acl", "setuser", name, "on", ">s3cret", "resetchannels"}
	for rule := range strings.FieldsSeq(rules) {
		args = append(args, rule)
	}
	do(t, server.Client(), args...)
	return "redis://" + name + ":s3cret@" + server.Addr()
}

func TestAUserWithOnlyThePrefixAndNoChannels(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	url := user(t, server, "app", leastRights)
	a, b := open(t, url), open(t, url)
	require.NoError(t, a.Ping(t.Context()))
	for _, spec := range modes {
		h := take(t, a, write, "lock:a")
		done := queue(t, b, server.Client(), spec, "lock:a", 1)
		assert.NoError(t, h.Release())
		require.NoError(t, <-done)
	}
	assert.Less(t, fence(t, a, "lock:a"), fence(t, b, "lock:a"))

	t.Run("a forbidden key fails alone", func(t *testing.T) {
		var calls sync.WaitGroup
		for i := range 50 {
			calls.Go(func() { assert.NoError(t, try(t, a, write, "lock:"+strconv.Itoa(i))) })
			calls.Go(func() { assert.ErrorContains(t, try(t, a, waiting(write), "other:"+strconv.Itoa(i)), "NOPERM") })
		}
		calls.Wait()
	})
	t.Run("a restart is still noticed", func(t *testing.T) {
		h := take(t, a, write, "lock:a")
		do(t, server.Client(), "flushall")
		do(t, server.Client(), "client", "kill", "user", "app")
		requireLost(t, h)
	})
}

func TestAServerThatHidesItsPolicyIsRefusedUnlessAllowed(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	url := user(t, server, "app", "~lock:* +@all -@dangerous")
	assert.ErrorContains(t, try(t, open(t, url), write, "lock:a"), "+info")
	assert.NoError(t, try(t, open(t, url, redislocker.AllowEviction()), write, "lock:a"))
}

func TestAWrongPasswordFailsAtOnceAndIsNotShown(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	url := strings.Replace(user(t, server, "app", leastRights), "s3cret", "hunter2", 1)
	forever := *write
	forever.Wait = lockers.Forever
	err := try(t, open(t, url), &forever, "lock:a")
	require.ErrorContains(t, err, "WRONGPASS")
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server := testserver.RedisTLS(t)
	assert.ErrorContains(t, open(t, "rediss://"+server.TLSAddr+"?dialer_retries=1").Ping(t.Context()), "certificate")
	assert.NoError(t, try(t, open(t, "rediss://"+server.TLSAddr+"?skip_verify=true"), waiting(write), "lock:a"))
}

func TestScriptFlush(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, l := server.Client(), open(t, server.URL())
	do(t, admin, "script", "flush")
	h := take(t, l, write, "lock:a")
	do(t, admin, "script", "flush")
	require.NoError(t, h.Release())
	assert.Empty(t, keysOf(t, admin, "*"))
}

func TestAnEmptyRestartEndsHoldsAndKeepsFencesRising(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, l := server.Client(), newLocker(t, server.Client())
	before := fence(t, l, "lock:a")
	writer, reader := take(t, l, write, "lock:a"), take(t, l, read, "lock:b")
	server.Restart()
	requireLost(t, writer)
	requireLost(t, reader)
	assert.Empty(t, keysOf(t, admin, "*"))
	assert.Greater(t, fence(t, l, "lock:a"), before)
}

func TestFencesShareOneCounterThatOutrunsASlowClock(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, l := server.Client(), open(t, server.URL())
	require.NoError(t, try(t, l, write, "lock:a"))
	assert.Zero(t, admin.DBSize(t.Context()).Val(), "a counter that nobody asked for")

	const ahead = int64(1)<<53 - 5
	do(t, admin, "set", "lock:#taglock:fence:afps", ahead)
	for i := range int64(4) {
		assert.Equal(t, ahead+i+1, fence(t, l, fmt.Sprint("lock:", i)))
	}
	assert.EqualValues(t, 1, admin.DBSize(t.Context()).Val())

	h := take(t, l, write, "lock:a")
	defer h.Abandon()
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err := h.Fence(ctx)
	assert.Error(t, err, "a fence that a double cannot count past")
}

func TestAReleaseWakesTheWaiterAndPollingBacksThatUp(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	link := relay.New(t, server.Addr())
	admin, a, b := server.Client(), open(t, server.URL()), open(t, "redis://"+link.Addr())
	awaitSubscribers(t, admin, 2)
	spy := admin.PSubscribe(t.Context(), "taglock:*")
	defer spy.Close()
	_, err := spy.Receive(t.Context())
	require.NoError(t, err)

	link.Matching("subscribe").Swallow(relay.Replies)
	h := take(t, a, write, "lock:a")
	done := queue(t, b, admin, write, "lock:a", 1)
	require.NoError(t, h.Release())
	require.NoError(t, <-done)

	message, err := spy.ReceiveTimeout(t.Context(), patience)
	require.NoError(t, err)
	sent, _ := message.(*redis.Message)
	assert.Equal(t, "taglock:"+sent.Payload[:engine.IDLen], sent.Channel)
	<-link.Held() // the notification was on its way to b
}

func TestALoneCallTakesTwoRoundTrips(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	link := relay.New(t, server.Addr())
	l := open(t, "redis://"+link.Addr())
	awaitSubscribers(t, server.Client(), 1)
	require.NoError(t, try(t, l, write, "lock:a"))
	const calls = 100
	for _, spec := range modes {
		callsByTrips := map[int]int{}
		for range calls {
			before := link.RoundTrips()
			require.NoError(t, try(t, l, spec, "lock:a"))
			callsByTrips[link.RoundTrips()-before]++
		}
		// The subscription may be pinged meanwhile, and on a busy machine a try that
		// runs out of time is sent again on a new connection.
		assert.GreaterOrEqual(t, callsByTrips[2], calls*9/10, "%s: %v", spec.Method, callsByTrips)
	}
}

func TestAnExhaustedPoolDoesNotStarveLocks(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr(), PoolSize: 1})
	t.Cleanup(func() { _ = client.Close() })
	hog := client.Conn()
	defer hog.Close()
	require.NoError(t, hog.Ping(t.Context()).Err())

	l := newLocker(t, client)
	require.NoError(t, l.Ping(t.Context()))
	h := take(t, l, leased(write, 1500*time.Millisecond), "lock:a")
	time.Sleep(1600 * time.Millisecond)
	assert.NoError(t, h.Release())
}

// It runs alone: the conformance suites would use up the processor.
func TestTenThousandLocksOutliveThreeLeases(t *testing.T) {
	// Under the race detector on a busy machine, a shorter lease asks for more
	// renewals than there is processor time for.
	const locks, lease = 10_000, 4 * time.Second
	server := testserver.Redis(t)
	link := relay.New(t, server.Addr())
	admin, l := server.Client(), open(t, "redis://"+link.Addr())
	spec, holders := leased(waiting(write), lease), make([]*lockertest.Holder, locks)
	each := func(f func(i int)) {
		var workers sync.WaitGroup
		for first := range 100 {
			workers.Go(func() {
				for i := first; i < locks; i += 100 {
					f(i)
				}
			})
		}
		workers.Wait()
	}
	each(func(i int) {
		var err error
		holders[i], err = lockertest.Acquire(t.Context(), l, spec, "lock:"+strconv.Itoa(i))
		assert.NoError(t, err)
	})
	require.False(t, t.Failed())
	before := link.RoundTrips()
	time.Sleep(3 * lease)
	trips := link.RoundTrips() - before
	t.Logf("%d round trips on %d connections", trips, link.Total())
	assert.Less(t, trips, locks/2, "unbatched, each lock would take six or more")
	assert.EqualValues(t, locks, admin.DBSize(t.Context()).Val())
	each(func(i int) { assert.NoError(t, holders[i].Release()) })
	assert.LessOrEqual(t, link.Total(), 20)
	assert.Zero(t, admin.DBSize(t.Context()).Val())
}
