package pglocker_test

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/pglocker"
)

func TestSchema(t *testing.T) {
	t.Parallel()
	onOneServer(t, map[string]func(*testing.T, *database){
		"ReplicasStartAtOnce":  replicasStartAtOnce,
		"RoleWithoutCreate":    roleWithoutCreate,
		"SchemasAreApart":      schemasAreApart,
		"StoredFormat":         storedFormat,
		"MethodStaysText":      methodStaysText,
		"ExpiredRowsGo":        expiredRowsGo,
		"FencesSurviveADrop":   fencesSurviveADrop,
		"FencesFollowTheClock": fencesFollowTheClock,
	})
}

func replicasStartAtOnce(t *testing.T, db *database) {
	db.exec("ALTER DATABASE " + db.name + " SET default_transaction_isolation = 'repeatable read'")
	var replicas errgroup.Group
	start := make(chan struct{})
	for range 16 {
		l := open(t, db.url(), pglocker.WithSchema("fresh"))
		replicas.Go(func() error {
			<-start
			return l.Ping(t.Context())
		})
	}
	close(start)
	require.NoError(t, replicas.Wait())
	assert.NotContains(t, db.server.Log(), "duplicate key")
	assert.True(t, db.is("NOT EXISTS (TABLE fresh.taglock_locks) AND NOT EXISTS (TABLE fresh.taglock_waiters)"), "Ping leaves rows")
}

