package zklocker

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
)

// A site is one test's root on the shared server.
type site struct {
	server *testserver.ZooKeeper
	conn   *zk.Conn
	root   string
}

func (s site) open(t *testing.T, options ...Option) *Locker {
	return open(t, s.server.Addr(), append(options, WithRoot(s.root))...)
}

func (s site) relayed(t *testing.T, options ...Option) (*Locker, *relay.Relay) {
	r := relay.New(t, s.server.Addr())
	return open(t, r.Addr(), append(options, WithRoot(s.root))...), r
}

func TestOneServer(t *testing.T) {
	server := testserver.StartZooKeeper(t, "forceSync=no", "minSessionTimeout=1000")
	conn := inspect(t, server.Addr())

	var running sync.WaitGroup
	for name, test := range map[string]func(*testing.T, site){
		"StoredFormat":        storedFormat,
		"LostCreateReply":     lostCreateReply,
		"ExpiryBeforeRival":   expiryBeforeRival,
		"ExpiredWaiter":       expiredWaiter,
		"CrashLeavesNothing":  crashLeavesNothing,
		"PermitsInAnyOrder":   permitsInAnyOrder,
		"FencesRise":          fencesRise,
		"SequenceRunsOut":     sequenceRunsOut,
		"WaitingIsQuiet":      waitingIsQuiet,
		"RaisedTimeout":       raisedTimeout,
		"SilentServerIsLeft":  silentServerIsLeft,
		"Digest":              digest,
		"CloseWhileSilent":    closeWhileSilent,
		"TooManyPathsAtOnce":  tooManyPathsAtOnce,
		"OneWriteForEachStep": oneWriteForEachStep,
	} {
		running.Go(func() {
			t.Run(name, func(t *testing.T) { test(t, site{server, conn, "/tests/" + name}) })
		})
	}
	running.Wait()
	t.Run("Conformance", func(t *testing.T) { conformance(t, site{server, conn, "/conformance"}) })
	t.Run("RestartedEmpty", func(t *testing.T) { restartedEmpty(t, site{server, conn, "/restarted"}) })
}

func conformance(t *testing.T, s site) {
	openAt := func(t *testing.T, addrs []string) lockers.Locker {
		return start(t, addrs, WithRoot(s.root), WithSessionTimeout(shortTimeout))
	}
	addrs := []string{s.server.Addr()}
	lockertest.Run(t, lockertest.Backend{
		Open:       func(t *testing.T) lockers.Locker { return openAt(t, addrs) },
		Lease:      shortTimeout,
		FixedLease: true,
		Fences:     true,
		Addrs:      addrs,
		OpenAt:     openAt,
		Delete: func(t *testing.T, key string) {
			parent := s.root + "/" + keyName(key)
			for _, name := range children(t, s.conn, parent) {
				require.NoError(t, s.conn.Delete(parent+"/"+name, anyVersion))
			}
		},
		Leftovers: func(t *testing.T, prefix string) []string {
			return slices.DeleteFunc(children(t, s.conn, s.root), func(name string) bool { return !strings.HasPrefix(name, prefix) })
		},
	})
}

func storedFormat(t *testing.T, s site) {
	l, parent := s.open(t), s.root+"/lock:stock:a%2Fb"
	read, permits := waiting(patience), waiting(patience)
	read.Read, permits.Permits = true, 2
	writer := take(t, l, waiting(0), "lock:stock:a/b")
	reader := ask(t, l, read, "lock:stock:a/b")
	awaitChildren(t, s.conn, parent, 2)
	permit := ask(t, l, permits, "lock:stock:a/b")
	awaitChildren(t, s.conn, parent, 3)

	names := slices.Sorted(slices.Values(children(t, s.conn, parent)))
	assert.Regexp(t, `^p-[a-z0-9]+-0000000002 r-[a-z0-9]+-0000000001 w-[a-z0-9]+-0000000000$`, strings.Join(names, " "))
	for _, name := range names {
		data, stat, err := s.conn.Get(parent + "/" + name)
		require.NoError(t, err)
		assert.Equal(t, "shop.Inventory.Deduct", string(data))
		assert.NotZero(t, stat.EphemeralOwner)
	}
	require.NoError(t, writer.Release())
	require.NoError(t, reader().Release())
	require.NoError(t, permit().Release())
	assert.Empty(t, children(t, s.conn, s.root), "the last to leave deletes the key's node")
}

