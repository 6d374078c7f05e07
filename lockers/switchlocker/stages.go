package switchlocker

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/taglock/taglock/internal/drain"
	"github.com/taglock/taglock/lockers"
)

var (
	errNil         = errors.New("the next backend is nil")
	errUsed        = errors.New("the next backend is in use here, or was and has been closed: open a new one")
	errChanging    = errors.New("a Switch or an Overlap is still running: wait for it, or cancel it")
	errOverlapping = errors.New("two backends overlap: call Finish or BackOut first")
	errNoOverlap   = errors.New("there is no overlap: call Overlap first")
)

// Switch replaces the backend with next, for locks that no other process uses.
//
// It waits for the running calls, whose nested calls still work. Other calls
// wait for the switch within their own wait, and fail with
// [lockers.ErrUnavailable] if that ends first. What is left of each hold= is
// carried over. The old backend need not be up.
//
// If Switch fails, as when ctx ends, the old backend stays in force and next
// remains the caller's to use again or close.
func (l *Locker) Switch(ctx context.Context, next lockers.Locker) error {
	return failed("switch", l.change(ctx, next, l.drainInto, l.promote))
}

// Overlap makes every call take its lock on the present backend and then on next,
// so that it excludes the processes that use either one. Calls go on meanwhile.
// It returns once this process holds nothing on the old backend alone.
//
// If Overlap fails, as when ctx ends, the old backend alone stays in force and
// next remains the caller's to use again or close.
func (l *Locker) Overlap(ctx context.Context, next lockers.Locker) error {
	return failed("overlap", l.change(ctx, next, l.spreadTo, func(*backend) {}))
}

// Finish ends an overlap, and leaves the new backend alone in force. Call it only
// once Overlap has succeeded in every process. Running calls no longer depend on
// the old backend.
func (l *Locker) Finish() error { return failed("finish", l.endOverlap(l.promote)) }

// BackOut ends an overlap, and leaves the old backend alone in force. Call it only
// if no process has called Finish. Running calls no longer depend on the new backend.
func (l *Locker) BackOut() error { return failed("back out", l.endOverlap(l.retire)) }

func failed(action string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("switchlocker: cannot %s: %w", action, err)
}

// change checks next and runs prepare. Then it either accepts next and runs
// commit with l.mu held, or puts everything back.
func (l *Locker) change(ctx context.Context, next lockers.Locker,
	prepare func(context.Context, *backend) error, commit func(*backend),
) error {
	b, specs, err := l.nominate(next)
	if err != nil {
		return err
	}
	if err = b.vet(ctx, specs); err == nil {
		err = prepare(ctx, b)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closing {
		err = lockers.ErrClosed
	}
	l.candidate, l.gate = nil, open
	l.recall(func(c *call) bool { return c.asking == nil })
	if err != nil {
		l.next = nil
		l.drop(b)
		return err
	}
	l.owned = append(l.owned, b)
	commit(b)
	return nil
}

// nominate makes next the candidate, and returns the specs approved without it.
func (l *Locker) nominate(next lockers.Locker) (*backend, []lockers.Spec, error) {
	l.specMu.Lock()
	defer l.specMu.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	isNext := func(b *backend) bool { return b.Locker == next }
	switch {
	case next == nil:
		return nil, nil, errNil
	case l.closing:
		return nil, nil, lockers.ErrClosed
	case l.candidate != nil:
		return nil, nil, errChanging
	case l.next != nil:
		return nil, nil, errOverlapping
	case next == l || reflect.ValueOf(next).Comparable() && slices.ContainsFunc(l.owned, isNext):
		return nil, nil, errUsed
	}
	l.candidate = newBackend(next)
	return l.candidate, slices.Collect(maps.Values(l.specs)), nil
}

// vet checks that b can serve specs, before any call is held up for it.
func (b *backend) vet(ctx context.Context, specs []lockers.Spec) error {
	slices.SortFunc(specs, func(x, y lockers.Spec) int { return strings.Compare(x.Method, y.Method) })
	errs := []error{ctx.Err()}
	for i := range specs {
		if err := b.Supports(&specs[i]); err != nil {
			errs = append(errs, fmt.Errorf("the next backend cannot serve %s: %w", specs[i].Method, err))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := b.ping(ctx); err != nil {
		return fmt.Errorf("the next backend is not ready: %w", err)
	}
	return nil
}

// drainInto returns with the gate shut and nothing held, except by hold=.
func (l *Locker) drainInto(ctx context.Context, b *backend) error {
	l.mu.Lock()
	l.gate = nestedOnly
	l.recall(func(c *call) bool { return !c.caller.Nested() })
	l.mu.Unlock()

	// The gate shuts in the same step that finds the backend idle.
	err := l.await(ctx, func(c *call) bool { return c.asking != nil || len(c.legs) > 0 }, func() { l.gate = shut })
	if err != nil {
		return err
	}
	stranded, err := l.carry(ctx, b)
	if err == nil {
		l.bar(stranded)
	}
	return err
}

// spreadTo returns once everything that this process holds is held on b too.
func (l *Locker) spreadTo(ctx context.Context, b *backend) error {
	l.mu.Lock()
	l.next = b // waiters keep their places, and go on to b when their turn comes
	l.mu.Unlock()

	if err := l.await(ctx, func(c *call) bool { return c.granted && !c.holdsOn(b) }, func() {}); err != nil {
		return err
	}
	stranded, err := l.carry(ctx, b)
	if err != nil {
		return err
	}
	for _, h := range stranded {
		select {
		case <-time.After(time.Until(h.until)):
		case <-ctx.Done():
			return fmt.Errorf("the hold of %s has not ended: %w", h.spec.Method, ctx.Err())
		}
	}
	return nil
}

// await waits until no call is in the way, and runs then before any can be again.
func (l *Locker) await(ctx context.Context, inTheWay func(*call) bool, then func()) (err error) {
	drain.Until(ctx, func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.closing {
			err = lockers.ErrClosed
			return true
		}
		for c := range l.eachCall {
			if inTheWay(c) {
				err = fmt.Errorf("a call of %s is still running: %w", c.spec.Method, ctx.Err())
				return false
			}
		}
		err = nil
		then()
		return true
	})
	return err
}

func (l *Locker) endOverlap(settle func(next *backend)) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closing:
		return lockers.ErrClosed
	case l.candidate != nil:
		return errChanging
	case l.next == nil:
		return errNoOverlap
	}
	settle(l.next)
	l.next = nil
	return nil
}

// promote puts b alone in force. It is called with l.mu held.
func (l *Locker) promote(b *backend) {
	// The clock stands in for the fences that other processes drew from the old backend.
	b.floor = max(l.highestFence.Load(), time.Now().UnixMicro())
	l.retire(l.current)
	l.current = b
}
