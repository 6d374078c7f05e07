package pglocker_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/pglocker"
)

func TestFaults(t *testing.T) {
	t.Parallel()
	onOneServer(t, map[string]func(*testing.T, *database){
		"BodiesExhaustThePool":   bodiesExhaustThePool,
		"FrozenClient":           frozenClient,
		"SilentListener":         silentListener,
		"LeaseStartsAfterAWait":  leaseStartsAfterAWait,
		"BatchesDoNotDeadlock":   batchesDoNotDeadlock,
		"WrongPassword":          wrongPassword,
		"CloseWithSilentServer":  closeWithSilentServer,
		"ReleaseNotifiesWaiters": releaseNotifiesWaiters,
	})
}

func bodiesExhaustThePool(t *testing.T, db *database) {
	pool := testserver.PostgresPool(t, db.url()+"&pool_max_conns=4")
	l := openOn(t, pool)
	var bodies errgroup.Group
	for i := range 20 {
		bodies.Go(func() error {
			h, err := lockertest.Acquire(t.Context(), l, &lockers.Spec{Lease: 1500 * time.Millisecond, Wait: patience}, fmt.Sprint(i))
			if err != nil {
				return err
			}
			_, err = pool.Exec(t.Context(), "SELECT pg_sleep(0.5)")
			assert.NoError(t, err)
			return h.Release()
		})
	}
	require.NoError(t, bodies.Wait())
	require.NoError(t, l.Close(t.Context()))
	assert.NoError(t, pool.Ping(t.Context()), "the user's pool stays open")
}

// To the server, a client whose replies go nowhere is one that has frozen.
func frozenClient(t *testing.T, db *database) {
	r := relay.New(t, db.server.Addr())
	l := open(t, db.at(r.Addr()))
	require.NoError(t, l.Ping(t.Context()))
	r.Matching("ABABAB").Hold(relay.Replies)
	frozen := visitLater(t.Context(), l, wait, "\xab\xab\xab")
	db.await("EXISTS (TABLE taglock_locks)")
	db.exec("SELECT FROM taglock_locks FOR UPDATE NOWAIT")
	r.Heal()
	require.NoError(t, <-frozen)
}

func silentListener(t *testing.T, db *database) {
	r := relay.New(t, db.server.Addr())
	h := take(t, open(t, db.url()), try, "k")
	waiter := visitLater(t.Context(), open(t, db.at(r.Addr())+"&application_name=deaf"), wait, "k")
	const listener = "SELECT pid FROM pg_stat_activity WHERE application_name = 'deaf' AND query LIKE 'LISTEN%'"
	db.await("EXISTS (TABLE taglock_waiters) AND EXISTS (" + listener + ")")
	first := column(t, db.admin, listener)[0]
	r.Matching("LISTEN").Swallow(relay.Replies)
	require.NoError(t, h.Release())
	require.NoError(t, <-waiter)

	r.Heal()
	db.await("EXISTS (" + listener + " AND pid <> " + first + ")")
}

func leaseStartsAfterAWait(t *testing.T, db *database) {
	l := open(t, db.url())
	require.NoError(t, l.Ping(t.Context()))
	tx, err := db.admin.Begin(t.Context())
	require.NoError(t, err)
	_, err = tx.Exec(t.Context(), `INSERT INTO taglock_locks
		VALUES (left(encode(sha256('k'), 'hex'), 32)::uuid, now(), NULL, 1, 'k', '', '{}', '{}')`)
	require.NoError(t, err)

	var h *lockertest.Holder
	var asking errgroup.Group
	asking.Go(func() (err error) {
		h, err = lockertest.Acquire(t.Context(), l, wait, "k")
		return err
	})
	db.await(`EXISTS (SELECT FROM pg_stat_activity
		WHERE datname = current_database() AND wait_event = 'transactionid' AND query_start < now() - interval '0.2s')`)
	freed := column(t, db.admin, "SELECT now()::text")[0]
	require.NoError(t, tx.Rollback(t.Context()))
	require.NoError(t, asking.Wait())
	assert.True(t, db.is("SELECT expiries[1] >= timestamptz '"+freed+"' + interval '1 minute' FROM taglock_locks"))
	require.NoError(t, h.Release())
}

