package engine

import (
	"cmp"
	"errors"
	"time"
)

const (
	// pollInterval is how often a waiter asks if no notification comes.
	pollInterval = 100 * time.Millisecond

	// How long a silent waiter keeps its place, and so blocks those behind it.
	// A fair waiter's place is worth more; a short lease shortens both.
	minPlace  = 300 * time.Millisecond
	maxPlace  = time.Second
	fairPlace = 3 * time.Second
)

var errLate = errors.New("the grant arrived with under half of its lease left")

// contend asks the server for the claim at index until it is granted.
func (w *waiter) contend(index int, inParty bool) error {
	c := w.claims[index]
	place := min(max(w.spec.Lease, minPlace), maxPlace)
	if w.spec.Fair {
		place = min(max(w.spec.Lease, minPlace), fairPlace)
	}
	for failures := 0; ; inParty = false {
		wanted := place
		if w.spec.Wait == 0 || inParty {
			wanted = 0
		}
		f, err := w.ask(index, wanted, nil)
		if err != nil {
			return err
		}
		op := &f.ops[0]
		if w.settle(c, op) {
			f.recycle()
			return nil
		}
		if w.expired() || errors.Is(op.Err, ErrUnfit) {
			return w.verdict()
		}
		if op.Err != nil && !w.refused && c.route.isOpen() {
			return breakerOpen(op.Err)
		}
		if err := w.announce(index); err != nil {
			return err
		}
		if inParty && w.failure == nil {
			c.leaveParty()
			f.recycle()
			continue
		}
		pause := jitter(min(cmp.Or(op.Retry, pollInterval), place/3))
		if w.failure != nil {
			pause = min(backoff(failures), place/3)
			failures++
		}
		woken, err := w.await(c.wake, min(w.l.now().add(pause), w.deadline))
		if err != nil {
			return err
		}
		if woken && w.inherit(c, op) {
			f.recycle()
			return nil
		}
		if !woken && w.expired() {
			return w.verdict()
		}
	}
}

// settle takes in the answer to one try, and reports whether c is now held.
func (w *waiter) settle(c *claim, op *Op) bool {
	w.l.mu.Lock()
	defer w.l.mu.Unlock()
	now := w.l.now()
	w.l.party.answered(c, op)
	switch w.trip = now.sub(op.sent); {
	case op.Err != nil:
		w.failure, w.stray = op.Err, true
	case !op.OK:
		if w.refused, c.lane.full = true, w.spec.Permits; op.Ticket != 0 {
			c.expect()
		}
	case c.accept(op, w.trip, now):
		w.took(len(w.claims), now)
		return true
	default:
		w.failure = errLate
	}
	c.lane.taken, c.lane.failure = w.refused, w.failure
	if c.wake == nil {
		if c.wake = make(chan struct{}, 1); c.doubted > op.doubts || c.offer.ticket != 0 {
			c.rouse() // it was notified while the try was in flight
		}
	}
	return false
}

// ask sends an Acquire for the claims from the given index on, and waits for the
// answer. A caller that the server has already refused is a waiter, not a new
// call, so the breaker lets it wait out a failure.
func (w *waiter) ask(from int, place time.Duration, donor *Op) (*flight, error) {
	claims := w.claims[from:]
	var try trial
	if !w.refused {
		var allowed bool
		if try, allowed = claims[0].route.allow(); !allowed {
			return nil, breakerOpen(w.failure)
		}
	}
	select {
	case <-claims[0].wake: // this try covers it
	default:
	}
	f := newFlight(Acquire, claims...)
	for i := range f.ops {
		f.ops[i].TTL, f.ops[i].Place, f.ops[i].Donor = w.spec.Lease, place, donor
	}
	w.flying = f
	f.launch(soloTry)

	if err := w.awaitAnswer(f, from); err != nil {
		try.report(cmp.Or(w.failure, errNoVerdict))
		return nil, err
	}
	w.flying, w.failure = nil, nil
	try.report(f.ops[0].Err)
	for i, c := range claims {
		c.onServer = c.onServer || f.ops[i].mayBeOnServer()
	}
	return f, nil
}

// awaitAnswer waits for f for as long as the caller can be kept.
func (w *waiter) awaitAnswer(f *flight, taken int) error {
	if !w.refused && f.soon(w.l) {
		return w.interrupted()
	}
	sent := w.l.now()
	until := w.deadline
	if !w.refused {
		until = max(until, sent.add(w.grace))
	}
	answered, err := w.await(f.done, min(until, sent.add(slowAnswer)))
	if answered || err != nil {
		return err
	}
	if w.l.now() < until {
		if !w.refused && !w.expired() {
			if err := w.announce(taken); err != nil {
				return err
			}
		}
		if answered, err = w.await(f.done, until); answered {
			return nil
		}
	}
	if !w.refused || w.l.now().sub(sent) >= maxPlace {
		w.failure = cmp.Or(w.failure, errNoAnswer)
	}
	if err != nil {
		return err
	}
	return w.verdict()
}
