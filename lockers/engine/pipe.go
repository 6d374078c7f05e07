package engine

import (
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// opTimeout bounds one call of the driver, where its client lets it.
	opTimeout = 5 * time.Second
	// senderSpacing is the default for [Config.Spacing].
	senderSpacing = 60 * time.Microsecond
	// minStall is the least time after which a batch stops holding up the next.
	minStall = 15 * time.Millisecond
	// stages is how many batches a crowd is split into, with [Config.Overlap]: one
	// with its callers, one with the server, and one between them.
	stages = 3
	// crowdDecay is how much of a crowd's size is remembered from one batch to the next.
	crowdDecay = 0.99
	// workTrip is how much of a round trip may be work, with [Config.Overlap], rather
	// than distance. More batches would only add to that work.
	workTrip = 300 * time.Microsecond
)

// A pipe carries ops to the driver by group commit: what queues up while one
// batch is in flight goes out as the next. Senders do the I/O, so callers can
// leave on time whatever the driver's client does. A [solo] is the exception.
type pipe struct {
	l      *Locker
	kick   chan struct{} // wakes a parked sender; it has room for every busy one
	renews bool

	answered atomic.Bool // an Acquire has been, since the breaker last looked
	calm     atomic.Bool // the last batch was one flight's, and quick

	mu        sync.Mutex
	queue     []*Op
	flying    int           // ops that senders have taken from it
	crowd     float64       // the recent peak of those and the queue, which misses ops whose callers are running
	busy      int           // senders at work
	stalled   int           // those of them that the stall timer has given up on
	epoch     int           // how often it has
	parked    int           // senders that are kept, for their grown stacks
	floor     time.Duration // about the shortest recent round trip
	lastSend  instant
	soloAfter instant
	watching  bool // the stall timer is set
}

func newPipe(l *Locker) *pipe { return &pipe{l: l, kick: make(chan struct{}, l.cfg.Senders)} }

func (p *pipe) submit(ops []Op) {
	if p.l.cfg.Batch == 0 {
		for i := range ops {
			p.l.senders.Go(func() {
				batch := []*Op{&ops[i]}
				p.carry(batch, p.l.now())
				p.finish(batch)
			})
		}
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	before := len(p.queue)
	for i := range ops {
		p.queue = append(p.queue, &ops[i])
	}
	// If ops were waiting, a sender or the stall timer is already on its way.
	if share := p.share(); before == 0 || before < share && share <= len(p.queue) {
		p.dispatch()
	}
}

// share is how many queued ops are worth a batch without waiting for the others to
// return. Left to itself, a crowd gathers in one batch, and then the server idles
// while the callers run, and they while it does.
func (p *pipe) share() int {
	if p.l.cfg.Overlap == 0 || p.renews {
		return math.MaxInt
	}
	return min(max(p.l.cfg.Overlap, int(p.crowd)/stages), p.l.cfg.Batch)
}

// needs reports whether the queue calls for a sender besides that many. While round
// trips are short, few senders make for large batches. When they are long, a queued
// op would idle for half of one, so more batches fly at once.
func (p *pipe) needs(others int) bool {
	distance := p.floor
	if p.l.cfg.Overlap > 0 {
		distance = max(distance-workTrip, 0)
	}
	width := 1 + int(distance/p.l.cfg.Spacing)
	return others < p.l.cfg.Senders && (others-p.stalled < width || len(p.queue) >= p.share())
}

// dispatch finds a sender for the queue.
func (p *pipe) dispatch() {
	if !p.needs(p.busy) {
		p.watch()
		return
	}
	p.busy++
	if p.parked > 0 {
		p.parked--
		p.kick <- struct{}{}
		return
	}
	p.l.senders.Go(p.run)
}

// watch sees to it that one silent connection does not hold up the queue.
func (p *pipe) watch() {
	if p.watching {
		return
	}
	p.watching = true
	patience := max(minStall, 2*p.floor)
	time.AfterFunc(patience, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.watching = false
		if len(p.queue) == 0 || p.l.ctx.Err() != nil {
			return
		}
		if p.l.now().sub(p.lastSend) >= patience {
			p.stalled = p.busy
			p.epoch++
		}
		p.dispatch()
	})
}

