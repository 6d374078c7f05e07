package engine

import (
	"container/list"
	"time"

	"github.com/taglock/taglock/lockers"
)

const (
	// A lock passes between local callers at most this often, and for this many
	// round trips' time within these bounds, before it goes back to the server,
	// where other processes are ahead in the queue. Changing hands there takes
	// about two round trips.
	maxHandOffs = 256
	turnTrips   = 20
	minTurn     = 6 * time.Millisecond
	maxTurn     = 50 * time.Millisecond

	// How many callers of one process contend for a key at the server at once.
	fairWidth   = 1024
	sharedWidth = 64
)

type laneClass uint8

const (
	exclusiveLane laneClass = iota
	fairLane
	readLane
	permitLane
	laneClasses
)

func laneFor(spec *lockers.Spec) laneClass {
	switch {
	case spec.Fair:
		return fairLane
	case spec.Read:
		return readLane
	case spec.Permits > 1:
		return permitLane
	}
	return exclusiveLane
}

// A lane is the local queue in front of the server for one key and kind of
// caller. An exclusive claim stays in its lane until it is released; the others
// leave when they are granted. A lane saves traffic: the server alone excludes.
type lane struct {
	key    string
	queue  *list.List // of *turn; made for the first
	heirs  *list.List // of *claim: those inside with a ticket, oldest first
	inside int32
	class  laneClass

	// What those inside last heard, so that those behind can say why they failed.
	taken   bool
	failure error
	// full is the Permits of the last try that was refused, or 0 if one has been found free since.
	full int
}

// A turn is a place in a lane's queue.
type turn struct {
	hold     *hold
	lane     *lane
	place    *list.Element
	ready    chan struct{}
	admitted bool
	handed   *claim // the lock itself, if it was handed off
	baton    *baton
	yield    bool // this process has just had the lock
}

// enter returns key's lane, and takes room in it for a claim if there is any.
// It is called with l.mu held, as is everything in this file.
func (l *Locker) enter(key string, spec *lockers.Spec) (ln *lane, entered bool) {
	class := laneFor(spec)
	if ln = l.lanes[class].entries[key]; ln == nil {
		ln = &lane{key: key, class: class}
		l.lanes[class].put(key, ln)
	}
	if !ln.fill(l.width(ln, spec)) {
		return ln, false
	}
	ln.inside++
	return ln, true
}

// width is how many claims a caller with spec expects ln to let through.
func (l *Locker) width(ln *lane, spec *lockers.Spec) int {
	switch ln.class {
	case fairLane:
		return fairWidth
	case readLane:
		return sharedWidth
	case permitLane:
		width := min(spec.Permits, sharedWidth)
		// Each contender waits out a turn of all those before it, so few are sent to a
		// full key. A caller in a hurry could not wait to learn that it has emptied.
		if l.cfg.Donors && spec.Permits <= ln.full && spec.Wait >= shortWaitGrace {
			return (width + 3) / 4
		}
		return width
	}
	return 1
}

// fill admits waiters up to width, and reports whether there is room left.
func (ln *lane) fill(width int) bool {
	if ln.class == permitLane && int(ln.inside) < width {
		ln.taken = false // somebody is about to find out
	}
	for t := ln.next(); t != nil && int(ln.inside) < width; t = ln.next() {
		ln.inside++
		t.admit()
	}
	return int(ln.inside) < width
}

func (ln *lane) join(h *hold) *turn {
	if ln.queue == nil {
		ln.queue = list.New()
	}
	t := &turn{hold: h, lane: ln, ready: make(chan struct{})}
	t.place = ln.queue.PushBack(t)
	return t
}

func (ln *lane) next() *turn {
	if ln.queue == nil || ln.queue.Len() == 0 {
		return nil
	}
	return ln.queue.Front().Value.(*turn)
}

func (t *turn) admit() {
	t.lane.queue.Remove(t.place)
	t.admitted = true
	close(t.ready)
}

// leaveLane gives c's room to the next in line.
func (c *claim) leaveLane() {
	ln := c.lane
	if ln == nil {
		return
	}
	if c.lane = nil; c.heir != nil {
		ln.heirs.Remove(c.heir)
		c.heir = nil
	}
	if ln.inside--; ln.class == permitLane && !c.held {
		ln.taken = ln.full > 0 // it may have left before it found out
	}
	if t := ln.next(); t != nil {
		t.yield = c.held && ln.class == exclusiveLane
		ln.fill(c.l.width(ln, t.hold.spec))
	}
	if ln.inside == 0 {
		c.l.lanes[ln.class].remove(ln.key)
	}
}

// handOff passes h's lock to the next local waiter with no round trip, if that
// is safe and does not keep other processes out for too long.
func (h *hold) handOff(now instant) bool {
	if len(h.claims) != 1 || h.lost != nil {
		return false
	}
	c := h.claims[0]
	if c.lane == nil { // not exclusive, or fair
		return false
	}
	t := c.lane.next()
	if t == nil || !renewable(h.spec) || !renewable(t.hold.spec) || h.spec.Lease != t.hold.spec.Lease {
		return false
	}
	if c.inDoubt() || c.deadline.sub(now) < c.span/2 || c.turnIsOver(now) {
		return false
	}
	c.handOffs++
	h.claims = nil
	c.hold, t.handed = t.hold, c
	t.admit()
	return true
}

func (c *claim) turnIsOver(now instant) bool { return c.handOffs >= maxHandOffs || now >= c.turnEnds }

func renewable(spec *lockers.Spec) bool { return !spec.NoRenew && spec.Hold == 0 }
