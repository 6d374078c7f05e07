package zklocker

import (
	"context"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
)

const (
	patience = 30 * time.Second
	// shortTimeout is the session timeout of tests that wait for one to pass.
	shortTimeout = 3 * time.Second
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}

// start returns a Locker that is closed when the test ends.
func start(t testing.TB, servers []string, options ...Option) *Locker {
	t.Helper()
	l, err := New(servers, options...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close(within(t, patience))) })
	return l
}

// open is start for a Locker that has connected.
func open(t testing.TB, addr string, options ...Option) *Locker {
	t.Helper()
	l := start(t, []string{addr}, options...)
	require.NoError(t, l.Ping(within(t, patience)))
	return l
}

// inspect returns a plain client, to look at what is stored.
func inspect(t testing.TB, addr string) *zk.Conn {
	t.Helper()
	conn, _, err := zk.Connect([]string{addr}, time.Minute, zk.WithLogger(quietLogger{}))
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func children(t testing.TB, conn *zk.Conn, path string) []string {
	names, _, err := conn.Children(path)
	assert.NoError(t, except(err, zk.ErrNoNode))
	return names
}

func awaitChildren(t testing.TB, conn *zk.Conn, path string, n int) {
	t.Helper()
	require.Eventually(t, func() bool { return len(children(t, conn, path)) == n }, patience, 10*time.Millisecond)
}

func waiting(wait time.Duration) *lockers.Spec {
	return &lockers.Spec{Method: "shop.Inventory.Deduct", Wait: wait, Lease: 30 * time.Second}
}

func take(t testing.TB, l *Locker, spec *lockers.Spec, keys ...string) *lockertest.Holder {
	t.Helper()
	holder, err := lockertest.Acquire(context.Background(), l, spec, keys...)
	require.NoError(t, err)
	return holder
}

// ask starts a request, and returns a function that waits for the grant.
func ask(t testing.TB, l *Locker, spec *lockers.Spec, key string) func() *lockertest.Holder {
	var holder *lockertest.Holder
	result := make(chan error, 1)
	go func() {
		var err error
		holder, err = lockertest.Acquire(context.Background(), l, spec, key)
		result <- err
	}()
	return func() *lockertest.Holder {
		t.Helper()
		require.NoError(t, <-result)
		return holder
	}
}

func awaitLoss(t testing.TB, holder *lockertest.Holder) {
	t.Helper()
	select {
	case <-holder.Interrupted():
	case <-time.After(patience):
	}
	require.ErrorIs(t, holder.Cause(), lockers.ErrLost)
}