// run is a sender. It is counted in busy except while it is parked.
func (p *pipe) run() {
	var batch []*Op
	for {
		p.mu.Lock()
		if !p.renews && p.l.active.Load() > 1 && len(p.queue) < p.share() && p.needs(p.busy-1) {
			p.mu.Unlock()
			runtime.Gosched() // callers that are ready to run join this batch
			p.mu.Lock()
		}
		if len(p.queue) == 0 || !p.needs(p.busy-1) {
			if !p.park() {
				return
			}
			continue
		}
		batch = p.take(batch[:0])
		trip := p.depart()
		p.mu.Unlock()

		alone := batch[0].flight == batch[len(batch)-1].flight
		p.carry(batch, trip.sent)

		p.mu.Lock()
		p.flying -= len(batch) // before its callers queue again, or they would count twice
		p.arrive(trip, alone)
		p.mu.Unlock()
		p.finish(batch)
		clear(batch)
	}
}

// take moves the next batch out of the queue. It is called with p.mu held.
func (p *pipe) take(batch []*Op) []*Op {
	p.crowd = max(p.crowd*crowdDecay, float64(p.flying+len(p.queue)))
	n := min(len(p.queue), p.l.cfg.Batch)
	if share := p.share(); n/2 >= share {
		n = share
	}
	batch = append(batch, p.queue[:n]...)
	p.flying += n
	switch {
	case cap(p.queue) <= 4*p.l.cfg.Batch:
		p.queue = slices.Delete(p.queue, 0, n)
	case n == len(p.queue):
		p.queue = nil
	default: // too long to move up
		clear(p.queue[:n])
		p.queue = p.queue[n:]
	}
	if len(p.queue) > 0 {
		p.dispatch()
	}
	return batch
}

// A trip is one batch's time at the driver. p.mu is held as it departs and arrives.
type trip struct {
	epoch int
	sent  instant
}

func (p *pipe) depart() trip {
	p.lastSend = p.l.now()
	return trip{p.epoch, p.lastSend}
}

func (p *pipe) arrive(t trip, alone bool) {
	if t.epoch != p.epoch {
		p.stalled = max(p.stalled-1, 0)
	}
	now := p.l.now()
	took := now.sub(t.sent)
	p.floor = min(took, p.floor+p.floor/8+10*time.Microsecond)
	calm := p.l.prompt != nil && alone && len(p.queue) == 0 && took < soloTrip && now >= p.soloAfter
	if p.calm.Load() != calm {
		p.calm.Store(calm)
	}
}

// retire takes a sender off the count. It is called with p.mu held.
func (p *pipe) retire() {
	p.busy--
	p.stalled = min(p.stalled, p.busy)
}

// park unlocks p.mu and reports whether the sender has been given more work. One
// waits for as long as it takes, and any others until the end of the beat.
func (p *pipe) park() bool {
	if p.retire(); len(p.queue) > 0 {
		p.watch()
	}
	p.parked++
	spare := p.parked > 1
	p.mu.Unlock()
	over := p.l.ctx.Done()
	if spare {
		over = p.l.beat().over
	}
	select {
	case <-p.kick:
		return true
	case <-over:
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.parked > 0 {
		p.parked--
		return false
	}
	<-p.kick // it was kicked in the same moment
	return true
}

// carry has the driver do the ops that are still wanted.
func (p *pipe) carry(batch []*Op, sent instant) {
	stopped, doubts := p.l.ctx.Err() != nil, p.l.doubts.Load()
	wanted := 0 // they move to the front, in their order
	for i, op := range batch {
		if p.renews {
			op.flight.left.Store(true)
		}
		if stopped || op.flight.dropped.Load() {
			op.Err = errNotSent
			continue
		}
		op.sent, op.doubts = sent, doubts
		batch[wanted], batch[i] = op, batch[wanted]
		wanted++
	}
	if wanted > 0 {
		p.l.driver.Do(p.l.beat().io, batch[:wanted:wanted])
	}
}

func (p *pipe) finish(batch []*Op) {
	if p.renews {
		// Once for the batch. With thousands of timers queuing for the mutex, a turn
		// for each renewal would leave them unconfirmed until their leases ended.
		p.l.mu.Lock()
		defer p.l.mu.Unlock()
	}
	for _, op := range batch {
		if op.Kind == Acquire && op.Err == nil && !p.answered.Load() {
			p.answered.Store(true)
		}
		op.finish()
	}
}