func lostCreateReply(t *testing.T, s site) {
	l, network := s.relayed(t, WithSessionTimeout(time.Minute))
	network.DropNextReply()
	holder := take(t, l, waiting(patience), "first")
	require.Len(t, children(t, s.conn, s.root+"/first"), 1)
	require.NoError(t, holder.Release())

	// Behind a holder the name has a number that only the lost reply told.
	rival := take(t, s.open(t), waiting(0), "queued")
	_, err := lockertest.Acquire(t.Context(), l, waiting(0), "queued")
	require.ErrorIs(t, err, lockers.ErrBusy)
	network.DropNextReply()
	_, err = lockertest.Acquire(t.Context(), l, waiting(0), "queued")
	require.ErrorIs(t, err, lockers.ErrUnavailable)
	awaitChildren(t, s.conn, s.root+"/queued", 1)

	network.DropNextReply()
	granted := ask(t, l, waiting(patience), "queued")
	awaitChildren(t, s.conn, s.root+"/queued", 2)
	queue := children(t, s.conn, s.root+"/queued")
	require.NoError(t, rival.Release())
	holder = granted()
	assert.Subset(t, queue, children(t, s.conn, s.root+"/queued"), "the entry is adopted, and keeps its place")
	require.NoError(t, holder.Release())
	assert.Empty(t, children(t, s.conn, s.root))
}

func expiryBeforeRival(t *testing.T, s site) {
	l, network := s.relayed(t, WithSessionTimeout(shortTimeout))
	holder := take(t, l, waiting(patience), "k")
	network.Swallow(relay.Both)
	rival := take(t, s.open(t), waiting(patience), "k")
	assert.ErrorIs(t, holder.Cause(), lockers.ErrLost)

	network.Heal()
	assert.ErrorIs(t, holder.Release(), lockers.ErrLost)
	require.NoError(t, rival.Release())
	require.NoError(t, take(t, l, waiting(patience), "k").Release(), "a new session takes over")
}

func silentServerIsLeft(t *testing.T, s site) {
	const timeout = 12 * time.Second
	used, spare := relay.New(t, s.server.Addr()), relay.New(t, s.server.Addr())
	l := start(t, []string{used.Addr(), spare.Addr()}, WithRoot(s.root), WithSessionTimeout(timeout))
	holder := take(t, l, waiting(patience), "k")
	if used.Open() == 0 {
		used, spare = spare, used
	}
	used.Swallow(relay.Both)
	require.Eventually(t, func() bool { return spare.Open() > 0 }, timeout*3/5, 10*time.Millisecond)
	assert.NoError(t, holder.Release())
}

func expiredWaiter(t *testing.T, s site) {
	l, network := s.relayed(t, WithSessionTimeout(shortTimeout))
	holder := take(t, s.open(t), waiting(0), "k")
	granted := ask(t, l, waiting(patience), "k")
	awaitChildren(t, s.conn, s.root+"/k", 2)
	network.Swallow(relay.Both)
	awaitChildren(t, s.conn, s.root+"/k", 1)
	network.Heal()
	awaitChildren(t, s.conn, s.root+"/k", 2)
	require.NoError(t, holder.Release())
	require.NoError(t, granted().Release())
}

func crashLeavesNothing(t *testing.T, s site) {
	l, network := s.relayed(t, WithSessionTimeout(shortTimeout))
	holder := take(t, l, waiting(patience), "a", "b")
	require.Len(t, children(t, s.conn, s.root), 2)
	network.Swallow(relay.Both)
	awaitChildren(t, s.conn, s.root, 0)
	network.Heal()
	assert.ErrorIs(t, holder.Release(), lockers.ErrLost)
}

func permitsInAnyOrder(t *testing.T, s site) {
	l, other, spec := s.open(t), s.open(t), waiting(patience)
	spec.Permits = 3
	oldest, middle, newest := take(t, l, spec, "k"), take(t, l, spec, "k"), take(t, l, spec, "k")
	first := ask(t, other, spec, "k")
	awaitChildren(t, s.conn, s.root+"/k", 4)
	second := ask(t, other, spec, "k")
	awaitChildren(t, s.conn, s.root+"/k", 5)

	// Neither waiter's predecessor leaves.
	require.NoError(t, oldest.Release())
	fourth := first()
	require.NoError(t, middle.Release())
	for _, holder := range []*lockertest.Holder{second(), fourth, newest} {
		require.NoError(t, holder.Release())
	}
}

func fencesRise(t *testing.T, s site) {
	l := s.open(t)
	var last int64
	for range 3 { // each time under a new node for the key
		holder := take(t, l, waiting(0), "k")
		for range 2 {
			fence, err := holder.Fence(t.Context())
			require.NoError(t, err)
			assert.Greater(t, fence, last)
			last = fence
		}
		require.NoError(t, holder.Release())
	}
}

func sequenceRunsOut(t *testing.T, s site) {
	l, read := s.open(t, func(c *config) { c.lastSequence = 1 }), waiting(0)
	read.Read = true
	first, second := take(t, l, read, "k"), take(t, l, read, "k")
	_, err := lockertest.Acquire(t.Context(), l, read, "k")
	require.ErrorIs(t, err, lockers.ErrBusy, "the queue is closed")
	granted := ask(t, l, waiting(patience), "k")
	require.NoError(t, first.Release())
	require.NoError(t, second.Release())
	holder := granted()
	assert.Regexp(t, firstSequence+"$", children(t, s.conn, s.root+"/k")[0])
	require.NoError(t, holder.Release())
}

