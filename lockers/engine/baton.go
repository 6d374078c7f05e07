package engine

import (
	"cmp"
	"errors"
)

// batonPatience is how long a donor leaves its release to the waiter.
const batonPatience = releasePatience / 8

// A baton is a permit on its way to the next local waiter. It is no hand-off: the
// server takes the permit from one token and grants it to another, in one op that
// the waiter sends. See [Op.Donor].
type baton struct {
	donor    Op // in no flight, which might be recycled before the try is sent
	handOffs int32
	turnEnds instant
	over     chan struct{}

	taken, unknown bool // the outcome, set before over is closed
}

// offerPermit gives the next local waiter a baton for h's permit, or returns nil.
// It is called with l.mu held.
func (h *hold) offerPermit(now instant) *baton {
	if laneFor(h.spec) != permitLane || !h.l.cfg.Donors || len(h.claims) != 1 || h.lost != nil || h.spec.Hold > 0 {
		return nil
	}
	c := h.claims[0]
	ln := h.l.lanes[permitLane].entries[c.key]
	if ln == nil || ln.next() == nil || c.turnIsOver(now) {
		return nil
	}
	t := ln.next()
	t.baton = &baton{
		donor:    Op{Kind: Release, Key: c.key, Token: c.token.text, Spec: c.spec},
		handOffs: c.handOffs + 1, turnEnds: c.turnEnds, over: make(chan struct{}),
	}
	ln.inside++
	t.admit()
	return t.baton
}

// passOn waits for the waiter's try, and releases the donor's claims unless that took them.
func (b *baton) passOn(l *Locker, claims []*claim, until instant) error {
	answered := l.soon(b.over) || within(batonPatience, b.over)
	if answered && b.taken {
		return nil
	}
	err := l.awaitRelease(sendRelease(claims, 0), 0, until)
	if errors.Is(err, errGone) && (!answered || b.unknown) {
		return nil // the try may have taken it after all
	}
	return err
}

// relieve tries to get the claim at index in the stead of t's donor, and reports
// whether it did.
func (w *waiter) relieve(t *turn, index int) (bool, error) {
	b, c := t.baton, w.claims[index]
	b.unknown = true // if Waiting panics
	f, err := w.ask(index, 0, &b.donor)
	switch try := cmp.Or(f, w.flying); {
	case try == nil:
		b.unknown = false
	case try.pending.Load() == 0:
		op := &try.ops[0]
		b.taken, b.unknown = op.Err == nil && op.OK, op.Err != nil || op.again
	}
	if t.dropBaton(); err != nil {
		return false, err
	}
	// A refusal is about the donor, and does not show that the key is taken.
	if op := &f.ops[0]; op.Err == nil && !op.OK || !w.settle(c, op) {
		return false, nil
	}
	f.recycle()
	w.l.mu.Lock()
	defer w.l.mu.Unlock()
	c.handOffs, c.turnEnds = b.handOffs, b.turnEnds
	return true, nil
}

// dropBaton is for t's own goroutine, once t has left the queue.
func (t *turn) dropBaton() {
	if t.baton != nil {
		close(t.baton.over)
		t.baton = nil
	}
}
