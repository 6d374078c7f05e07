package engine

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"time"
)

// maxRun is the most keys of one call that are tried in one go.
const maxRun = 1024

var errSlip = errors.New("a key was lost before the call could start")

// acquire takes all keys, and starts over if it loses one on the way.
func (w *waiter) acquire(keys [][]byte) error {
	for {
		if err := w.takeInOrder(keys); err != nil {
			return err
		}
		// A stray try would cut a hold down to a lease, so that needs a new token.
		if w.needsRecheck() && (!w.stray || w.spec.Hold <= w.spec.Lease) {
			if err := w.recheck(); err != nil {
				return err
			}
		}
		if w.started {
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

// took follows each grant, with l.mu still held. The last starts the hold.
func (w *waiter) took(keys int, now instant) {
	if keys == w.wanted && !w.needsRecheck() {
		w.start(now)
	}
}

func (w *waiter) needsRecheck() bool { return w.wanted > 1 && w.waited || w.spec.Hold > w.spec.Lease }

// takeInOrder waits only for the first key that it lacks, and holds none after
// that one, so calls cannot wait for each other in a circle. Runs of free keys
// cost one round trip.
func (w *waiter) takeInOrder(keys [][]byte) error {
	run := maxRun
	for len(w.claims) < len(keys) {
		w.refused = false
		// Two calls that do not wait could split a run and both give up, so the
		// first key alone decides between them.
		if rest := keys[len(w.claims):]; len(rest) > 1 && (w.spec.Wait > 0 || len(w.claims) > 0) {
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
	text := string(bytes.Join(keys, nil)) // one string for all
	claims := make([]claim, len(keys))
	l.mu.Lock()
	w.claims = slices.Grow(w.claims, len(keys))
	var t *token
	for i, key := range keys {
		ln, entered := l.enter(text[:len(key)], w.spec)
		if text = text[len(key):]; !entered {
			break
		}
		if !l.cfg.ShareTokens {
			t = l.newToken(1)
		} else if t == nil {
			t = l.newToken(len(keys))
		}
		w.stake(&claims[i], ln, t)
	}
	l.mu.Unlock()
	if len(w.claims) == from {
		return 0, nil
	}

	f, err := w.ask(from, 0, nil)
	if err != nil {
		return 0, err
	}
	n := 0
	l.mu.Lock()
	now := l.now()
	for n < len(f.ops) && f.ops[n].Err == nil && f.ops[n].OK && f.claims[n].accept(&f.ops[n], now.sub(f.ops[n].sent), now) {
		n++
	}
	w.took(from+n, now)
	l.mu.Unlock()
	if n < len(f.ops) {
		w.giveBack(from + n)
	}
	f.recycle()
	return n, nil
}

// take waits for one key: first in its lane, then at the server.
func (w *waiter) take(key string) error {
	l, index := w.l, len(w.claims)
	l.mu.Lock()
	ln, entered := l.enter(key, w.spec)
	if entered {
		first, inParty := l.firstToken(ln)
		w.stake(new(claim), ln, first)
		l.mu.Unlock()
		return w.contend(index, inParty)
	}
	t := ln.join(w.hold)
	w.refused, w.failure = ln.taken, ln.failure
	l.mu.Unlock()
	defer t.dropBaton()

	switch err := w.awaitTurn(t, index); {
	case err != nil || t.handed != nil:
		return err
	case w.failure != nil && w.expired():
		return w.verdict()
	case t.baton != nil:
		if held, err := w.relieve(t, index); held || err != nil {
			return err
		}
	case t.yield && l.cfg.Yield > 0:
		if _, err := w.await(nil, min(l.now().add(l.cfg.Yield), w.deadline)); err != nil {
			return err
		}
	}
	return w.contend(index, false)
}

// awaitTurn returns nil once t has been admitted.
func (w *waiter) awaitTurn(t *turn, index int) error {
	wanted := false
	defer func() { w.leaveQueue(t, wanted) }()
	joined := w.l.now()
	giveUp := max(w.deadline, joined.add(w.grace))
	for now := joined; ; now = w.l.now() {
		// Until the tries ahead are answered, nobody knows that the key is taken.
		known := w.refused || w.failure != nil
		inTime := now < w.deadline
		if !inTime && (known || now >= giveUp) {
			return w.verdict()
		}
		until := min(now.add(max(time.Millisecond, now.sub(joined)/2)), giveUp)
		if inTime && (known || t.lane.class == exclusiveLane || now.sub(joined) >= slowAnswer) {
			if err := w.announce(index); err != nil {
				return err
			}
			until = w.deadline
		}
		if ready, err := w.await(t.ready, until); ready || err != nil {
			wanted = ready
			return err
		}
		w.l.mu.Lock()
		w.refused, w.failure = w.refused || t.lane.taken, t.lane.failure
		wanted = t.admitted
		w.l.mu.Unlock()
		if wanted {
			return nil
		}
	}
}

// leaveQueue takes whatever t was given, even if the caller is giving up.
func (w *waiter) leaveQueue(t *turn, wanted bool) {
	w.l.mu.Lock()
	defer w.l.mu.Unlock()
	switch {
	case t.handed != nil:
		if w.claims = append(w.claims, t.handed); wanted {
			w.took(len(w.claims), w.l.now())
		}
	case t.admitted:
		w.stake(new(claim), t.lane, w.l.newToken(1))
		w.refused, w.failure = false, t.lane.failure // whoever had the key may be gone
	default:
		t.lane.queue.Remove(t.place)
	}
}

// recheck renews every claim and starts the hold if the server confirms them all.
// A key taken before a long wait may have gone since, and its lease should count
// from now. A hold is asked for only here, so that a grant that nobody heard of
// lasts just one lease.
func (w *waiter) recheck() error {
	if w.spec.Hold > 0 {
		w.l.mu.Lock()
		w.keepUntil = w.l.now().add(w.spec.Hold)
		w.l.mu.Unlock()
	}
	f := newFlight(Renew, w.claims...)
	for i := range f.ops {
		f.ops[i].TTL = max(w.spec.Lease, w.spec.Hold)
	}
	answered, err := w.await(f.send().done, max(w.deadline, w.l.now().add(w.grace+perKey(w.claims))))
	if !answered {
		f.dropped.Store(true)
		w.failure = errNoAnswer
		return cmp.Or(err, w.verdict())
	}
	w.l.mu.Lock()
	defer w.l.mu.Unlock()
	now := w.l.now()
	for i, c := range f.claims {
		c.settleRenewal(&f.ops[i], now)
	}
	if w.failure = f.failure(); w.failure == nil {
		w.start(now)
	}
	return nil
}
