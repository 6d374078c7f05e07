package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/taglock/taglock/proxy"
)

//go:generate go tool taglock gen

// Bank is what callers use. The generated file records the parameters' names, so
// the tags need no args=.
type Bank struct {
	// Transfer locks both accounts, always in the same order, so that opposite
	// transfers cannot deadlock.
	Transfer func(ctx context.Context, from, to string, amount int64) error `lock:"name=account;key=from,to" tx:"serializable"`
	// Add would lose updates at this isolation level, but for the lock.
	Add     func(ctx context.Context, account string, amount int64) error `lock:"name=account;key=account" tx:"read committed"`
	Balance func(ctx context.Context, account string) (int64, error)      `tx:"read committed"`
	// Publish replaces the account's statement. It is fenced.
	Publish func(ctx context.Context, account, text string) error `lock:"name=statement;key=account;lease=2s"`
}

const schema = `
CREATE TABLE IF NOT EXISTS example_accounts (name text PRIMARY KEY, balance bigint NOT NULL);
CREATE TABLE IF NOT EXISTS example_statements (account text PRIMARY KEY, text text NOT NULL, fence bigint NOT NULL);
INSERT INTO example_accounts VALUES ('checking', 1000), ('savings', 1000) ON CONFLICT DO NOTHING`

var (
	errAmount = errors.New("the amount must be positive")
	errFunds  = errors.New("insufficient funds")
	errStale  = errors.New("refused: a later holder of the lock has written")
)

// ledger implements Bank, with no code for locks or transactions.
type ledger struct {
	// Self is the proxy: a direct call of a sibling method would ignore its tags.
	Self *Bank `lock:"self"`
	pool *pgxpool.Pool
}

// Transfer's nested calls re-enter its locks and join its transaction.
func (l *ledger) Transfer(ctx context.Context, from, to string, amount int64) error {
	if amount <= 0 {
		return errAmount
	}
	if err := l.Self.Add(ctx, from, -amount); err != nil {
		return err
	}
	return l.Self.Add(ctx, to, amount)
}

func (l *ledger) Add(ctx context.Context, account string, amount int64) error {
	balance, err := l.Self.Balance(ctx, account)
	if err != nil {
		return err
	}
	if balance+amount < 0 {
		return errFunds
	}
	_, err = txOf(ctx).Exec(ctx, `UPDATE example_accounts SET balance = $2 WHERE name = $1`, account, balance+amount)
	return err
}

func (l *ledger) Balance(ctx context.Context, account string) (balance int64, err error) {
	if err := txOf(ctx).QueryRow(ctx, `SELECT balance FROM example_accounts WHERE name = $1`, account).Scan(&balance); err != nil {
		return 0, fmt.Errorf("account %q: %w", account, err)
	}
	return balance, nil
}

// Publish is safe even if this process freezes past its lease just before the
// write: by then the row has a later holder's fence, and the database keeps it.
func (l *ledger) Publish(ctx context.Context, account, text string) error {
	fence, err := proxy.Fence(ctx)
	if err != nil {
		return err
	}
	result, err := l.pool.Exec(ctx, `
		INSERT INTO example_statements AS old VALUES ($1, $2, $3)
		ON CONFLICT (account) DO UPDATE SET text = $2, fence = $3 WHERE old.fence <= $3`, account, text, fence)
	if err == nil && result.RowsAffected() == 0 {
		return errStale
	}
	return err
}
