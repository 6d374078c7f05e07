package engine

import (
	"container/list"
	"time"
)

// An offer is a grant that the server made by itself: see [Host.Grant].
type offer struct {
	ticket int64
	ttl    time.Duration
}

// expect lets releases in this process name c as their heir. It is called with l.mu
// held, as is nameHeir.
func (c *claim) expect() {
	if c.heir != nil || !renewable(c.spec) {
		return
	}
	if c.lane.heirs == nil {
		c.lane.heirs = list.New()
	}
	// The callers of one batch hear of their refusals in any order.
	for e := c.lane.heirs.Back(); e != nil; e = e.Prev() {
		if e.Value.(*claim).token.serial < c.token.serial {
			c.heir = c.lane.heirs.InsertAfter(c, e)
			return
		}
	}
	c.heir = c.lane.heirs.PushFront(c)
}

// nameHeir completes the release of a lock with the waiter most likely to be next.
func (l *Locker) nameHeir(release *Op) {
	class := laneFor(release.Spec)
	if class == exclusiveLane {
		return // its waiters are not at the server yet
	}
	if ln := l.lanes[class].entries[release.Key]; ln != nil && ln.heirs != nil && ln.heirs.Len() > 0 {
		c := ln.heirs.Front().Value.(*claim)
		release.Heir, release.HeirTTL = c.token.text, c.spec.Lease
	}
}

// inherit reports whether c is now held by an offer for the place that its last try got.
func (w *waiter) inherit(c *claim, refused *Op) bool {
	w.l.mu.Lock()
	defer w.l.mu.Unlock()
	if refused.Err != nil || refused.Ticket == 0 || refused.Ticket != c.offer.ticket || c.doubted > refused.doubts {
		return false
	}
	// The grant came after the try, so both spans count from when that was sent.
	lease, valid := w.spec.Lease, max(refused.Place, c.offer.ttl)
	if !renewable(w.spec) || valid > lease+time.Millisecond {
		return false // a try sets the time that these need
	}
	// It is as good as a whole lease that began earlier. So, as with any grant, no
	// body starts with under half of its lease left.
	grant := Op{TTL: lease, sent: refused.sent.add(min(valid-lease, 0)), doubts: refused.doubts}
	now := w.l.now()
	if c.confirmed = grant.sent; !c.accept(&grant, w.trip, now) {
		return false
	}
	w.took(len(w.claims), now)
	return true
}
