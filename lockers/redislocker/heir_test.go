package redislocker_test

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/redislocker"
)

// awaitHeir starts a waiter behind link, and returns once the server has it.
// A try that follows is held up, with all else that the waiter sends.
func awaitHeir(t *testing.T, server *testserver.RedisServer, link *relay.Relay, spec *lockers.Spec, key string) <-chan *lockertest.Holder {
	admin, l := server.Client(), open(t, "redis://"+link.Addr())
	awaitSubscribers(t, admin, 2)
	granted := make(chan *lockertest.Holder, 1)
	go func() {
		h, err := lockertest.Acquire(t.Context(), l, waiting(spec), key)
		assert.NoError(t, err)
		granted <- h
	}()
	awaitWaiters(t, admin, key, 1)
	link.Hold(relay.Requests)
	return granted
}

func TestAReleaseGrantsToAFairWaiterForTheRestOfItsPlace(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, link, l := server.Client(), relay.New(t, server.Addr()), open(t, server.URL())
	first := take(t, l, fair, "lock:a")
	granted := awaitHeir(t, server, link, fair, "lock:a")
	require.NoError(t, first.Release())

	info, err := redislocker.Inspect(t.Context(), admin, "lock:a")
	require.NoError(t, err)
	require.Len(t, info.Holders, 1)
	assert.Equal(t, fair.Method, info.Holders[0].Method)
	assert.Equal(t, os.Getpid(), info.Holders[0].PID)
	assert.WithinDuration(t, time.Now(), info.Holders[0].Since, patience)
	assert.LessOrEqual(t, info.TTL, 3*time.Second)
	assert.Zero(t, info.Waiters)

	link.Release()
	heir := <-granted
	assert.Eventually(t, func() bool { return admin.PTTL(t.Context(), "lock:a").Val() > 30*time.Second }, patience, 5*time.Millisecond)
	assert.ErrorIs(t, try(t, l, write, "lock:a"), lockers.ErrBusy)
	assert.NoError(t, heir.Release())
}

func TestAnHeirNeedsNoRoundTrip(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin := server.Client()
	a, b := open(t, server.URL()), open(t, server.URL())
	awaitSubscribers(t, admin, 2)
	for name, test := range map[string]struct {
		spec *lockers.Spec
		heir lockers.Locker
	}{
		"fair, in the same process":    {fair, a},
		"permits, in the same process": {permits, a},
		"fair, with a short lease":     {leased(fair, 3*time.Second), b},
		"permits, with a short lease":  {leased(permits, time.Second), b},
	} {
		spec := test.spec
		// A poll that crosses the release spoils a round, so the best counts.
		assert.Eventually(t, func() bool {
			if spec.Shared() {
				defer take(t, a, spec, "lock:a").Abandon()
			}
			h := take(t, a, spec, "lock:a")
			done := queue(t, test.heir, admin, spec, "lock:a", 1)
			do(t, admin, "config", "resetstat")
			assert.NoError(t, h.Release())
			assert.NoError(t, <-done)
			return admin.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha")[:len("calls=2,")] == "calls=2,"
		}, patience, time.Millisecond, "%s: two releases, and no try between them", name)
	}
}

func TestAnHeirStartsWithHalfOfItsLease(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, a, b := server.Client(), open(t, server.URL()), open(t, server.URL())
	awaitSubscribers(t, admin, 2)
	for _, l := range []lockers.Locker{a, b} {
		first, left := take(t, a, fair, "lock:a"), make(chan time.Duration)
		go func() {
			h, err := lockertest.Acquire(t.Context(), l, waiting(fair), "lock:a")
			ttl := admin.PTTL(t.Context(), "lock:a").Val()
			if assert.NoError(t, err) {
				assert.NoError(t, h.Release())
			}
			left <- ttl
		}()
		awaitWaiters(t, admin, "lock:a", 1)
		require.NoError(t, first.Release())
		assert.Greater(t, <-left, fair.Lease/2)
	}
}

func TestAPlaceLeftBehindInASlotsMoveDoesNotShortenItsHold(t *testing.T) {
	t.Parallel()
	const key = "lock:a"
	cluster := testserver.RedisCluster(t)
	admin, l, other := cluster.Client(), newLocker(t, cluster.Client()), newLocker(t, cluster.Client())
	a, b := take(t, l, permits, key), take(t, l, permits, key)
	granted := make(chan *lockertest.Holder)
	go func() { granted <- take(t, other, waiting(permits), key) }()
	awaitWaiters(t, admin, key, 1)

	finish := cluster.BeginMove(key)
	require.NoError(t, b.Release())
	heir := <-granted
	finish()
	require.NoError(t, a.Release())
	if info, err := redislocker.Inspect(t.Context(), admin, key); assert.NoError(t, err) && assert.Len(t, info.Holders, 1) {
		assert.Greater(t, info.Holders[0].TTL, permits.Lease/2)
	}
	assert.NoError(t, heir.Release())
}

func TestAnHeirWaitsForTheReplicas(t *testing.T) {
	t.Parallel()
	primary := testserver.Redis(t)
	replicaBehind(t, primary)
	link := relay.New(t, primary.Addr())
	first := take(t, open(t, primary.URL()), waiting(write), "lock:a")
	granted := awaitHeir(t, primary, link, leased(fair, 3*time.Second), "lock:a")
	require.NoError(t, first.Release())
	<-link.Held()
	select {
	case h := <-granted:
		h.Abandon()
		t.Fatal("it entered on a grant that no replica was asked for")
	case <-time.After(100 * time.Millisecond):
	}
	link.Release()
	assert.NoError(t, (<-granted).Release())
}
