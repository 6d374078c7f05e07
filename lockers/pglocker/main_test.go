package pglocker_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/pglocker"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = 20 * time.Second

var (
	try  = &lockers.Spec{Method: "shop.Inventory.Deduct", Lease: time.Minute}
	wait = &lockers.Spec{Method: "shop.Inventory.Deduct", Lease: time.Minute, Wait: patience}
)

// A database is one test's own.
type database struct {
	t      *testing.T
	server *testserver.PostgresServer
	name   string
	admin  *pgxpool.Pool
}

func newDatabase(t *testing.T, server *testserver.PostgresServer) *database {
	db := &database{t: t, server: server, name: server.NewDatabase(t)}
	db.admin = testserver.PostgresPool(t, db.url())
	return db
}

func (db *database) url() string { return db.at(db.server.Addr()) }

func (db *database) at(addr string) string { return testserver.PostgresURL(addr, db.name) }

func (db *database) exec(sql string, args ...any) {
	db.t.Helper()
	_, err := db.admin.Exec(db.t.Context(), sql, args...)
	require.NoError(db.t, err)
}

// column returns the text in the only column of a query's rows.
func column(t *testing.T, pool *pgxpool.Pool, sql string, args ...any) []string {
	t.Helper()
	rows, _ := pool.Query(t.Context(), sql, append([]any{pgx.QueryExecModeSimpleProtocol}, args...)...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	require.NoError(t, err)
	return values
}

func (db *database) is(condition string) bool {
	db.t.Helper()
	return column(db.t, db.admin, "SELECT (("+condition+") IS TRUE)::text")[0] == "true"
}

func (db *database) await(condition string) {
	db.t.Helper()
	testserver.Await(db.t, func() error {
		if !db.is(condition) {
			return fmt.Errorf("not true: %s", condition)
		}
		return nil
	})
}

// open returns a Locker that is closed when the test ends.
func open(t *testing.T, url string, opts ...pglocker.Option) *pglocker.Locker {
	t.Helper()
	return openOn(t, testserver.PostgresPool(t, url), opts...)
}

func openOn(t *testing.T, pool *pgxpool.Pool, opts ...pglocker.Option) *pglocker.Locker {
	t.Helper()
	l, err := pglocker.New(pool, opts...)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		assert.NoError(t, l.Close(ctx))
	})
	return l
}

func take(t *testing.T, l lockers.Locker, spec *lockers.Spec, keys ...string) *lockertest.Holder {
	t.Helper()
	h, err := lockertest.Acquire(t.Context(), l, spec, keys...)
	require.NoError(t, err)
	return h
}

// visit takes keys and gives them back.
func visit(ctx context.Context, l lockers.Locker, spec *lockers.Spec, keys ...string) error {
	h, err := lockertest.Acquire(ctx, l, spec, keys...)
	if err != nil {
		return err
	}
	return h.Release()
}

func visitLater(ctx context.Context, l lockers.Locker, spec *lockers.Spec, keys ...string) <-chan error {
	result := make(chan error, 1)
	go func() { result <- visit(ctx, l, spec, keys...) }()
	return result
}

// onOneServer runs tests side by side, each in a database of its own.
func onOneServer(t *testing.T, tests map[string]func(*testing.T, *database)) {
	server := testserver.Postgres(t)
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newDatabase(t, server))
		})
	}
}
