package redislocker_test

import (
	"fmt"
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

// awaitHeir starts a fair waiter behind link, and returns once the server has it.
// A try that follows is held up, with all else that the waiter sends.
func awaitHeir(t *testing.T, server *testserver.RedisServer, link *relay.Relay, key string) <-chan *lockertest.Holder {
	admin, l := server.Client(), open(t, "redis://"+link.Addr())
	awaitSubscribers(t, admin, 2)
	granted := make(chan *lockertest.Holder, 1)
	go func() {
		h, err := lockertest.Acquire(t.Context(), l, waiting(fair), key)
		assert.NoError(t, err)
		granted <- h
	}()
	testserver.Await(t, func() error {
		if info, err := redislocker.Inspect(t.Context(), admin, key); err != nil || info.Waiters == 0 {
			return fmt.Errorf("no waiter: %w", err)
		}
		return nil
	})
	link.Hold(relay.Requests)
	return granted
}

func TestAReleaseGrantsToAFairWaiterForTheRestOfItsPlace(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, link, l := server.Client(), relay.New(t, server.Addr()), open(t, server.URL())
	first := take(t, l, write, "lock:a")
	granted := awaitHeir(t, server, link, "lock:a")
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
	for _, spec := range []*lockers.Spec{fair, permits} {
		if spec.Shared() {
			defer take(t, a, spec, "lock:a").Abandon()
		}
		// A poll that crosses the release spoils a round, so the best counts.
		assert.Eventually(t, func() bool {
			h := take(t, a, spec, "lock:a")
			done := queue(t, b, admin, spec, "lock:a", 1)
			do(t, admin, "config", "resetstat")
			assert.NoError(t, h.Release())
			assert.NoError(t, <-done)
			return admin.InfoMap(t.Context(), "commandstats").Item("Commandstats", "cmdstat_evalsha")[:len("calls=2,")] == "calls=2,"
		}, patience, time.Millisecond, "two releases, and no try between them")
	}
}

func TestAnHeirWaitsForTheReplicas(t *testing.T) {
	t.Parallel()
	primary := testserver.Redis(t)
	replicaBehind(t, primary)
	link := relay.New(t, primary.Addr())
	first := take(t, open(t, primary.URL()), waiting(write), "lock:a")
	granted := awaitHeir(t, primary, link, "lock:a")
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
