package pglocker

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// heartbeat is how long the listening connection may be quiet before it is checked.
	heartbeat = 5 * time.Second

	minRedial = 20 * time.Millisecond
	maxRedial = time.Second
)

var errPooled = errors.New("a pooler stands between this process and the server")

// listen passes notifications to the engine until ctx ends. Whenever it is not
// listening, waiters poll.
func (d *driver) listen(ctx context.Context) {
	for pause := minRedial; ; pause = min(2*pause, maxRedial) {
		err := d.listenOnce(ctx)
		if errors.Is(err, errPooled) || ctx.Err() != nil {
			return
		}
		if d.listening.Swap(false) {
			d.broken()
			pause = minRedial
		}
		if !sleep(ctx, pause) {
			return
		}
	}
}

func (d *driver) listenOnce(ctx context.Context) error {
	setUp, cancel := context.WithTimeout(ctx, connectTimeout+pingTimeout)
	defer cancel()
	pooled, err := d.conns.Acquire(setUp)
	if err != nil {
		return err
	}
	conn := pooled.Hijack()
	defer func() {
		_ = conn.Close(context.Background()) // the send buffer has room for it
		_ = conn.PgConn().Conn().Close()
	}()

	// A pooler makes up the process ID that it gives its client. Behind one, LISTEN
	// would stay on a server connection that other programs get next.
	var pid string
	if err := conn.QueryRow(setUp, "SELECT pg_backend_pid()::text", pgx.QueryExecModeExec).Scan(&pid); err != nil {
		return err
	}
	if pid != strconv.FormatUint(uint64(conn.PgConn().PID()), 10) {
		return errPooled
	}
	if _, err := conn.Exec(setUp, "LISTEN taglock_"+d.host.ID()); err != nil {
		return err
	}
	d.listening.Store(true)
	d.host.NotifyAll()

	for {
		if err := d.receive(ctx, conn); err != nil {
			return err
		}
	}
}

// receive waits for one notification, or else checks that conn is alive.
func (d *driver) receive(ctx context.Context, conn *pgx.Conn) error {
	quiet, cancel := context.WithTimeout(ctx, heartbeat)
	defer cancel()
	note, err := conn.WaitForNotification(quiet)
	if note != nil {
		d.host.Notify(note.Payload)
	}
	if err == nil || ctx.Err() != nil || conn.IsClosed() {
		return err
	}
	check, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	return conn.Ping(check)
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
