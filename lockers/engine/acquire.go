package engine

import (
	"cmp"
	"errors"
	"time"
)

const (
	// maxRun is the most keys of one call that are tried in one go.
	maxRun = 1024
	// pollInterval is how often a waiter asks if no notification comes.
	pollInterval = 100 * time.Millisecond

	// How long a silent waiter keeps its place, and so blocks those behind it.
	// A fair waiter's place is worth more; neither outlasts the lease.
	minPlace  = 300 * time.Millisecond
	maxPlace  = time.Second
	fairPlace = 3 * time.Second
)

var (
	errLate = errors.New("the grant arrived with under half of its lease left")
	errSlip = errors.New("a key was lost before the call could start")
)

// acquire takes all keys, and starts over if it loses one on the way.
func (w *waiter) acquire(keys [][]byte) error {
	for {
		if err := w.takeInOrder(keys); err != nil {
			return err
		}
		ok, err := true, error(nil)
		if len(keys) > 1 && w.waited {
			if ok, err = w.recheck(); err != nil {
				return err
			}
		}
		if ok && w.start() {
			return nil
		}
		w.failure = cmp.Or(w.failure, errSlip)
		if w.expired() {
			return w.verdict()
		}
		if err := w.announce(0); err != nil {
			return err
		}
		w.giveBack(0)
	}
}

// takeInOrder waits only for the first key that it lacks, and holds none after
// that one, so calls cannot wait for each other in a circle. Runs of free keys
// cost one round trip.
func (w *waiter) takeInOrder(keys [][]byte) error {
	run := maxRun
	for len(w.claims) < len(keys) {
		w.refused = false
		if rest := keys[len(w.claims):]; len(rest) > 1 {
			rest = rest[:min(run, len(rest))]
			n, err := w.tryRun(rest)
			if err != nil {
				return err
			}
			// Short runs after a refusal keep the work in proportion to the keys.
			if run = min(2*n+2, maxRun); n == len(rest) {
				continue
			}
		}
		if err := w.take(string(keys[len(w.claims)])); err != nil {
			return err
		}
	}
	return nil
}

// tryRun asks for keys without waiting, and keeps those before the first refusal.
func (w *waiter) tryRun(keys [][]byte) (int, error) {
	l, from := w.l, len(w.claims)
	l.mu.Lock()
	for _, key := range keys {
		c, _ := l.enter(string(key), w.hold)
		if c == nil {
			break
		}
		w.claims = append(w.claims, c)
	}
	l.mu.Unlock()
	if len(w.claims) == from {
		return 0, nil
	}

	f, err := w.ask(from, 0)
	if err != nil {
		return 0, err
	}
	n := 0
	l.mu.Lock()
	for now := time.Now(); n < len(f.ops) && f.ops[n].Err == nil && f.ops[n].OK && f.claims[n].accept(&f.ops[n], now); {
		n++
	}
	l.mu.Unlock()
	if n < len(f.ops) {
		w.giveBack(from + n)
	}
	return n, nil
}

// take waits for one key: first in its lane, then at the server.
func (w *waiter) take(key string) error {
	l, index := w.l, len(w.claims)
	l.mu.Lock()
	c, ln := l.enter(key, w.hold)
	if c != nil {
		w.claims = append(w.claims, c)
		l.mu.Unlock()
		return w.contend(index)
	}
	t := ln.join(w.hold)
	w.hear(ln)
	l.mu.Unlock()

	err := w.awaitTurn(t, index)

	l.mu.Lock()
	switch {
	case t.handed != nil:
		w.claims = append(w.claims, t.handed)
	case t.admitted:
		w.claims = append(w.claims, l.newClaim(w.hold, ln))
		w.hear(ln)
	default:
		ln.queue.Remove(t.place)
	}
	l.mu.Unlock()

	switch {
	case err != nil || t.handed != nil:
		return err
	case w.failure != nil && w.expired():
		return w.verdict()
	case t.yield && l.cfg.Yield > 0:
		if _, err := w.await(nil, earlier(time.Now().Add(l.cfg.Yield), w.deadline)); err != nil {
			return err
		}
	}
	return w.contend(index)
}

// hear adopts what the lane knows. It is called with l.mu held.
func (w *waiter) hear(ln *lane) {
	w.refused, w.failure = ln.taken, ln.failure
}

