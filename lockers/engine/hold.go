package engine

import (
	"context"
	"errors"
	"time"

	"github.com/taglock/taglock/lockers"
)

// fenceTries is how often a fence is asked for before the error is passed on.
const fenceTries = 3

var errReleased = errors.New("the lock has been released")

// A hold is one call's claims, while they are collected and then while the body
// runs. It is the [lockers.Lock]. l.mu guards what changes.
type hold struct {
	l      *Locker
	spec   *lockers.Spec
	caller lockers.Caller

	claims    []*claim // in key order; all granted but perhaps the last
	oneClaim  [1]*claim
	started   bool
	lost      error
	limit     instant // with NoRenew, once started
	keepUntil instant // with Hold, once every key is taken
}

// start makes the hold a granted lock, if every claim still stands. It is called
// with l.mu held.
func (h *hold) start(now instant) {
	oldest := now
	for _, c := range h.claims {
		c.expire(now)
		oldest = min(oldest, c.confirmed)
	}
	if h.lost != nil {
		return
	}
	h.started = true
	if h.spec.Hold > 0 {
		h.keepUntil = now.add(h.spec.Hold)
	}
	if h.spec.NoRenew {
		h.limit = oldest.add(h.spec.Lease)
		for _, c := range h.claims {
			c.arm(now)
		}
	}
}

// ttl is what the server should be asked for now.
func (h *hold) ttl(now instant) time.Duration {
	lease, keep := h.spec.Lease, time.Duration(0)
	if h.limit != 0 {
		lease = h.limit.sub(now)
	}
	if h.keepUntil != 0 {
		keep = h.keepUntil.sub(now)
	}
	return max(lease, keep, time.Millisecond)
}

// drop ends the claims from the given index on, and returns them.
func (h *hold) drop(from int) []*claim {
	dropped := h.claims[from:]
	h.claims = h.claims[:from:from]
	for _, c := range dropped {
		c.end()
	}
	return dropped
}

// Release implements [lockers.Lock].
func (h *hold) Release() error { return h.finish(true) }

// Abandon implements [lockers.Lock].
func (h *hold) Abandon() { _ = h.finish(false) } // nothing ran, so a loss does not matter

func (h *hold) finish(ran bool) error {
	l := h.l
	defer l.retire()

	l.mu.Lock()
	now := l.now()
	for _, c := range h.claims {
		c.expire(now)
	}
	h.started = false
	if h.handOff(now) {
		l.mu.Unlock()
		return nil
	}
	if b := h.offerPermit(now); b != nil {
		claims := h.drop(0)
		l.mu.Unlock()
		return b.passOn(l, claims, now.add(releasePatience))
	}
	var keepUntil instant
	if ran {
		keepUntil = h.keepUntil
	}
	lost, followed := h.lost, false
	for _, c := range h.claims {
		c.keepUntil = keepUntil
		followed = followed || c.lane != nil && c.lane.next() != nil
	}
	claims := h.drop(0)
	f := newRelease(claims, keepUntil)
	if f != nil {
		l.nameHeir(&f.ops[0])
		if followed {
			f.send() // before the next in the lane can queue its try
		}
	}
	l.mu.Unlock()
	switch {
	case f == nil || followed:
	case lost != nil:
		f.send()
	default:
		f.launch(soloRelease)
	}

	if lost != nil {
		_ = l.awaitRelease(f, keepUntil, now.add(briefPatience))
		return lost
	}
	return l.awaitRelease(f, keepUntil, now.add(releasePatience+perKey(claims)))
}

// Fence implements [lockers.Lock].
func (h *hold) Fence(ctx context.Context) (int64, error) {
	var failure error
	for range fenceTries {
		c, err := h.standing(nil)
		if err != nil {
			return 0, err
		}
		f := newFlight(Fence, c).send()
		select {
		case <-f.done:
		case <-ctx.Done():
			f.dropped.Store(true)
			return 0, context.Cause(ctx)
		}
		if failure = f.failure(); failure == nil {
			// After a hand-off the token still holds, but for someone else.
			if _, err := h.standing(&f.ops[0]); err != nil {
				return 0, err
			}
			return f.ops[0].Fence, nil
		}
	}
	return 0, unavailable(failure)
}

// standing returns the first claim if the hold still has it, going by the clock
// and by the server's answer to an op, if one is given.
func (h *hold) standing(answered *Op) (*claim, error) {
	h.l.mu.Lock()
	defer h.l.mu.Unlock()
	if h.started && len(h.claims) > 0 {
		c, now := h.claims[0], h.l.now()
		if answered != nil && !answered.OK {
			c.lose(errGone, now)
		}
		if c.expire(now); h.lost == nil {
			return c, nil
		}
	}
	if h.lost != nil {
		return nil, h.lost
	}
	return nil, errReleased
}