func waitingIsQuiet(t *testing.T, s site) {
	holder := take(t, s.open(t), waiting(0), "k")
	l, network := s.relayed(t)
	busy := func(wait time.Duration) (roundTrips int) {
		before := network.RoundTrips()
		_, err := lockertest.Acquire(t.Context(), l, waiting(wait), "k")
		require.ErrorIs(t, err, lockers.ErrBusy)
		awaitChildren(t, s.conn, s.root+"/k", 1)
		return network.RoundTrips() - before
	}
	assert.LessOrEqual(t, busy(2*time.Second), 8, "the engine's twenty polls stay in the process")

	watches, err := s.server.Ask("wchp")
	require.NoError(t, err)
	assert.Equal(t, 1, strings.Count(watches, s.root))
	require.NoError(t, holder.Release())
	watches, err = s.server.Ask("wchp")
	require.NoError(t, err)
	assert.NotContains(t, watches, s.root)
}

func oneWriteForEachStep(t *testing.T, s site) {
	l, network := s.relayed(t, WithSessionTimeout(time.Minute))
	before := network.RoundTrips()
	for i := range 10 {
		require.NoError(t, take(t, l, waiting(patience), fmt.Sprint(i), fmt.Sprint(i, "b")).Release())
	}
	assert.InDelta(t, 20, network.RoundTrips()-before, 2)
}

func raisedTimeout(t *testing.T, s site) {
	l, spec := s.open(t, WithSessionTimeout(500*time.Millisecond)), waiting(patience)
	spec.Lease, spec.LeaseSet = 700*time.Millisecond, true
	_, err := lockertest.Acquire(t.Context(), l, spec, "k")
	require.ErrorIs(t, err, lockers.ErrUnavailable)
	assert.ErrorContains(t, err, "raised the session timeout to 1s")
	assert.ErrorContains(t, l.Ping(within(t, patience)), "lease=700ms")
}

func digest(t *testing.T, s site) {
	// The ancestors are shared with other tests, so they must not get this ACL.
	_, err := s.conn.Create("/tests", nil, zk.FlagPersistent, zk.WorldACL(zk.PermAll))
	require.NoError(t, except(err, zk.ErrNodeExists))
	l, network := s.relayed(t, WithDigest("shop", "opensesame"))
	network.Cut()
	require.NoError(t, take(t, l, waiting(patience), "k").Release(), "the login outlasts a connection")
	_, _, err = s.conn.Children(s.root)
	assert.ErrorIs(t, err, zk.ErrNoAuth)

	stranger := start(t, []string{s.server.Addr()}, WithRoot(s.root), WithDigest("shop", "mistyped"))
	require.ErrorContains(t, stranger.Ping(within(t, patience)), "check WithDigest")
	_, err = lockertest.Acquire(t.Context(), stranger, waiting(lockers.Forever), "k")
	require.ErrorIs(t, err, lockers.ErrUnavailable)
	assert.NotContains(t, err.Error(), "mistyped")
}

func closeWhileSilent(t *testing.T, s site) {
	l, network := s.relayed(t, WithSessionTimeout(time.Minute))
	network.Swallow(relay.Both)
	_, err := lockertest.Acquire(t.Context(), l, waiting(50*time.Millisecond), "k")
	require.ErrorIs(t, err, lockers.ErrUnavailable)
	require.NoError(t, l.Close(within(t, patience)))
	assert.Eventually(t, func() bool { return network.Open() == 0 }, patience, 10*time.Millisecond)
}

func tooManyPathsAtOnce(t *testing.T, s site) {
	s.root += "/" + strings.Repeat("r", 450)
	l, keys := s.open(t), make([]string, 2000)
	for i := range keys {
		keys[i] = fmt.Sprint(i)
	}
	_, err := lockertest.Acquire(t.Context(), l, waiting(lockers.Forever), keys...)
	require.ErrorContains(t, err, "take fewer locks at once")
	awaitChildren(t, s.conn, s.root, 0)
}

func restartedEmpty(t *testing.T, s site) {
	l := s.open(t, WithSessionTimeout(shortTimeout))
	holder := take(t, l, waiting(patience), "k")
	s.server.Kill()
	require.NoError(t, os.RemoveAll(filepath.Join(s.server.Dir, "version-2")))
	s.server.Restart()
	awaitLoss(t, holder)
	assert.ErrorIs(t, holder.Release(), lockers.ErrLost)
	testserver.Await(t, func() error { return l.Ping(within(t, patience)) })
}
