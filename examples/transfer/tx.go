package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/taglock/taglock/proxy"
)

// levels are the values of the tx tag, weakest first.
var levels = []pgx.TxIsoLevel{pgx.ReadCommitted, pgx.RepeatableRead, pgx.Serializable}

const serializationFailure = "40001"

type txKey struct{}

type transaction struct {
	pgx.Tx
	level int
}

// txOf returns the transaction of a body whose field has a tx tag.
func txOf(ctx context.Context) pgx.Tx { return ctx.Value(txKey{}).(transaction) }

// withTransactions gives meaning to tags such as tx:"serializable". Middleware
// runs inside the lock, so the order is lock, begin, commit, unlock.
//
// A nested call gets a savepoint in its caller's transaction. The outermost tag
// must name the keys of nested calls too: a lock that only a nested call holds
// is released before the commit.
func withTransactions(pool *pgxpool.Pool) proxy.Option {
	return proxy.WithMiddleware("tx", func(value string) (proxy.Middleware, error) {
		level := slices.Index(levels, pgx.TxIsoLevel(strings.ToLower(value)))
		if level < 0 {
			return nil, fmt.Errorf("unknown isolation level %q: use one of %q", value, levels)
		}
		return func(ctx context.Context, next func(context.Context) error) error {
			if outer, nested := ctx.Value(txKey{}).(transaction); nested {
				if level > outer.level {
					return fmt.Errorf("a %s call cannot join a %s transaction: raise the caller's tx tag", levels[level], levels[outer.level])
				}
				savepoint, err := outer.Begin(ctx)
				if err != nil {
					return err
				}
				return transaction{savepoint, outer.level}.run(ctx, next)
			}
			for {
				tx, err := pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: levels[level]})
				if err != nil {
					return err
				}
				// PostgreSQL may refuse even transactions on different rows, and expects a retry.
				err = transaction{tx, level}.run(ctx, next)
				if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != serializationFailure {
					return err
				}
			}
		}, nil
	})
}

// run commits if body succeeds, and rolls back on an error, a panic or a lost lock.
func (tx transaction) run(ctx context.Context, body func(context.Context) error) error {
	// A commit that was abandoned halfway could land after the unlock.
	toTheEnd := context.WithoutCancel(ctx)
	defer func() { _ = tx.Rollback(toTheEnd) }()

	if err := body(context.WithValue(ctx, txKey{}, tx)); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return tx.Commit(toTheEnd)
}
