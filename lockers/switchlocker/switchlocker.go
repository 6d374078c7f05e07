// Package switchlocker moves a running program from one backend to another, with
// no moment at which a lock has two holders.
//
// Where one process alone uses the locks, call [Locker.Switch]. In a fleet, call
// [Locker.Overlap] in every process, and once all have succeeded, [Locker.Finish]
// in every process.
package switchlocker

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/taglock/taglock/lockers"
)

// Locker is a [lockers.Locker] whose backend can be replaced. Make it with [New].
//
// It owns each backend that it has accepted, and closes it once it is replaced
// and its last lock is released.
type Locker struct {
	highestFence atomic.Int64

	// specMu makes a new spec and a new backend meet, whichever comes first. It is
	// taken before mu.
	specMu sync.Mutex
	specs  map[lockers.Spec]lockers.Spec // one approved spec of each kind

	// mu guards the fields below and what changes in every backend, call and leg.
	// Backends take it under their own mutexes, so none is called under it.
	mu        sync.Mutex
	current   *backend
	next      *backend // taken after current, during an overlap
	candidate *backend // set while Switch or Overlap runs
	owned     []*backend
	gate      gate
	calls     list.List // of *call, waiting or granted
	holds     map[*hold]struct{}
	barred    map[string]time.Time // keys of holds that the backend in force lacks
	closing   bool
}

// A gate says which calls may reach the backend.
type gate uint8

const (
	open gate = iota
	nestedOnly
	shut
)

// A backend is one Locker's time in service.
type backend struct {
	lockers.Locker
	floor    int64 // its fences must be above this
	dropped  bool  // it excludes nobody any more, so its losses do not matter
	closed   chan struct{}
	closeErr error // set before closed is closed
}

func newBackend(l lockers.Locker) *backend { return &backend{Locker: l, closed: make(chan struct{})} }

// New returns a Locker that starts with first.
func New(first lockers.Locker) *Locker {
	b := newBackend(first)
	return &Locker{
		specs:   map[lockers.Spec]lockers.Spec{},
		current: b,
		owned:   []*backend{b},
		holds:   map[*hold]struct{}{},
		barred:  map[string]time.Time{},
	}
}

// Supports implements [lockers.Locker]. A backend that lacks a spec approved here
// is refused by Switch and Overlap.
func (l *Locker) Supports(spec *lockers.Spec) error {
	l.specMu.Lock()
	defer l.specMu.Unlock()
	l.mu.Lock()
	backends := [...]*backend{l.current, l.next, l.candidate}
	l.mu.Unlock()
	for _, b := range backends {
		if b == nil {
			continue
		}
		if err := b.Supports(spec); err != nil {
			return err
		}
	}
	kind := *spec
	kind.Method, kind.Wait = "", 0
	l.specs[kind] = *spec
	return nil
}

// Ping implements [lockers.Pinger] for the backends in force.
func (l *Locker) Ping(ctx context.Context) error {
	l.mu.Lock()
	current, next := l.current, l.next
	l.mu.Unlock()
	if err := current.ping(ctx); err != nil || next == nil {
		return err
	}
	return next.ping(ctx)
}

func (b *backend) ping(ctx context.Context) error {
	if p, ok := b.Locker.(lockers.Pinger); ok {
		return p.Ping(ctx)
	}
	return nil
}

// Close implements [lockers.Locker]. It also reports errors from closing the
// backends that were replaced.
func (l *Locker) Close(ctx context.Context) error {
	l.mu.Lock()
	if !l.closing {
		l.closing = true
		l.recall(func(c *call) bool { return !c.caller.Nested() })
		l.closeIfIdle()
	}
	owned := l.owned
	l.mu.Unlock()

	var errs []error
	for _, b := range owned {
		select {
		case <-b.closed:
			errs = append(errs, b.closeErr)
		case <-ctx.Done():
			return l.interrupt(ctx.Err())
		}
	}
	return errors.Join(errs...)
}

// interrupt tells the holders that Close has run out of time.
func (l *Locker) interrupt(cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.calls.Len() == 0 {
		return nil // only tidying is left, and it goes on
	}
	for c := range l.eachCall {
		if c.granted {
			c.caller.Interrupt(lockers.ErrClosed)
		}
	}
	return fmt.Errorf("%d calls still hold their locks: %w", l.calls.Len(), cause)
}

// The methods below are called with l.mu held.

// closeIfIdle closes the backends only after the last call, since a nested call
// may need one on which nothing is held.
func (l *Locker) closeIfIdle() {
	if !l.closing || l.calls.Len() > 0 {
		return
	}
	for h := range l.holds {
		h.timer.Stop()
	}
	for _, b := range l.owned {
		if !b.dropped {
			l.retire(b)
		}
	}
}

// retire drops b, and closes it once its locks are released.
func (l *Locker) retire(b *backend) {
	l.drop(b)
	go func() {
		defer close(b.closed)
		b.closeErr = b.Close(context.Background())
	}()
}

// drop takes b out of service. Its waiters move on, since it may be down.
func (l *Locker) drop(b *backend) {
	b.dropped = true
	l.recall(func(c *call) bool { return c.asking == b })
}

// recall makes the chosen calls stop waiting and look again at what to do.
func (l *Locker) recall(chosen func(*call) bool) {
	for c := range l.eachCall {
		if !c.granted && c.cancel != nil && chosen(c) {
			c.cancel()
		}
	}
}

func (l *Locker) eachCall(yield func(*call) bool) {
	for e := l.calls.Front(); e != nil && yield(e.Value.(*call)); {
		e = e.Next()
	}
}