// Readers never wait for each other, so every batch mixes grants and releases
// on keys that other processes' batches have too.
func batchesDoNotDeadlock(t *testing.T, db *database) {
	spec := &lockers.Spec{Read: true, Lease: time.Minute, Wait: patience}
	var callers errgroup.Group
	for process := range uint64(4) {
		l := open(t, db.url())
		for caller := range uint64(16) {
			random := rand.New(rand.NewPCG(process, caller))
			callers.Go(func() (err error) {
				for i := 0; i < 20 && err == nil; i++ {
					err = visit(t.Context(), l, spec, fmt.Sprint(random.IntN(24)))
				}
				return err
			})
		}
	}
	require.NoError(t, callers.Wait())
	assert.NotContains(t, db.server.Log(), "deadlock detected")
	db.await("NOT EXISTS (TABLE taglock_locks)")
}

func wrongPassword(t *testing.T, db *database) {
	db.exec("CREATE ROLE guarded SUPERUSER LOGIN PASSWORD 'right'")
	require.NoError(t, open(t, db.url()+"&user=guarded&password=right").Ping(t.Context()))

	l := open(t, db.url()+"&user=guarded&password=hunter2")
	forever := &lockers.Spec{Lease: time.Minute, Wait: lockers.Forever}
	for _, err := range []error{l.Ping(t.Context()), visit(t.Context(), l, forever, "k")} {
		require.ErrorIs(t, err, lockers.ErrUnavailable)
		require.ErrorContains(t, err, "password authentication failed")
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func closeWithSilentServer(t *testing.T, db *database) {
	r := relay.New(t, db.server.Addr())
	l := open(t, db.at(r.Addr()))
	require.NoError(t, l.Ping(t.Context()))
	r.Swallow(relay.Both)
	require.ErrorIs(t, visit(t.Context(), l, &lockers.Spec{Lease: time.Minute, Wait: time.Millisecond}, "k"), lockers.ErrUnavailable)
	start := time.Now()
	require.NoError(t, l.Close(t.Context()))
	assert.Less(t, time.Since(start), 10*time.Second, "Close waited for pgx to give up")
}

func releaseNotifiesWaiters(t *testing.T, db *database) {
	const host = "0123456789abcdef"
	h := take(t, open(t, db.url()), try, "k")
	conn, err := db.admin.Acquire(t.Context())
	require.NoError(t, err)
	defer conn.Release()
	_, err = conn.Exec(t.Context(), "LISTEN taglock_"+host)
	require.NoError(t, err)
	// Another process queues two readers, a writer and a reader.
	for i, mode := range []int{0, 0, 1, 0} {
		db.exec(`SELECT taglock_apply_v1($1, false, ARRAY[(SELECT id FROM taglock_locks)], '{a}', '{6b}',
			ARRAY[$2], '{m}', ARRAY[$3::integer], '{60000}', '{60000}')`, host, fmt.Sprint(host, i), mode)
	}
	require.NoError(t, h.Release())
	db.exec("NOTIFY taglock_" + host + ", 'end'")
	for _, want := range []string{host + "0", host + "1", "end"} {
		note, err := conn.Conn().WaitForNotification(t.Context())
		require.NoError(t, err)
		require.Equal(t, want, note.Payload)
	}
}

func TestLocksAndFencesSurviveACrash(t *testing.T) {
	t.Parallel()
	// Left to these settings, the last ten seconds of commits would be lost.
	server := testserver.Postgres(t, "synchronous_commit=off", "wal_writer_delay=10s")
	l := open(t, server.URL())
	before := fenceOnce(t, l)
	h := take(t, l, try, "held")
	server.Restart()

	rival := open(t, server.URL())
	assert.ErrorIs(t, visit(t.Context(), rival, try, "held"), lockers.ErrBusy)
	fence, err := h.Fence(t.Context())
	assert.NoError(t, err)
	assert.Greater(t, fence, before)
	server.Restart()

	waiter := visitLater(t.Context(), rival, wait, "held")
	assert.NoError(t, h.Release())
	assert.NoError(t, h.Cause())
	assert.NoError(t, <-waiter)
	assert.Greater(t, fenceOnce(t, rival), fence)
}

func TestStandbyIsRefused(t *testing.T) {
	t.Parallel()
	primary := testserver.Postgres(t)
	require.NoError(t, open(t, primary.URL()).Ping(t.Context()))
	standby := primary.Standby(t)
	forever := &lockers.Spec{Lease: time.Minute, Wait: lockers.Forever}
	for _, schema := range []string{"public", "missing"} {
		l := open(t, standby.URL(), pglocker.WithSchema(schema))
		require.ErrorContains(t, l.Ping(t.Context()), "locks need the primary")
		require.ErrorIs(t, visit(t.Context(), l, forever, "k"), lockers.ErrUnavailable)
	}
	both := testserver.PostgresURL(standby.Addr()+","+primary.Addr(), "postgres")
	assert.NoError(t, open(t, both+"&target_session_attrs=read-write").Ping(t.Context()))
}
