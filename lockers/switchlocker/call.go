package switchlocker

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/taglock/taglock/lockers"
)

var (
	// Neither is ErrBusy: callers skip work on the strength of that.
	errSwitching = fmt.Errorf("%w: the wait ended while the backend was being switched", lockers.ErrUnavailable)
	errSlipped   = fmt.Errorf("%w: the old backend's lock ended before the new one's was granted", lockers.ErrUnavailable)
)

const (
	// century stands in for [lockers.Forever], which would overflow a time.
	century = 100 * 365 * 24 * time.Hour
	// roundTrip is how long the second backend may take to grant a free lock.
	// Starting over would not make that any shorter.
	roundTrip = 100 * time.Millisecond
	// maxRestarts ends that hope for a backend that is further away.
	maxRestarts = 3
)

// A call is one request, and then its [lockers.Lock].
type call struct {
	l      *Locker
	spec   *lockers.Spec
	caller lockers.Caller

	// Only the call's own goroutine uses these.
	deadline time.Time
	answered time.Time // when a backend last answered
	steps    int
	restarts int
	told     int   // what the caller last heard from Waiting, or -1
	refusal  error // and what it answered
	hold     *hold

	place   *list.Element
	legs    []*leg             // in the order taken; fixed once granted
	asking  *backend           // nil unless it is in that backend's Acquire
	cancel  context.CancelFunc // ends the present step
	granted bool
	lost    error
}

// A leg is a call's lock on one backend, and that backend's [lockers.Caller].
type leg struct {
	lockers.Lock
	call    *call
	backend *backend
	since   time.Time
	ended   bool // interrupted before the call was granted
}

// A step is what a call does next: ask a backend, start over, or sleep.
type step struct {
	ctx       context.Context // ends when the call should look again
	ask       *backend
	startOver bool
	until     time.Time // when a sleep ends by itself, if it does
	timeout   error     // the result if the call's wait ends first
}

// Acquire implements [lockers.Locker].
func (l *Locker) Acquire(ctx context.Context, req *lockers.Request) (lockers.Lock, error) {
	c := &call{l: l, spec: req.Spec, caller: req.Caller, told: -1, deadline: time.Now().Add(min(req.Spec.Wait, century))}
	if err := c.acquire(ctx, req); err != nil {
		c.Abandon()
		return nil, err
	}
	if c.spec.Hold > 0 {
		c.hold = newHold(c, req.Keys)
	}
	return c, nil
}

func (c *call) acquire(ctx context.Context, req *lockers.Request) error {
	for ; ; c.steps++ {
		s, err := c.plan(ctx, req.Keys)
		switch {
		case err != nil || c.granted:
			return err
		case s.ask != nil:
			err = c.ask(s, req)
		case s.startOver:
			err = c.startOver()
		default:
			err = c.sleep(s)
		}
		recalled := s.ctx.Err() != nil
		c.cancel()
		if c.refusal != nil {
			return c.refusal
		}
		if err != nil && !recalled {
			return err
		}
	}
}

// plan compares what the call holds with what is in force now. This is the one
// place where a call is granted, so none slips past a change of stage.
func (c *call) plan(ctx context.Context, keys [][]byte) (s step, err error) {
	if err := ctx.Err(); err != nil {
		return s, err
	}
	l := c.l
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closing && (l.calls.Len() == 0 || !c.caller.Nested()) {
		return s, lockers.ErrClosed
	}
	if c.place == nil {
		c.place = l.calls.PushBack(c)
	}
	switch {
	case slices.ContainsFunc(c.legs, (*leg).spoilt):
		s.startOver = true
	case c.holdsOn(l.current) && (l.next == nil || c.holdsOn(l.next)):
		c.granted = true
		return s, nil
	case c.holdsOn(l.current):
		s.ask = l.next
	case len(c.legs) == 0 && (l.gate == shut || l.gate == nestedOnly && !c.caller.Nested()):
		s.timeout = errSwitching
	default:
		if s.until = l.barredUntil(keys); s.until.IsZero() {
			s.ask = l.current
		}
		s.timeout = lockers.ErrBusy
	}
	c.asking = s.ask
	s.ctx, c.cancel = context.WithCancel(ctx)
	return s, nil
}

func (c *call) holdsOn(b *backend) bool {
	return slices.ContainsFunc(c.legs, func(g *leg) bool { return g.backend == b })
}

