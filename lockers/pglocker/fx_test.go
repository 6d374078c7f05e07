package pglocker_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/fx/fxtest"

	"github.com/taglock/taglock/fxmodule"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers/pglocker"
)

func TestUnderFx(t *testing.T) {
	t.Parallel()
	db := newDatabase(t, testserver.Postgres(t))
	// The body's update is refused unless the lock is in the table.
	db.exec(`CREATE FUNCTION locked() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN EXISTS (TABLE taglock_locks); END';
		CREATE TABLE stock AS SELECT 42 AS id, 5 AS qty;
		ALTER TABLE stock ADD CHECK (locked()) NOT VALID`)

	var inv *Inventory
	app := fxtest.New(t, fx.NopLogger,
		fxmodule.Module,
		fxmodule.Backend("", pglocker.New),
		fx.Supply(db.admin),
		fx.Provide(newStore, fxmodule.Proxy[Inventory, *store]),
		fx.Populate(&inv),
	).RequireStart()
	require.NoError(t, inv.Deduct(t.Context(), 42))
	app.RequireStop()
	assert.True(t, db.is("SELECT qty = 4 FROM stock"))
}