// awaitTurn returns nil once t has been admitted.
func (w *waiter) awaitTurn(t *turn, index int) error {
	joined := time.Now()
	giveUp := later(w.deadline, joined.Add(w.grace))
	for now := joined; ; now = time.Now() {
		// Until the tries ahead are answered, nobody knows that the key is taken.
		known := w.refused || w.failure != nil
		inTime := now.Before(w.deadline)
		if !inTime && (known || !now.Before(giveUp)) {
			return w.verdict()
		}
		until := earlier(now.Add(max(time.Millisecond, now.Sub(joined)/2)), giveUp)
		if inTime && (known || t.lane.id.class == exclusiveLane || now.Sub(joined) >= slowAnswer) {
			if err := w.announce(index); err != nil {
				return err
			}
			until = w.deadline
		}
		if ready, err := w.await(t.ready, until); ready || err != nil {
			return err
		}
		w.l.mu.Lock()
		w.hear(t.lane)
		admitted := t.admitted
		w.l.mu.Unlock()
		if admitted {
			return nil
		}
	}
}

// contend asks the server for the claim at index until it is granted.
func (w *waiter) contend(index int) error {
	c := w.claims[index]
	place := min(max(w.spec.Lease, minPlace), maxPlace)
	if w.spec.Fair {
		place = min(max(w.spec.Lease, minPlace), fairPlace)
	}
	if w.spec.Wait == 0 {
		place = 0
	}
	for failures := 0; ; {
		f, err := w.ask(index, place)
		if err != nil {
			return err
		}
		op := &f.ops[0]
		if w.settle(c, op) {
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
		pause := jitter(min(cmp.Or(op.Retry, pollInterval), place/3))
		if w.failure != nil {
			pause = min(backoff(failures), place/3)
			failures++
		}
		woken, err := w.await(c.wake, earlier(time.Now().Add(pause), w.deadline))
		if err != nil {
			return err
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
	switch {
	case op.Err != nil:
		w.failure = op.Err
	case !op.OK:
		w.refused = true
	case c.accept(op, time.Now()):
		return true
	default:
		w.failure = errLate
	}
	c.lane.taken, c.lane.failure = w.refused, w.failure
	return false
}

// ask sends an Acquire for the claims from the given index on, and waits for the
// answer. A caller that the server has already refused is a waiter, not a new
// call, so the breaker lets it wait out a failure.
func (w *waiter) ask(from int, place time.Duration) (*flight, error) {
	claims := w.claims[from:]
	report := func(error) {}
	if !w.refused || !claims[0].onServer {
		var open error
		if report, open = claims[0].route.breaker.Allow(); open != nil {
			return nil, breakerOpen(w.failure)
		}
	}
	select {
	case <-claims[0].wake: // this try covers it
	default:
	}
	f := newFlight(Acquire, claims...)
	for i := range f.ops {
		f.ops[i].TTL, f.ops[i].Place = max(w.spec.Lease, w.spec.Hold), place
	}
	w.flying = f.send()

	if err := w.awaitAnswer(f, from); err != nil {
		report(cmp.Or(w.failure, errNoVerdict))
		return nil, err
	}
	w.flying, w.failure = nil, nil
	report(f.ops[0].Err)
	for i, c := range claims {
		c.onServer = c.onServer || f.ops[i].mayBeOnServer()
	}
	return f, nil
}

// awaitAnswer waits for f for as long as the caller can be kept.
func (w *waiter) awaitAnswer(f *flight, taken int) error {
	sent := time.Now()
	until := w.deadline
	if !w.refused {
		until = later(until, sent.Add(w.grace))
	}
	answered, err := w.await(f.done, earlier(until, sent.Add(slowAnswer)))
	if answered || err != nil {
		return err
	}
	if time.Now().Before(until) {
		if !w.refused && !w.expired() {
			if err := w.announce(taken); err != nil {
				return err
			}
		}
		if answered, err = w.await(f.done, until); answered {
			return nil
		}
	}
	if !w.refused || time.Since(sent) >= maxPlace {
		w.failure = cmp.Or(w.failure, errNoAnswer)
	}
	if err != nil {
		return err
	}
	return w.verdict()
}

// recheck renews every claim and reports whether the server confirmed them all.
// A key taken before a long wait may have gone since, and its lease or hold
// should count from now.
func (w *waiter) recheck() (bool, error) {
	f := newFlight(Renew, w.claims...)
	for i := range f.ops {
		f.ops[i].TTL = max(w.spec.Lease, w.spec.Hold)
	}
	answered, err := w.await(f.send().done, later(w.deadline, time.Now().Add(noWaitGrace)))
	if !answered {
		f.dropped.Store(true)
		w.failure = errNoAnswer
		return false, cmp.Or(err, w.verdict())
	}
	w.l.mu.Lock()
	defer w.l.mu.Unlock()
	now := time.Now()
	for i, c := range f.claims {
		c.settleRenewal(&f.ops[i], now)
	}
	w.failure = f.failure()
	return w.failure == nil, nil
}
