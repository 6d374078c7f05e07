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
	streak = 16
	linger = 10 * time.Millisecond
)

// A line keeps one connection from request to request while they come in quick
// succession. Taking one from a pool each time, with its check of the socket, is a
// tenth of a call to a nearby server.
type line struct {
	client *redis.Client

	mu       sync.Mutex // held for a whole request
	requests int        // in the streak so far
	last     time.Time
	conn     *redis.Conn
	timer    *time.Timer
}

// newLine returns nil if the client's other users could notice one: they would be
// refused a connection, or lose what they have cached through it.
func newLine(client *redis.Client) *line {
	if o := client.Options(); o.MaxActiveConns > 0 || o.ClientSideCache != nil || o.ClientSideCacheConfig != nil {
		return nil
	}
	return &line{client: client}
}

// carry sends call, or reports false if it is left to the pool.
func (l *line) carry(ctx context.Context, call *Call) bool {
	if l == nil || !l.mu.TryLock() {
		return false
	}
	defer l.mu.Unlock()
	if l.conn == nil {
		if !l.due() {
			return false
		}
		l.conn, l.timer = l.client.Conn(), time.AfterFunc(linger, l.lapse)
	}
	defer l.timer.Reset(linger)
	if l.conn.Process(ctx, call.command(ctx, false)) != nil {
		l.hangUp() // the pool knows whether the connection is still of use
	}
	return true
}

// due counts a request, and reports whether it ends a streak while the application
// leaves most of its pool unused.
func (l *line) due() bool {
	now := time.Now()
	if now.Sub(l.last) > linger {
		l.requests = 0
	}
	l.last = now
	if l.requests++; l.requests%streak != 0 {
		return false
	}
	stats := l.client.PoolStats()
	return int(stats.TotalConns)-int(stats.IdleConns) < l.client.Options().PoolSize/4
}

func (l *line) lapse() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hangUp()
}

func (l *line) hangUp() {
	if l.conn != nil {
		_ = l.conn.Close() // only hands it back
		l.conn = nil
	}
}
