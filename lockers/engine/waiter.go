package engine

import (
	"context"
	"time"

	"github.com/taglock/taglock/lockers"
)

const (
	// A try is given this long to be answered even if the wait is shorter, and a
	// caller that does not wait at all is given longer: neither asked for a timeout.
	shortWaitGrace = 250 * time.Millisecond
	noWaitGrace    = 2 * time.Second

	// slowAnswer is when a try in flight starts to count as waiting.
	slowAnswer = 50 * time.Millisecond
)

// A waiter is the state of one Acquire. Only its goroutine uses it.
type waiter struct {
	*hold
	ctx      context.Context
	wanted   int // keys
	deadline instant
	grace    time.Duration
	closing  <-chan struct{}
	timer    *time.Timer

	announced int           // what the caller was last told by Waiting, or -1
	waited    bool          // some claims may have been confirmed long ago
	refused   bool          // the key in hand is known to be taken
	stray     bool          // a try that failed may yet reach the server
	failure   error         // why the last try failed, if it did
	trip      time.Duration // how long it took
	flying    *flight       // a try that has not been answered
}

func newWaiter(ctx context.Context, l *Locker, req *lockers.Request) waiter {
	h := &hold{l: l, spec: req.Spec, caller: req.Caller}
	h.claims = h.oneClaim[:0]
	w := waiter{
		hold:      h,
		ctx:       ctx,
		wanted:    len(req.Keys),
		deadline:  l.now().add(req.Spec.Wait),
		grace:     shortWaitGrace,
		closing:   l.closing,
		announced: -1,
	}
	if req.Spec.Wait == 0 {
		w.grace = noWaitGrace
	}
	return w
}

// await blocks until ready fires, which it reports, or the time is up. It fails
// if the caller's context ends or the backend closes.
func (w *waiter) await(ready <-chan struct{}, until instant) (bool, error) {
	if err := w.ctx.Err(); err != nil { // or a wait that follows another would miss it for a second beat
		return false, err
	}
	if until.sub(w.l.now()) > 2*beatLength && w.l.soon(ready) {
		err := w.interrupted()
		return err == nil, err
	}
	if left := until.sub(w.l.now()); w.timer == nil {
		w.timer = time.NewTimer(left)
	} else {
		w.timer.Reset(left)
	}
	for {
		select {
		case <-ready:
			return true, nil
		case <-w.timer.C:
			select {
			case <-ready: // both were due
				return true, nil
			default:
				return false, nil
			}
		case <-w.ctx.Done():
			return false, w.ctx.Err()
		case <-w.closing:
			if !w.caller.Nested() {
				return false, lockers.ErrClosed
			}
			w.closing = nil
		}
	}
}

// interrupted reports what a wait that did not watch for it would have missed.
func (w *waiter) interrupted() error {
	err := w.ctx.Err()
	if err == nil && w.l.isClosing.Load() && !w.caller.Nested() {
		return lockers.ErrClosed
	}
	return err
}

func (w *waiter) stopTimer() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

// announce tells the caller that it is about to wait while holding taken keys.
func (w *waiter) announce(taken int) error {
	w.waited = true
	if w.announced == taken {
		return nil
	}
	w.announced = taken
	return w.caller.Waiting(taken)
}

// perKey is the extra time that a server is allowed for many keys.
func perKey(claims []*claim) time.Duration { return time.Duration(len(claims)) * time.Millisecond }

func (w *waiter) expired() bool { return w.l.now() >= w.deadline }

// verdict is the error for a wait that has run out. It is ErrBusy only if the
// lock is known to be taken, since callers skip work on the strength of that.
func (w *waiter) verdict() error {
	switch {
	case w.failure != nil:
		return unavailable(w.failure)
	case w.refused:
		return lockers.ErrBusy
	}
	return unavailable(errNoAnswer)
}

// giveBack ends the claims from the given index on. This is the one place that
// settles "cancelled while being granted": whatever a try in flight brings is
// released when it arrives.
func (w *waiter) giveBack(from int) {
	l, try := w.l, w.flying
	w.flying = nil
	l.mu.Lock()
	if try != nil {
		try.dropped.Store(true)
	}
	if try != nil && w.failure != nil {
		for _, c := range try.claims {
			if c.lane != nil && !c.held {
				c.lane.failure = w.failure
			}
		}
	}
	patience := shortWaitGrace + perKey(w.claims[from:])
	if w.failure != nil {
		patience = briefPatience
	}
	claims := w.drop(from)
	if from == 0 {
		w.lost, w.keepUntil, w.stray = nil, 0, false
	}
	if try != nil {
		l.mu.Unlock()
		within(briefPatience, l.releaseLater(try, claims, 0))
		return
	}
	f := sendRelease(claims, 0)
	l.mu.Unlock()
	_ = l.awaitRelease(f, 0, l.now().add(patience)) // retried if need be
}
