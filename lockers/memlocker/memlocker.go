// Package memlocker keeps locks in the memory of one process.
//
// It supports every mode. Each key has a lock of its own, which exists only
// while it is held or awaited. A holder cannot die apart from the process, so
// a lease matters only with renew=false.
package memlocker

import (
	"context"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/taglock/taglock/internal/drain"
	"github.com/taglock/taglock/lockers"
)

const shardCount = 256

// Locker is a [lockers.Locker] for one process. Make it with [New].
type Locker struct {
	seed             maphash.Seed
	closing          atomic.Bool
	entries, tickets sync.Pool
	shards           [shardCount]shard
	fence            atomic.Int64
}

// New returns a Locker with no locks held.
func New() *Locker {
	l := &Locker{seed: maphash.MakeSeed()}
	for i := range l.shards {
		l.shards[i].buckets = l.shards[i].small[:]
	}
	l.entries.New, l.tickets.New = l.idleEntry, l.idleTicket
	return l
}

// Supports implements [lockers.Locker]. It accepts every spec.
func (*Locker) Supports(*lockers.Spec) error { return nil }

// Acquire implements [lockers.Locker].
func (l *Locker) Acquire(ctx context.Context, req *lockers.Request) (lockers.Lock, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	var (
		held     *ticket
		deadline time.Time // set by the first wait
	)
	for i, key := range req.Keys {
		t, granted := l.take(key, req)
		if t != nil {
			t.sibling, held = held, t
		}
		// After take, so that Close either finds the ticket or is seen here.
		switch {
		case l.refuses(req.Caller):
			held.Abandon()
			return nil, lockers.ErrClosed
		case t == nil:
			held.Abandon()
			return nil, lockers.ErrBusy
		case !granted:
			if err := t.wait(ctx, i, &deadline); err != nil {
				return nil, err
			}
		}
	}
	if req.Spec.NoRenew || req.Spec.Hold > 0 {
		return newTimed(held, req), nil
	}
	return held, nil
}

// refuses reports whether Close turns caller away.
func (l *Locker) refuses(caller lockers.Caller) bool {
	return l.closing.Load() && !caller.Nested()
}

// nextFence counts from the wall clock in microseconds, so that fences also rise
// from one run of the program to the next.
func (l *Locker) nextFence() int64 {
	for {
		last := l.fence.Load()
		if next := max(last+1, time.Now().UnixMicro()); l.fence.CompareAndSwap(last, next) {
			return next
		}
	}
}

// Close implements [lockers.Locker].
func (l *Locker) Close(ctx context.Context) error {
	l.closing.Store(true)
	for t := range l.running {
		if !t.granted {
			t.signal()
		}
	}
	idle := func() bool {
		for range l.running {
			return false
		}
		return true
	}
	if drain.Until(ctx, idle) {
		return nil
	}
	for t := range l.running {
		if t.granted {
			t.caller.Interrupt(lockers.ErrClosed)
		}
	}
	return fmt.Errorf("some calls still hold their locks: %w", ctx.Err())
}

// running yields the tickets of calls that are still running, each under its shard's mutex.
func (l *Locker) running(yield func(*ticket) bool) {
	for i := range l.shards {
		if !l.shards[i].each(yield) {
			return
		}
	}
}
