package engine

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// releasePatience is how long a caller waits for its release to be confirmed.
	releasePatience = 2 * time.Second
	// briefPatience replaces it when the server may already be silent.
	briefPatience = 50 * time.Millisecond

	minBackoff = 5 * time.Millisecond
	maxBackoff = 500 * time.Millisecond
)

var errNoAnswer = errors.New("no answer in time")

// sendRelease gives back the ended claims that the server may know of, keeping
// those that it granted until keepUntil. It returns nil if there are none.
func sendRelease(claims []*claim, keepUntil instant) *flight {
	f := newRelease(claims, keepUntil)
	if f != nil {
		f.send()
	}
	return f
}

// newRelease is the flight for sendRelease, or nil.
func newRelease(claims []*claim, keepUntil instant) *flight {
	unknown := func(c *claim) bool { return !c.onServer }
	if slices.ContainsFunc(claims, unknown) {
		claims = slices.DeleteFunc(slices.Clone(claims), unknown)
	}
	if len(claims) == 0 {
		return nil
	}
	f := newFlight(Release, claims...)
	if keepUntil != 0 {
		keep := max(keepUntil.sub(claims[0].l.now()), 0)
		for i := range f.ops {
			f.ops[i].TTL = keep
		}
	}
	return f
}

// awaitRelease waits for f until the given time. What is unconfirmed by then is
// retried in the background.
func (l *Locker) awaitRelease(f *flight, keepUntil, until instant) error {
	if f == nil {
		return nil
	}
	failure := errNoAnswer
	var lost error
	if f.soon(l) || within(until.sub(l.now()), f.done) {
		failure = f.failure()
		for i, c := range f.claims {
			// Past the deadline the key may have run out after the body, not under it.
			if op := &f.ops[i]; op.Err == nil && !op.OK && l.now() < c.deadline {
				lost = errGone
			}
		}
		if failure == nil {
			f.recycle()
		}
	}
	if failure != nil {
		confirmed := make(chan struct{})
		l.cleanup.Go(func() {
			if l.retryRelease(f, keepUntil) {
				close(confirmed)
			}
		})
		if !within(until.sub(l.now()), confirmed) && lost == nil {
			return unavailable(failure)
		}
	}
	return lost
}

// releaseLater gives ended claims back in the background. If a try is still in
// flight it waits for that first, since a release that overtook it would miss
// the grant. The channel is closed when the work is over.
func (l *Locker) releaseLater(try *flight, claims []*claim, keepUntil instant) <-chan struct{} {
	over := make(chan struct{})
	l.cleanup.Go(func() {
		defer close(over)
		if try != nil {
			if !l.awaitFlight(try) {
				return
			}
			for i, c := range try.claims {
				c.onServer = c.onServer || try.ops[i].mayBeOnServer()
			}
		}
		if f := sendRelease(claims, keepUntil); f != nil {
			l.retryRelease(f, keepUntil)
		}
	})
	return over
}

// retryRelease repeats the ops of f that fail, until the server would have
// dropped the claims by itself. It reports whether all were confirmed.
func (l *Locker) retryRelease(f *flight, keepUntil instant) bool {
	first := f.claims[0]
	giveUp := l.now().add(first.spec.Lease)
	if first.wasGranted() {
		giveUp = max(giveUp, l.now().add(first.spec.Hold))
	}
	for failures := 0; l.awaitFlight(f); failures++ {
		var failed []*claim
		for i, c := range f.claims {
			// An unfit server would refuse again, and most likely refused the try too.
			if err := f.ops[i].Err; err != nil && (c.wasGranted() || !errors.Is(err, ErrUnfit)) {
				failed = append(failed, c)
			}
		}
		if len(failed) == 0 {
			return true
		}
		if !l.cfg.Sessions && l.now() > giveUp {
			break
		}
		if within(backoff(failures), l.ctx.Done()) {
			break
		}
		f = sendRelease(failed, keepUntil)
	}
	return false
}

// awaitFlight reports whether f finished before the engine stopped.
func (l *Locker) awaitFlight(f *flight) bool {
	if f.pending.Load() == 0 { // its done may have been received already
		return true
	}
	select {
	case <-f.done:
		return true
	case <-l.ctx.Done():
		return false
	}
}

func backoff(failures int) time.Duration {
	return jitter(min(minBackoff<<min(failures, 10), maxBackoff))
}

// jitter returns between three quarters of d and all of it.
func jitter(d time.Duration) time.Duration { return d - rand.N(d/4+1) }
