package pglocker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
)

// SQLSTATE codes.
const (
	readOnly          = "25006"
	noDatabase        = "3D000"
	noSchema          = "3F000"
	noPrivilege       = "42501"
	noFunction        = "42883"
	noTable           = "42P01"
	protocolViolation = "08P01" // what PgBouncer gives every error of its own
	authClass         = "28"
)

// driver is the [engine.Driver]. The rules of locking are in schema.sql.
type driver struct {
	conns      *conns
	schema     schema
	sweepEvery time.Duration

	host       engine.Host
	stop       context.CancelFunc
	background sync.WaitGroup
	listening  atomic.Bool
	reach      sync.Once
	reached    chan struct{} // closed by the first batch that works
}

func (d *driver) Start(host engine.Host) {
	ctx, stop := context.WithCancel(context.Background())
	d.host, d.stop = host, stop
	d.background.Go(func() { d.listen(ctx) })
	d.background.Go(func() { d.sweep(ctx) })
}

func (d *driver) Supports(*lockers.Spec) error { return nil }

func (d *driver) Close() error {
	d.stop()
	d.background.Wait()
	d.conns.close()
	return nil
}

// Ping takes, queues for, fences and frees a private key in one transaction, which
// needs every privilege that real calls do and leaves nothing behind.
func (d *driver) Ping(ctx context.Context) error {
	id, spec := d.host.ID(), &lockers.Spec{}
	op := func(kind engine.Kind, token string, ttl time.Duration) *engine.Op {
		return &engine.Op{Kind: kind, Key: "ping " + id, Token: id + token, Spec: spec, TTL: ttl, Place: ttl}
	}
	return d.apply(ctx, newBatch([]*engine.Op{
		op(engine.Acquire, "pingholder", time.Minute),
		op(engine.Acquire, "pingwaiter", time.Minute),
		op(engine.Fence, "pingholder", 0),
		op(engine.Release, "pingwaiter", 0),
		op(engine.Release, "pingholder", 0),
	}))
}

func (d *driver) Do(ctx context.Context, ops []*engine.Op) {
	if err := d.apply(ctx, newBatch(ops)); err != nil {
		for _, op := range ops {
			op.Err = err
		}
	}
}

func (d *driver) apply(ctx context.Context, b batch) error {
	sql := b.sql(d.schema, d.host.ID(), !d.listening.Load())
	row, err := d.query(ctx, sql)
	if lacksSchema(err) {
		// The batch was rolled back. It may work even if this install fails,
		// because another role's got there first.
		installErr := d.install(ctx)
		if row, err = d.query(ctx, sql); lacksSchema(err) && installErr != nil {
			err = fmt.Errorf("creating the lock tables: %w", installErr)
		}
	}
	if err != nil {
		return d.explain(err)
	}
	if len(row) != 2 {
		return fmt.Errorf("taglock_apply_v1 returned %d columns, not 2", len(row))
	}
	d.reach.Do(func() { close(d.reached) })
	for _, token := range elements(row[1]) {
		d.host.Notify(token)
	}
	return b.settle(row[0])
}

// query runs sql as one transaction in one round trip, and returns the first row
// of its last statement, if there is one.
func (d *driver) query(ctx context.Context, sql string) ([]string, error) {
	conn, err := d.conns.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	results, err := conn.Conn().PgConn().Exec(ctx, sql).ReadAll()
	switch {
	case conn.Conn().IsClosed():
		d.broken()
	case sqlState(err) == readOnly:
		d.conns.Reset() // after a failover, a new connection may find the new primary
	}
	if err != nil {
		return nil, err
	}
	var row []string
	if n := len(results); n > 0 && len(results[n-1].Rows) > 0 {
		for _, value := range results[n-1].Rows[0] {
			row = append(row, string(value))
		}
	}
	return row, nil
}

// broken follows the loss of a connection. The others have probably gone with
// it, and the server that answers next may be another.
func (d *driver) broken() {
	d.conns.Reset()
	d.host.NotifyAll()
}

// explain marks the errors that asking again will not mend, and names the mend.
func (d *driver) explain(err error) error {
	var mend string
	switch code := sqlState(err); {
	case code == readOnly:
		mend = "locks need the primary: connect to it, or add target_session_attrs=read-write to a list of hosts"
	case code == noPrivilege:
		mend = fmt.Sprintf("let the role create objects in schema %s, or run pglocker.Migration as one that can and grant the use of its tables and sequence", d.schema)
	case code == noDatabase, strings.HasPrefix(code, authClass),
		code == protocolViolation && strings.Contains(err.Error(), "authentication failed"):
		mend = "check the pool's database, user and password"
	default:
		return err
	}
	return fmt.Errorf("%w: %w: %s", engine.ErrUnfit, err, mend)
}

func lacksSchema(err error) bool {
	code := sqlState(err)
	return code == noSchema || code == noFunction || code == noTable
}

func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}
