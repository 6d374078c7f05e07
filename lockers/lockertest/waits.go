package lockertest

import (
	"context"
	"errors"
	"time"

	"github.com/taglock/taglock/lockers"
)

// This file checks waiting, cancellation and the Caller protocol.

func busy(s *scene) {
	holder := s.take(s.rival, s.plain(0))
	for _, l := range []lockers.Locker{s.us, s.rival} {
		for _, wait := range []time.Duration{0, 2 * settle} {
			c := s.ask(l, s.long(wait)).fails(lockers.ErrBusy)
			s.WithinRange(c.answered, c.asked.Add(wait), c.asked.Add(wait+slack), "a wait of %v", wait)
		}
	}
	holder.release()
	s.take(s.us, s.long(patience)).release()
}

func independentKeys(s *scene) {
	holder := s.take(s.us, s.long(0))
	s.ask(s.us, s.long(patience)).waitsFor(0)
	for _, key := range []string{s.key + "2", s.key + ":2", s.key + "/2", s.key + " ", s.prefix + "K", s.prefix} {
		s.take(s.us, s.long(0), key).release()
		s.free(0, key)
	}
	holder.release()
}

func waitForever(s *scene) {
	holder := s.take(s.rival, s.plain(0))
	waiter := s.ask(s.us, s.long(lockers.Forever)).queued()
	holder.release()
	waiter.granted().release()
}

func waitOutlastsLease(s *scene) {
	holder := s.take(s.rival, s.plain(0))
	waiter := s.ask(s.us, s.short(patience)).pending(s.b.Lease * 3 / 2)
	holder.release()
	waiter.granted()
	s.taken()
	waiter.release()
}

func cancellation(s *scene) {
	ctx, cancel := context.WithCancel(s.t.Context())
	cancel()
	s.refuses(ctx, context.Canceled) // although the key is free

	holder := s.take(s.rival, s.plain(0))
	s.refuses(s.within(settle), context.DeadlineExceeded)
	for _, l := range []lockers.Locker{s.us, s.rival} {
		waiter := s.ask(l, s.long(lockers.Forever)).waitsFor(0)
		cancelled := time.Now()
		waiter.cancel()
		s.NotErrorIs(waiter.fails(context.Canceled).err, lockers.ErrBusy)
		s.Less(waiter.answered.Sub(cancelled), slack, "time to notice the cancellation")
	}
	holder.release()
	s.free(patience)
}

// refuses checks that a request under ctx fails with the context's error alone.
func (s *scene) refuses(ctx context.Context, want error) {
	s.t.Helper()
	h, err := Acquire(ctx, s.us, s.long(patience), s.key)
	if err == nil {
		h.Abandon()
	}
	s.ErrorIs(err, want)
	s.NotErrorIs(err, lockers.ErrBusy)
}

// A caller that cancels in the middle of its body keeps the lock until it returns.
func lockOutlivesContext(s *scene) {
	holder := s.take(s.us, s.short(0))
	holder.cancel()
	next := s.ask(s.rival, s.plain(patience)).pending(s.b.Lease * 5 / 4)
	holder.release()
	released := time.Now()
	s.Less(next.granted().answered.Sub(released), slack, "time for the next caller to enter")
}

// The release falls between a refused try and the wait, where a notice is easily missed.
func releaseJustBeforeWait(s *scene) {
	for _, l := range []lockers.Locker{s.us, s.rival} {
		holder := s.take(s.rival, s.plain(0))
		resume, goOn := context.WithTimeout(s.t.Context(), patience)
		s.t.Cleanup(goOn)
		waiter := s.askAs(&Caller{OnWaiting: func(int) error {
			<-resume.Done()
			return nil
		}}, l, s.long(patience)).waitsFor(0)
		holder.release() // hangs if Waiting was called under the backend's mutex
		s.NoError(resume.Err(), "Release had to wait for Waiting to return")
		goOn()
		released := time.Now()
		s.Less(waiter.granted().answered.Sub(released), slack, "time for the waiter to enter")
		waiter.release()
	}
}

func waitingCountsKeys(s *scene) {
	a, b, c, d := s.key+"a", s.key+"b", s.key+"c", s.key+"d"
	onB, onD := s.take(s.rival, s.plain(0), b), s.take(s.rival, s.plain(0), d)
	waiter := s.ask(s.us, s.long(patience), a, b, c, d).waitsFor(1)
	s.taken(a)
	s.free(patience, c) // holding a later key while waiting could close a circle
	onB.release()
	waiter.waitsFor(3)
	s.taken(c)
	onD.release()
	waiter.granted().release()
}

func waitingRefuses(s *scene) {
	refusal := errors.New("the caller will not wait")
	a, b := s.key+"a", s.key+"b"
	holder := s.take(s.rival, s.plain(0), b)
	for _, l := range []lockers.Locker{s.us, s.rival} {
		for _, keys := range [][]string{{b}, {a, b}} {
			s.askAs(&Caller{OnWaiting: func(taken int) error {
				if taken < len(keys)-1 {
					return nil // a slow answer about a free key
				}
				return refusal
			}}, l, s.long(patience), keys...).fails(refusal)
			s.free(patience, a)
		}
	}
	holder.release()
	s.free(patience, b)
}

// The end of the scene does the checking, once every timer has had its time.
func noInterruptAfterRelease(s *scene) {
	s.take(s.us, s.short(0)).release()
	s.take(s.us, s.short(0)).abandon()
	limited := s.short(0)
	if limited.NoRenew = true; s.us.Supports(limited) == nil {
		s.take(s.us, limited).release()
	}
	time.Sleep(s.b.Lease + settle)
	s.free(0)
}

func (c *call) abandon() {
	_ = c.giveBack(func() error {
		c.lock.Abandon()
		return nil
	})
}
