package pglocker_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/taglock/taglock/lockers/pglocker"
	"github.com/taglock/taglock/proxy"
)

type Inventory struct {
	Deduct func(ctx context.Context, productID int64) error `lock:"key=productID;wait=2s"`
}

type store struct{ pool *pgxpool.Pool }

func newStore(pool *pgxpool.Pool) *store { return &store{pool} }

func (s *store) Deduct(ctx context.Context, productID int64) error {
	_, err := s.pool.Exec(ctx, "UPDATE stock SET qty = qty - 1 WHERE id = $1", productID)
	return err
}

func ExampleNew() {
	run := func(ctx context.Context) error {
		pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
		if err != nil {
			return err
		}
		defer pool.Close()

		locker, err := pglocker.New(pool)
		if err != nil {
			return err
		}
		b, err := proxy.NewBuilder(locker)
		if err != nil {
			return err
		}
		defer func() { _ = b.Close(ctx) }()

		inv, err := proxy.New[Inventory](b, newStore(pool))
		if err != nil {
			return err
		}
		if err := b.Check(ctx); err != nil {
			return err
		}
		return inv.Deduct(ctx, 42)
	}
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func ExampleMigration() {
	sql, err := pglocker.Migration(pglocker.WithSchema("locking"))
	if err != nil {
		log.Fatal(err)
	}
	for line := range strings.Lines(sql) {
		if strings.HasPrefix(line, "CREATE TABLE") {
			fmt.Print(line)
		}
	}
	// Output:
	// CREATE TABLE IF NOT EXISTS "locking".taglock_locks (
	// CREATE TABLE IF NOT EXISTS "locking".taglock_waiters (
}
