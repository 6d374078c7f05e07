package pglocker_test

import (
	"context"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/fx"

	"github.com/taglock/taglock/fxmodule"
	"github.com/taglock/taglock/lockers/pglocker"
)

func newPool(lc fx.Lifecycle) (*pgxpool.Pool, error) {
	pool, err := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	if err == nil {
		lc.Append(fx.StopHook(pool.Close))
	}
	return pool, err
}

func Example_fx() {
	fx.New(
		fxmodule.Module,
		fxmodule.Backend("", pglocker.New),
		fx.Provide(newPool, newStore, fxmodule.Proxy[Inventory, *store]),
	).Run()
}
