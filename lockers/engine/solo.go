package engine

import (
	"slices"
	"time"
)

const (
	// soloTry bounds a try that its caller sends itself, and so how late that caller
	// notices a cancellation.
	soloTry = beatLength
	// soloRelease leaves time for a handshake of several steps, and then for a retry.
	soloRelease = releasePatience / 8
	// Beside a longer round trip than this, a sender's switches cost nothing.
	soloTrip = time.Millisecond
	// soloPause is how long callers leave the I/O to senders after it has failed them.
	soloPause  = time.Second
	maxSoloOps = 16
)

// A solo is a flight that its own caller carries, in a sender's place. Handing
// the ops of a lone caller to another goroutine and back would add half to the
// time of a call to a nearby server.
type solo struct {
	flight *flight
	pipe   *pipe
	trip   trip
}

// launch is send for a caller that holds no mutex, and can be kept for limit.
func (f *flight) launch(limit time.Duration) {
	if s, ok := f.solo(); ok {
		s.fly(limit)
	} else {
		f.send()
	}
}

// solo reserves the pipe for f, if f has no company to share a batch with and
// the server has just been quick.
func (f *flight) solo() (solo, bool) {
	r := f.claims[0].route
	p := r.calls
	if !p.calm.Load() || len(f.ops) > maxSoloOps || slices.ContainsFunc(f.claims, func(c *claim) bool { return c.route != r }) {
		return solo{}, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.busy > 0 || len(p.queue) > 0 {
		return solo{}, false
	}
	p.busy++
	return solo{f, p, p.depart()}, true
}

// fly returns with the flight finished, or sent the usual way.
func (s solo) fly(limit time.Duration) {
	f, l := s.flight, s.pipe.l
	batch, doubts := f.oneRef[:0], l.doubts.Load()
	for i := range f.ops {
		batch = append(batch, &f.ops[i])
		batch[i].sent, batch[i].doubts = s.trip.sent, doubts
	}
	// These stand if a hook of the driver's client panics.
	tried, failed, resend := true, true, true
	defer func() {
		if resend {
			for _, op := range batch {
				op.Err, op.OK, op.Retry, op.Ticket, op.Valid = nil, false, 0, 0, 0
				op.sent, op.again = 0, tried
			}
			f.send()
		} else {
			f.pending.Store(int32(len(batch)))
			s.pipe.finish(batch)
		}
		s.land(failed)
	}()
	tried = l.prompt.DoWithin(limit, batch)
	failed = tried && f.failure() != nil
	// A release that failed is retried as any other. A try may only have needed more
	// time, which is no failure yet.
	resend = !tried || failed && f.ops[0].Kind == Acquire
}

func (s solo) land(failed bool) {
	p := s.pipe
	p.mu.Lock()
	defer p.mu.Unlock()
	if failed {
		p.soloAfter = p.l.now().add(soloPause)
	}
	p.arrive(s.trip, true)
	if p.retire(); len(p.queue) > 0 {
		p.dispatch()
	}
}
