package pglocker

import (
	"cmp"
	"context"
	"net"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// maxConns covers the engine's two pipes and the sweeper. The listener's
	// connection is taken out of the pool.
	maxConns = 2*senders + 1

	connectTimeout = 5 * time.Second
	pingTimeout    = 2 * time.Second
	// goodbye is how long close lets connections end politely.
	goodbye = 250 * time.Millisecond
)

// conns is the driver's own pool.
type conns struct {
	*pgxpool.Pool
	cut context.CancelFunc // closes every socket
}

// newConns takes over cfg. It keeps what says how to connect, and drops the
// hooks that prepare a connection for one of the user's requests.
func newConns(cfg *pgxpool.Config) (*conns, error) {
	cfg.MaxConns, cfg.MinConns, cfg.MinIdleConns = maxConns, 0, 0
	cfg.BeforeAcquire = nil //nolint:staticcheck // deprecated, but users may have set it
	cfg.PrepareConn, cfg.AfterRelease, cfg.ShouldPing = nil, nil, nil
	cfg.PingTimeout = cmp.Or(cfg.PingTimeout, pingTimeout)
	cfg.ConnConfig.ConnectTimeout = cmp.Or(cfg.ConnConfig.ConnectTimeout, connectTimeout)
	cfg.ConnConfig.Tracer, cfg.ConnConfig.OnNotification = nil, nil
	// A commit that is cancelled while it waits for a standby reports success, so
	// a query that has been given up on must not be read to its end.
	cfg.ConnConfig.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: conn.Conn()}
	}

	// Left alone, pgx drains a broken connection for 15 s, and it fills a place in the pool.
	beforeClose := cfg.BeforeClose
	cfg.BeforeClose = func(conn *pgx.Conn) {
		if beforeClose != nil {
			beforeClose(conn)
		}
		if conn.IsClosed() {
			_ = conn.PgConn().Conn().Close()
		}
	}

	open, cut := context.WithCancel(context.Background())
	dial := cfg.ConnConfig.DialFunc
	cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(open, cancel)()
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &socket{conn, context.AfterFunc(open, func() { _ = conn.Close() })}, nil
	}

	pool, err := pgxpool.NewWithConfig(context.Background(), cfg)
	if err != nil {
		cut()
		return nil, err
	}
	return &conns{pool, cut}, nil
}

// close returns promptly even if the server is silent.
func (c *conns) close() {
	defer c.cut()
	defer time.AfterFunc(goodbye, c.cut).Stop()
	c.Close()
}

// A socket is a connection that [conns.cut] can close.
type socket struct {
	net.Conn
	forget func() bool
}

func (s *socket) Close() error {
	s.forget()
	return s.Conn.Close()
}
