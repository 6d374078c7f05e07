// Package pglocker keeps locks in PostgreSQL 12 or later, as leases in a table.
//
// It supports every mode, and fences. A held lock pins no connection, survives a
// restart of the server that is shorter than its lease, and works behind a
// pooler in transaction mode. The tables are created on first use; see
// [Migration] to create them yourself.
package pglocker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
)

const (
	// maxBatch keeps a reply within the server's 8 KiB send buffer, so that the
	// commit never waits for a client that has stopped reading.
	maxBatch = 256
	senders  = 4
)

// Locker is a [lockers.Locker] and a [lockers.Pinger] for one PostgreSQL database.
type Locker struct {
	engine *engine.Locker
}

// An Option configures [New] or [Migration].
type Option func(*options)

type options struct {
	schema     string
	sweepEvery time.Duration
}

// WithSchema keeps the locks in the named schema rather than in "public". The
// name is folded to lower case, as in SQL. Programs share locks only if they use
// the same schema; search_path plays no part.
func WithSchema(name string) Option { return func(o *options) { o.schema = name } }

func resolve(opts []Option) (options, schema, error) {
	o := options{schema: "public", sweepEvery: time.Minute}
	for _, opt := range opts {
		opt(&o)
	}
	s, err := parseSchema(o.schema)
	return o, s, err
}

// New returns a Locker for the database of pool. It does not wait for the
// server: call [Locker.Ping] to check it at start-up.
//
// The Locker copies pool's configuration and opens up to 10 connections of its
// own, so work that exhausts pool cannot delay a renewal. It never uses or closes
// pool itself.
func New(pool *pgxpool.Pool, opts ...Option) (*Locker, error) {
	if pool == nil {
		return nil, errors.New("pglocker: the pool is nil: pass the result of pgxpool.New")
	}
	o, s, err := resolve(opts)
	if err != nil {
		return nil, err
	}
	conns, err := newConns(pool.Config())
	if err != nil {
		return nil, fmt.Errorf("pglocker: %w", err)
	}
	d := &driver{conns: conns, schema: s, sweepEvery: o.sweepEvery, reached: make(chan struct{})}
	return &Locker{engine.New(d, engine.Config{Batch: maxBatch, Senders: senders, Spacing: 2 * time.Millisecond})}, nil
}

// Supports implements [lockers.Locker]. Every attribute is supported.
func (l *Locker) Supports(spec *lockers.Spec) error { return l.engine.Supports(spec) }

// Acquire implements [lockers.Locker].
func (l *Locker) Acquire(ctx context.Context, req *lockers.Request) (lockers.Lock, error) {
	return l.engine.Acquire(ctx, req)
}

// Ping implements [lockers.Pinger]. It creates the tables if they are missing,
// and fails if the server is read-only or the role cannot use them.
func (l *Locker) Ping(ctx context.Context) error { return l.engine.Ping(ctx) }

// Close implements [lockers.Locker]. It leaves the pool given to [New] open.
func (l *Locker) Close(ctx context.Context) error { return l.engine.Close(ctx) }
