package pglocker_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	// No default of the user's may matter.
	db := newDatabase(t, testserver.Postgres(t,
		"default_transaction_isolation=serializable", "standard_conforming_strings=off", "search_path=elsewhere"))
	conform(t, db, db.server.Addr())
}

func TestConformanceBehindPgBouncer(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, testserver.Postgres(t))
	bouncer := db.server.PgBouncer(t)
	conform(t, db, bouncer.Addr())

	// Open transactions reach each of the pooler's server connections.
	pool := testserver.PostgresPool(t, db.at(bouncer.Addr())+"&pool_max_conns=4&default_query_exec_mode=exec")
	for range 4 {
		tx, err := pool.Begin(t.Context())
		require.NoError(t, err)
		defer func() { assert.NoError(t, tx.Rollback(t.Context())) }()
		var left int
		require.NoError(t, tx.QueryRow(t.Context(), `SELECT (SELECT count(*) FROM pg_listening_channels())
			+ (SELECT count(*) FROM pg_prepared_statements)
			+ (SELECT count(*) FROM pg_settings WHERE source = 'session' AND setting <> reset_val AND name <> 'application_name')`).Scan(&left))
		assert.Zero(t, left, "session state is left for the pooler's other clients")
	}
}

func conform(t *testing.T, db *database, addr string) {
	admin := testserver.PostgresPool(t, db.url()+"&default_transaction_isolation=read%20committed&standard_conforming_strings=on")
	lockertest.Run(t, lockertest.Backend{
		Open:   func(t *testing.T) lockers.Locker { return open(t, db.at(addr)) },
		Addrs:  []string{addr},
		OpenAt: func(t *testing.T, addrs []string) lockers.Locker { return open(t, db.at(addrs[0])) },
		Fences: true,
		Delete: func(t *testing.T, key string) {
			_, err := admin.Exec(t.Context(), "DELETE FROM public.taglock_locks WHERE key = $1", []byte(key))
			require.NoError(t, err)
		},
		// Expired rows block nobody, and wait for the sweeper.
		Leftovers: func(t *testing.T, prefix string) []string {
			return column(t, admin, `SELECT encode(key, 'escape') FROM public.taglock_locks l
				WHERE position($1::bytea IN key) = 1 AND (now() < ANY (expiries) OR (holders = '{}' AND queued_until IS NULL)
					OR EXISTS (SELECT FROM public.taglock_waiters w WHERE w.id = l.id AND w.expires > now()))`, []byte(prefix))
		},
	})
	assert.NotContains(t, db.server.Log(), "deadlock detected")
	assert.NotContains(t, db.server.Log(), "could not serialize")
}
