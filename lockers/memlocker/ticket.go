package memlocker

import (
	"context"
	"time"

	"github.com/taglock/taglock/lockers"
)

// starvation is how long a waiter can be overtaken before it is handed the lock.
const starvation = time.Millisecond

// A ticket is one call's place in one entry, as a waiter and then as a holder.
// The ticket for a call's last key is its [lockers.Lock].
type ticket struct {
	locker     *Locker // never changes, since Fence may overlap the ticket's reuse
	entry      *entry
	prev, next *ticket
	sibling    *ticket // the same call's ticket for the key before

	spec   *lockers.Spec
	caller lockers.Caller // nil once the call is over and only Spec.Hold keeps the lock
	ready  chan struct{}  // a hint to look again; it may be left from an earlier use

	granted  bool
	woken    bool // told that the lock is free, and has not tried yet
	starving bool
}

func (l *Locker) idleTicket() any { return &ticket{locker: l, ready: make(chan struct{}, 1)} }

func (t *ticket) signal() {
	select {
	case t.ready <- struct{}{}:
	default:
	}
}

// wait blocks until the queued ticket is granted. If it fails or panics, the
// ticket and its siblings are gone, along with a grant that came at the same moment.
func (t *ticket) wait(ctx context.Context, taken int, deadline *time.Time) error {
	granted := false
	defer func() {
		if !granted {
			t.Abandon()
		}
	}()
	if err := t.caller.Waiting(taken); err != nil {
		return err
	}
	began := time.Now()
	var timeout <-chan time.Time
	if t.spec.Wait != lockers.Forever {
		if deadline.IsZero() {
			*deadline = began.Add(t.spec.Wait)
		}
		timer := time.NewTimer(deadline.Sub(began))
		defer timer.Stop()
		timeout = timer.C
	}
	for {
		expired := false
		select {
		case <-t.ready:
		case <-timeout:
			expired = true
		case <-ctx.Done():
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case t.locker.refuses(t.caller):
			return lockers.ErrClosed
		case t.claim(began):
			granted = true
			return nil
		case expired:
			return lockers.ErrBusy
		}
	}
}

// claim reports whether the ticket has been granted or can be now.
func (t *ticket) claim(began time.Time) bool {
	e := t.entry
	e.shard.lock()
	defer e.shard.unlock()
	if t.woken {
		t.woken = false
		if e.fits(t.spec) {
			e.waiters.remove(t)
			e.grant(t)
		} else {
			t.starving = time.Since(began) >= starvation
		}
	}
	return t.granted
}

// Release implements [lockers.Lock].
func (t *ticket) Release() error {
	t.Abandon()
	return nil
}

// Abandon implements [lockers.Lock]. A nil ticket has nothing to give back.
func (t *ticket) Abandon() {
	for t != nil {
		e, sibling := t.entry, t.sibling
		if s := e.shard; s.sole.Load() == e && s.sole.CompareAndSwap(e, nil) {
			e.discard()
		} else {
			s.lock()
			e.leave(t)
			s.unlock()
		}
		t = sibling
	}
}

// Fence implements [lockers.Lock].
func (t *ticket) Fence(context.Context) (int64, error) { return t.locker.nextFence(), nil }