// spoilt reports whether the work must not start on g: it was lost while the call
// waited for another leg, or that wait used up a time that counts from the grant.
func (g *leg) spoilt() bool {
	c := g.call
	switch {
	case g.backend.dropped:
		return false
	case g.ended:
		return true
	case c.spec.Hold == 0 && !c.spec.NoRenew || c.expired() || c.restarts >= maxRestarts:
		return false
	}
	age := c.answered.Sub(g.since) - roundTrip
	return c.spec.NoRenew && age > lockers.DriftMargin(c.spec.Lease) ||
		c.spec.Hold > 0 && age > lockers.DriftMargin(c.spec.Hold)
}

func (c *call) expired() bool { return !time.Now().Before(c.deadline) }

// ask takes the keys on one backend, within what is left of the wait.
func (c *call) ask(s step, req *lockers.Request) (err error) {
	spec := c.spec
	if c.steps > 0 && spec.Wait != 0 && spec.Wait != lockers.Forever {
		rest := *spec
		rest.Wait = max(time.Until(c.deadline), 1) // with 0 it would be given longer to answer
		spec = &rest
	}
	if len(c.legs) == 0 && c.told > 0 {
		if err := c.announce(0); err != nil { // it was recalled, and gave its keys back
			return err
		}
	}
	g := &leg{call: c, backend: s.ask}
	g.Lock, err = s.ask.Acquire(s.ctx, &lockers.Request{Spec: spec, Keys: req.Keys, Caller: g})
	c.answered = time.Now()
	g.since = c.answered

	c.l.mu.Lock()
	defer c.l.mu.Unlock()
	if c.asking = nil; err == nil {
		c.legs = append(c.legs, g)
	}
	return err
}

func (c *call) startOver() error {
	if c.expired() {
		c.refusal = errSlipped
		return c.refusal
	}
	if err := c.announce(0); err != nil {
		return err
	}
	c.restarts++
	c.abandonLegs()
	c.l.mu.Lock()
	defer c.l.mu.Unlock()
	c.legs = nil
	return nil
}

func (c *call) sleep(s step) error {
	if c.expired() {
		return s.timeout
	}
	if err := c.announce(0); err != nil {
		return err
	}
	until, result := c.deadline, s.timeout
	if !s.until.IsZero() && s.until.Before(until) {
		until, result = s.until, nil
	}
	select {
	case <-time.After(time.Until(until)):
		return result
	case <-s.ctx.Done():
		return nil
	}
}

// announce passes Waiting on. On the second backend the count starts again from
// 0, which understates what the call holds and so never shows a false deadlock.
func (c *call) announce(taken int) error {
	if c.told != taken {
		c.told, c.refusal = taken, c.caller.Waiting(taken)
	}
	return c.refusal
}

// Waiting implements [lockers.Caller].
func (g *leg) Waiting(taken int) error { return g.call.announce(taken) }

// Nested implements [lockers.Caller].
func (g *leg) Nested() bool { return g.call.caller.Nested() }

// Interrupt implements [lockers.Caller].
func (g *leg) Interrupt(cause error) {
	c := g.call
	c.l.mu.Lock()
	defer c.l.mu.Unlock()
	switch {
	case g.backend.dropped:
	case !c.granted:
		g.ended = true
		c.cancel()
	default:
		if errors.Is(cause, lockers.ErrLost) {
			c.lost = cause
		}
		c.caller.Interrupt(cause)
	}
}

// Release implements [lockers.Lock]. The last leg goes first, so that whoever
// gets the old backend's lock finds the new one's free.
func (c *call) Release() error {
	var errs []error
	for _, g := range slices.Backward(c.legs) {
		if err := g.Release(); err != nil && g.counts() {
			errs = append(errs, err)
		}
	}
	err := errors.Join(errs...)
	if lost := c.leave(c.hold); lost != nil && !errors.Is(err, lockers.ErrLost) {
		return lost // on a backend that has been dropped since
	}
	return err
}

func (g *leg) counts() bool {
	g.call.l.mu.Lock()
	defer g.call.l.mu.Unlock()
	return !g.backend.dropped
}

// Abandon implements [lockers.Lock].
func (c *call) Abandon() {
	c.abandonLegs()
	_ = c.leave(nil) // nothing ran, so a loss does not matter
}

func (c *call) abandonLegs() {
	for _, g := range slices.Backward(c.legs) {
		g.Abandon()
	}
}

// leave ends the call and records what outlasts it, in one step, so that a
// change of stage sees one or the other. It returns the loss, if there was one.
func (c *call) leave(h *hold) error {
	l := c.l
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.place != nil {
		l.calls.Remove(c.place)
		l.keep(h)
		l.closeIfIdle()
	}
	return c.lost
}
