// Transfer moves money between two accounts in PostgreSQL, which also keeps the
// locks. It shows a lock on two keys, a transaction inside the lock (tx.go), a
// fenced write, and generated code.
//
//	go run ./examples/transfer postgres://localhost/scratch
//
// It creates tables named example_* and taglock_* in that database.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/lockers/pglocker"
	"github.com/taglock/taglock/proxy"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: transfer postgres://HOST/DATABASE")
	}
	if err := run(context.Background(), os.Stdout, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer, url string) (err error) {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, schema); err != nil {
		return err
	}

	locker, err := pglocker.New(pool)
	if err != nil {
		return err
	}
	b, err := proxy.NewBuilder(locker, withTransactions(pool))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close(ctx)) }()

	bank, err := proxy.New[Bank](b, &ledger{pool: pool})
	if err != nil {
		return err
	}
	if err := b.Check(ctx); err != nil {
		return err
	}
	return demonstrate(ctx, out, bank)
}

func demonstrate(ctx context.Context, out io.Writer, bank *Bank) error {
	fmt.Fprintln(out, "At once, 10 transfers of 3 to savings and 10 of 2 back:")
	var group errgroup.Group
	for range 10 {
		group.Go(func() error { return bank.Transfer(ctx, "checking", "savings", 3) })
		group.Go(func() error { return bank.Transfer(ctx, "savings", "checking", 2) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for _, account := range []string{"checking", "savings"} {
		balance, err := bank.Balance(ctx, account)
		if err != nil {
			return err
		}
		statement := fmt.Sprintf("%s has %d", account, balance)
		if err := bank.Publish(ctx, account, statement); err != nil {
			return err
		}
		fmt.Fprintln(out, " ", statement)
	}
	return nil
}
