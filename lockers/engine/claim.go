package engine

import (
	"container/list"
	"fmt"
	"time"

	"github.com/taglock/taglock/lockers"
)

// maxRenewPause is the longest pause after a renewal that failed.
const maxRenewPause = 500 * time.Millisecond

var (
	errGone    = fmt.Errorf("%w: the server no longer has it", lockers.ErrLost)
	errExpired = fmt.Errorf("%w: no renewal was confirmed within the lease", lockers.ErrLost)
	errLimit   = fmt.Errorf("%w: the lease ended, and renew=false", lockers.ErrLost)
)

// A claim is one token's stake in one key, from the first try to the release.
// A hand-off moves it from one hold to another. Its methods are called with
// l.mu held, except tick, which takes it.
type claim struct {
	l     *Locker
	key   string
	token *token
	spec  *lockers.Spec
	route *route
	wake  chan struct{} // made when it first has to wait
	offer offer         // from the latest [Host.Grant]

	hold      *hold
	lane      *lane
	heir      *list.Element // its place in lane.heirs
	onServer  bool          // the server may have something under this token
	held      bool          // granted and not yet given back
	lost      bool
	seat      int32 // in token.claims
	handOffs  int32
	turnEnds  instant // no hand-off after this; zero until it is granted
	keepUntil instant // set by a release that leaves a Hold

	span      time.Duration // how long one confirmation is good for
	confirmed instant       // when the latest confirmed op was sent
	doubted   uint64        // Locker.doubts at the last reason to check
	checked   uint64        // and at the latest confirmed op
	deadline  instant       // the server has the claim at least until then, plus a margin
	renewAt   instant
	renewing  int     // renewals in flight
	renewal   *flight // the latest of them
	timer     *time.Timer
}

// end forgets the claim in this process. The server is the caller's business.
func (c *claim) end() {
	c.leaveLane()
	c.held = false
	if c.timer != nil {
		c.timer.Stop()
	}
	c.leaveToken()
}

// mayBeOnServer reports whether an Acquire can have left something there.
func (op *Op) mayBeOnServer() bool {
	return op.again || op.sent != 0 && (op.Err != nil || op.OK || op.Place > 0)
}

// accept takes a granted Acquire, unless the reply came too late to rely on.
// trip is the time that a try has been seen to take.
func (c *claim) accept(op *Op, trip time.Duration, now instant) bool {
	c.confirm(op)
	if now.sub(op.sent) > c.span/2 {
		return false
	}
	c.held, c.turnEnds = true, now.add(min(max(turnTrips*trip, minTurn), maxTurn))
	ln := c.lane
	ln.failure = nil
	if ln.class != permitLane {
		ln.taken = ln.class == exclusiveLane
	} else if c.wake == nil && op.Donor == nil {
		ln.full = 0 // a permit that was waited for, or had from a donor, is no sign of a free one
	}
	if ln.class != exclusiveLane {
		c.leaveLane()
	}
	c.armLater(now)
	return true
}

// confirm moves the deadline. It counts from when op was sent, because the
// server may have started the lease at any moment since.
func (c *claim) confirm(op *Op) {
	c.span = c.spec.Lease
	valid := min(op.TTL, c.span)
	if op.Valid > 0 {
		c.span, valid = op.Valid, op.Valid
	}
	if op.sent < c.confirmed {
		return
	}
	c.confirmed, c.checked = op.sent, max(c.checked, op.doubts)
	c.deadline = op.sent.add(valid - lockers.DriftMargin(c.span))

	// Renewals fall on a grid, so that many locks share a batch.
	due := op.sent.add(c.span / 3)
	c.renewAt = due - (due-birth)%instant(max(c.span/24, 1))
	if c.inDoubt() {
		c.renewAt = op.sent
	}
}

func (c *claim) wasGranted() bool { return c.turnEnds != 0 }

func (c *claim) inDoubt() bool { return c.doubted > c.checked }

// doubt has the claim ask the server at once: again if it is waiting, and whether
// it still stands if it is granted, or its grant is on the way.
func (c *claim) doubt(now instant) {
	c.doubted = c.l.doubts.Add(1)
	switch {
	case !c.held:
		c.rouse()
	case !c.lost && c.renewing < 2:
		c.renew(now)
		c.arm(now)
	}
}

func (c *claim) rouse() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// expiry is when the holder must be told of a loss, if nothing is confirmed.
func (c *claim) expiry() (instant, error) {
	if limit := c.hold.limit; limit != 0 {
		if end := limit.add(-lockers.DriftMargin(c.spec.Lease)); end <= c.deadline.add(time.Millisecond) {
			return min(end, c.deadline), errLimit
		}
	}
	return c.deadline, errExpired
}

// expire reports the loss if it is due. Whoever relies on the claim calls it
// first, since the timer runs late in a process that was paused.
func (c *claim) expire(now instant) {
	if at, cause := c.expiry(); now >= at {
		c.lose(cause, now)
	}
}

func (c *claim) lose(cause error, now instant) {
	if c.lost || !c.held {
		return
	}
	c.lost = true
	if h := c.hold; h.lost == nil {
		h.lost = cause
		if h.started {
			h.caller.Interrupt(cause)
		}
	}
	c.arm(now)
}

// arm sets the timer for the next thing that is due.
func (c *claim) arm(now instant) {
	next := c.hold.limit
	if !c.lost {
		next, _ = c.expiry()
		next = min(next, c.renewAt)
	}
	switch {
	case next == 0: // a timer that is still set will find nothing to do
	case c.timer == nil:
		c.timer = time.AfterFunc(next.sub(now), c.tick)
	default:
		c.timer.Reset(next.sub(now))
	}
}

func (c *claim) tick() {
	c.l.mu.Lock()
	defer c.l.mu.Unlock()
	if !c.held {
		return
	}
	now := c.l.now()
	c.expire(now)
	if h := c.hold; h.limit != 0 && now >= h.limit {
		// The lease was a hard limit: others need not wait for the body any longer.
		c.l.releaseLater(nil, h.drop(0), h.keepUntil)
		return
	}
	if !c.lost && now >= c.renewAt {
		c.renew(now)
	}
	c.arm(now)
}

// renew sends a renewal. Another follows if this one stays unanswered, since a
// silent connection gives no error in time.
func (c *claim) renew(now instant) {
	// The pause grows, or the copies would swamp a server that is merely slow.
	c.renewAt = now.add(max(c.span/6*time.Duration(1+c.renewing), time.Millisecond))
	if c.renewal != nil && !c.renewal.left.Load() {
		return // one more in the queue would only lengthen a backlog
	}
	c.renewing++
	f := newFlight(Renew, c)
	c.renewal = f
	f.left.Store(false)
	f.ops[0].TTL = c.hold.ttl(now)
	f.then = func() { c.renewed(&f.ops[0]) }
	f.send()
}

func (c *claim) renewed(op *Op) {
	c.renewing--
	if c.keepUntil != 0 {
		// This renewal may have overtaken the release, and stretched the hold to a lease.
		c.l.releaseLater(nil, []*claim{c}, c.keepUntil)
	}
	c.settleRenewal(op, c.l.now())
}

func (c *claim) settleRenewal(op *Op, now instant) {
	switch {
	case !c.held || c.lost:
		return
	case op.Err != nil:
		c.renewAt = min(c.renewAt, now.add(min(c.span/12, maxRenewPause)))
	case op.OK:
		c.confirm(op)
	default:
		c.lose(errGone, now)
	}
	c.arm(now)
}