func roleWithoutCreate(t *testing.T, db *database) {
	db.exec("CREATE ROLE app LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
	l := open(t, db.url()+"&user=app")
	err := visit(t.Context(), l, wait, "k")
	require.ErrorIs(t, err, lockers.ErrUnavailable)
	require.ErrorContains(t, err, "pglocker.Migration")

	sql, err := pglocker.Migration()
	require.NoError(t, err)
	db.exec(sql)
	db.exec(sql)
	db.exec("GRANT SELECT, INSERT, UPDATE, DELETE ON taglock_locks, taglock_waiters TO app")
	require.ErrorContains(t, l.Ping(t.Context()), "taglock_fences")
	db.exec("GRANT USAGE, UPDATE ON SEQUENCE taglock_fences TO app")
	require.NoError(t, l.Ping(t.Context()))
	require.NoError(t, visit(t.Context(), l, try, "k"))
}

func schemasAreApart(t *testing.T, db *database) {
	h := take(t, open(t, db.url(), pglocker.WithSchema("my-locks")), try, "k")
	assert.ErrorIs(t, visit(t.Context(), open(t, db.url(), pglocker.WithSchema(" My-Locks ")), try, "k"), lockers.ErrBusy)
	assert.NoError(t, visit(t.Context(), open(t, db.url()), try, "k"))
	assert.NoError(t, h.Release())
}

// Two releases in one rolling deploy must agree on all of this.
func storedFormat(t *testing.T, db *database) {
	const key, id = "lock:stock:42", "48a99cf7-7a84-feb2-8716-1321446be546"
	l := open(t, db.url())
	h := take(t, l, try, key)
	reader := visitLater(t.Context(), open(t, db.url()), &lockers.Spec{Read: true, Lease: time.Minute, Wait: patience}, key)
	db.await("EXISTS (TABLE taglock_waiters)")

	assert.Equal(t, []string{id + " lock:stock:42 1 shop.Inventory.Deduct 00:01:00 t t"}, column(t, db.admin,
		`SELECT concat_ws(' ', id, encode(key, 'escape'), permits, method, date_trunc('minute', expiries[1] - granted),
			holders::text ~ '^{[a-z0-9]{17,}}$', queued_until > granted) FROM taglock_locks`))
	assert.Equal(t, []string{id + " 0 1"}, column(t, db.admin, "SELECT concat_ws(' ', id, permits, turn) FROM taglock_waiters"))
	require.NoError(t, h.Release())
	require.NoError(t, <-reader)
	assert.True(t, db.is("NOT EXISTS (TABLE taglock_locks) AND NOT EXISTS (TABLE taglock_waiters)"))

	h = take(t, l, &lockers.Spec{Permits: 3, Lease: time.Minute}, key)
	assert.True(t, db.is("SELECT permits = 3 FROM taglock_locks"))
	require.NoError(t, h.Release())

	assert.Equal(t, []string{
		"taglock_locks p: id uuid, granted timestamptz, queued_until timestamptz, permits int4, key bytea, method text, holders _text, expiries _timestamptz",
		"taglock_waiters p: id uuid, turn int8, expires timestamptz, permits int4, token text",
	}, column(t, db.admin, `SELECT format('%s %s: %s', relname, relpersistence, string_agg(attname || ' ' || typname, ', ' ORDER BY attnum))
		FROM pg_class c JOIN pg_attribute ON attrelid = c.oid JOIN pg_type t ON t.oid = atttypid
		WHERE relname LIKE 'taglock%' AND relkind = 'r' AND attnum > 0 GROUP BY relname, relpersistence ORDER BY 1`))
	assert.Equal(t, []string{
		`taglock_apply_v1(text,boolean,uuid[],"char"[],text[],text[],text[],integer[],bigint[],bigint[])`,
		"taglock_fits_v1(integer,integer,integer)",
	}, column(t, db.admin, "SELECT oid::regprocedure::text FROM pg_proc WHERE proname LIKE 'taglock%' ORDER BY 1"))
}

func methodStaysText(t *testing.T, db *database) {
	key := strings.Repeat("\x00\xff'\\\"{,}", 512)
	h := take(t, open(t, db.url()), &lockers.Spec{Method: "a'b\"c\\d{e,f}\x00é", Lease: time.Minute}, key)
	assert.Equal(t, []string{fmt.Sprintf("a?b?c?d{e,f}?? %x", sha256.Sum256([]byte(key)))},
		column(t, db.admin, "SELECT method || ' ' || encode(sha256(key), 'hex') FROM taglock_locks"))
	require.NoError(t, h.Release())
}

func expiredRowsGo(t *testing.T, db *database) {
	l := open(t, db.url(), pglocker.SweepEvery(50*time.Millisecond))
	h := take(t, l, try, "live")
	waiter := visitLater(t.Context(), open(t, db.url()), wait, "live")
	require.NoError(t, visit(t.Context(), l, &lockers.Spec{Lease: time.Minute, Hold: 200 * time.Millisecond}, "job"))
	// What dead processes leave, in more rows than one round deletes.
	db.exec(`INSERT INTO taglock_locks SELECT md5(n::text)::uuid, now(), now(), 1, '', '', '{dead}', ARRAY[now()] FROM generate_series(1, 2500) n;
		INSERT INTO taglock_waiters (id, expires, permits, token) SELECT id, now(), 1, 'dead' FROM taglock_locks`)

	db.await(`(SELECT array_agg(key) = '{live}' FROM taglock_locks)
		AND (SELECT count(*) = 1 AND min(token) <> 'dead' FROM taglock_waiters)`)
	require.NoError(t, h.Release())
	require.NoError(t, <-waiter)
}

func fencesSurviveADrop(t *testing.T, db *database) {
	l := open(t, db.url(), pglocker.WithSchema("doomed"))
	before := fenceOnce(t, l)
	db.exec("DROP SCHEMA doomed CASCADE")
	assert.Greater(t, fenceOnce(t, l), before)
}

func fencesFollowTheClock(t *testing.T, db *database) {
	l := open(t, db.url())
	require.NoError(t, l.Ping(t.Context()))
	before := time.Now().UnixMicro()
	fence := fenceOnce(t, l)
	assert.GreaterOrEqual(t, fence, before)
	assert.LessOrEqual(t, fence, time.Now().UnixMicro())
	assert.True(t, db.is(fmt.Sprint("SELECT last_value = ", fence, " FROM taglock_fences")), "a clock that steps back could repeat it")

	// With the sequence ahead of the clock, batches that race must not set it back.
	const ahead, racers, each = 1 << 60, 4, 25
	db.exec(fmt.Sprintf("SELECT setval('taglock_fences', %d)", int64(ahead)))
	var group errgroup.Group
	for i := range racers {
		h := take(t, open(t, db.url()), try, fmt.Sprint(i))
		group.Go(func() (err error) {
			for n := 0; n < each && err == nil; n++ {
				_, err = h.Fence(t.Context())
			}
			return errors.Join(err, h.Release())
		})
	}
	require.NoError(t, group.Wait())
	assert.Equal(t, int64(ahead+racers*each+1), fenceOnce(t, l))
}

func fenceOnce(t *testing.T, l lockers.Locker) int64 {
	h := take(t, l, wait, "k")
	defer func() { assert.NoError(t, h.Release()) }()
	fence, err := h.Fence(t.Context())
	require.NoError(t, err)
	return fence
}

func TestBadArguments(t *testing.T) {
	t.Parallel()
	_, err := pglocker.New(nil)
	require.ErrorContains(t, err, "pool is nil")
	for _, name := range []string{"", "a.b", `a"b`, "a'b", "$$", "a%s", "pg_temp", strings.Repeat("a", 64)} {
		_, err := pglocker.Migration(pglocker.WithSchema(name))
		assert.ErrorContains(t, err, "cannot use schema", name)
	}
}
