package redisx

import (
	"context"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A line takes a connection after a streak of this many requests, and gives it
	// back after a pause this long.
	streak = 64
	linger = 10 * time.Millisecond
)

// A line keeps one connection from request to request while they come in quick
// succession. Taking one from a pool each time, with its check of the socket, is a
// tenth of a call to a nearby server.
type line struct {
	kept *sync.WaitGroup // the node's lines that have a connection

	mu       sync.Mutex // held for a whole request
	requests int        // in the streak so far
	last     time.Time
	checked  time.Time // when the pool was last looked at
	spare    bool      // and whether it could do without a connection
	conn     *redis.Conn
	timer    *time.Timer
}

// newLine returns nil if the client's other users could notice one: they would be
// refused a connection, or lose what they have cached through it.
func (n *Node) newLine() *line {
	if o := n.client.Options(); o.MaxActiveConns > 0 || caches(o) {
		return nil
	}
	return &line{kept: &n.lines}
}

// Settle returns once the client has all its connections back, about 10 ms after the
// last [Node.Within]. No call of that may be running.
func (n *Node) Settle() { n.lines.Wait() }

// overLine sends call, or reports false if it is left to the pool.
func (n *Node) overLine(ctx context.Context, call *Call) bool {
	l := n.line
	if l == nil || !l.mu.TryLock() {
		return false
	}
	defer l.mu.Unlock()
	if !l.wanted(n.client) {
		l.hangUp()
		return false
	}
	if l.conn == nil {
		l.kept.Add(1)
		l.conn, l.timer = n.client.Conn(), time.AfterFunc(linger, l.lapse)
		if home := n.goHome(ctx, l.conn); home != nil && home.Err() != nil {
			l.hangUp()
			return false
		}
	}
	defer l.timer.Reset(linger)
	err := l.conn.Process(ctx, call.command(ctx, false))
	replica := call.metReplica()
	if replica {
		discard(ctx, l.conn)
	}
	if replica || err != nil {
		l.hangUp() // the pool knows whether the connection is still of use
	}
	return true
}

// wanted counts a request, and reports whether it is part of a streak while the
// application leaves most of its pool unused.
func (l *line) wanted(client *redis.Client) bool {
	now := time.Now()
	if now.Sub(l.last) > linger {
		l.requests = 0
	}
	l.last = now
	if l.requests++; l.requests < streak {
		return false
	}
	if now.Sub(l.checked) > linger {
		stats := client.PoolStats()
		busy := int(stats.TotalConns) - int(stats.IdleConns)
		if l.conn != nil {
			busy--
		}
		l.checked, l.spare = now, busy < client.Options().PoolSize/4
	}
	return l.spare
}

func (l *line) lapse() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hangUp()
}

func (l *line) hangUp() {
	if l.conn != nil {
		_ = l.conn.Close() // only hands it back
		l.conn, l.requests = nil, 0
		l.kept.Done()
	}
}
