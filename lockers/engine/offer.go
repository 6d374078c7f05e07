package engine

import "time"

// An offer is a grant that the server made by itself: see [Host.Grant].
type offer struct {
	ticket int64
	ttl    time.Duration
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
	if c.confirmed = grant.sent; !c.accept(&grant, now) {
		return false
	}
	w.took(len(w.claims), now)
	return true
}
