package redisx

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"
)

// RedialPause is the pause before a [Node.Watch] that ended is begun again, and
// how long its connection must last to show that the server is there.
const RedialPause = 100 * time.Millisecond

// Watch keeps a connection that says nothing, just to see it break: a holder
// might not speak to the server for a third of a lease. It calls up once the
// connection has lasted, and returns when it fails or ctx ends.
func (n *Node) Watch(ctx context.Context, up func()) {
	options := n.client.Options()
	conn, err := options.Dialer(ctx, options.Network, options.Addr)
	if err != nil {
		return
	}
	closeConn := func() { _ = conn.Close() } // nothing was written
	defer closeConn()
	defer context.AfterFunc(ctx, closeConn)()
	if lasts(conn, time.Now().Add(RedialPause)) {
		up()
		lasts(conn, time.Time{})
	}
}

// lasts reports whether conn is still open at the given time.
func lasts(conn net.Conn, until time.Time) bool {
	_ = conn.SetReadDeadline(until) // fails only if conn is closed, as the read then does
	_, err := io.Copy(io.Discard, conn)
	return errors.Is(err, os.ErrDeadlineExceeded)
}
