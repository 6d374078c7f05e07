package lockertest

import (
	"context"
	"time"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/lockers"
)

// This file checks what happens when the network or the store fails. A dead
// client is one whose link has gone silent.

func swallowedRenewals(s *scene) {
	l, link := s.relayed()
	holder := s.take(l, s.short(0))
	fence := holder.fence()
	next := s.ask(s.rival, s.plain(patience)).waitsFor(0)
	link.silence()
	next.granted()
	s.ErrorIs(holder.Cause(), lockers.ErrLost, "the rival entered before the holder was told")
	fence = s.rises(fence, next)

	// The holder comes back, as a process that was paused would.
	link.heal()
	s.noFenceAbove(fence, holder)
	holder.lost()
	s.ask(s.us, s.plain(0)).fails(lockers.ErrBusy)
	next.release()
}

// noFenceAbove checks that a former holder cannot pass for the present one.
func (s *scene) noFenceAbove(fence int64, former *call) {
	s.t.Helper()
	if stale, err := former.lock.Fence(s.within(slack)); err == nil {
		s.Less(stale, fence, "a former holder's fence must be below the present one's")
	}
}

func oneRenewalFails(s *scene) {
	l, link := s.relayed()
	spec := s.short(0)
	if !s.b.FixedLease {
		spec.Lease = max(spec.Lease, 3*time.Second) // reconnecting must fit into half of it
	}
	holder := s.take(l, spec)
	link.silence()
	time.Sleep(time.Until(holder.asked.Add(spec.Lease * 2 / 5))) // the first renewal is due after a third
	link.heal()
	s.ask(s.rival, s.plain(spec.Lease*3/4)).fails(lockers.ErrBusy)
	holder.release()
}

// unanswered starts a request whose reply the link holds back.
func (s *scene) unanswered(spec *lockers.Spec) (*call, link) {
	s.t.Helper()
	l, link := s.relayed()
	link.hold(relay.Replies)
	return s.ask(l, spec).pending(settle), link
}

func lateGrant(s *scene) {
	late, link := s.unanswered(s.short(patience))
	link.hold(relay.Both)
	holder := s.take(s.rival, s.plain(patience))
	link.heal()
	if happens(late.done, 2*settle) {
		s.Error(late.err, "a grant that had run out was passed on")
	}
	holder.release()
	if late.result() == nil {
		s.taken()
	}
}

func cancelWhileGranted(s *scene) {
	c, link := s.unanswered(s.long(patience))
	c.cancel()
	c.fails(context.Canceled)
	link.heal()
	s.free(patience)
}

func grantReplyDropped(s *scene) {
	c, link := s.unanswered(s.long(patience))
	link.cut()
	c.granted()
	s.taken()
	c.release()
	s.free(patience)
}

func releaseReplyDropped(s *scene) {
	l, link := s.relayed()
	holder := s.take(l, s.long(0))
	next := s.ask(s.rival, s.plain(patience)).waitsFor(0)
	link.hold(relay.Replies)
	healed := make(chan struct{})
	go func() {
		defer close(healed)
		happens(next.done, settle)
		link.cut()
	}()
	err := holder.giveBack(holder.lock.Release)
	<-healed
	s.NotErrorIs(err, lockers.ErrLost, "the lock lasted until its release")
	next.granted()
	s.ask(s.us, s.plain(settle)).fails(lockers.ErrBusy)
	next.release()
}

// The notice of the release goes down with the waiter's connections.
func waiterDisconnected(s *scene) {
	l, link := s.relayed()
	holder := s.take(s.rival, s.plain(0))
	waiter := s.ask(l, s.long(patience)).queued()
	link.silence()
	holder.release()
	link.heal()
	waiter.granted()
	s.taken()
}

func stalledServer(s *scene) {
	const wait = 200 * time.Millisecond
	l, link := s.relayed()
	link.silence()
	c := s.ask(l, s.long(wait)).fails(lockers.ErrUnavailable)
	s.NotErrorIs(c.err, lockers.ErrBusy, "nothing says that the key is taken")
	s.Less(c.answered.Sub(c.asked), wait+slack, "the wait must not depend on the client's timeouts")
}

func deadFairWaiters(s *scene) {
	l, link := s.relayed()
	holder := s.take(s.us, s.long(0))
	for range 4 {
		s.ask(l, s.short(patience)).waitsFor(0)
	}
	s.ask(l, s.short(patience)).queued()
	live := []*call{s.ask(s.rival, s.long(patience)).queued(), s.ask(s.us, s.long(patience)).queued()}
	link.silence()
	died := time.Now()
	holder.release()
	s.enterInOrder(live)
	s.Less(live[0].answered.Sub(died), 2*s.b.Lease+slack, "dead waiters should run out together")
}

func deadReader(s *scene) {
	l, link := s.relayed()
	long := s.take(s.us, s.long(0))
	short := s.take(l, s.short(0)) // last, so that its lease cannot pass for the key's
	link.silence()
	writer := s.ask(s.rival, s.plain(patience)).pending(s.b.Lease * 3 / 2)
	long.release()
	writer.granted()
	s.ErrorIs(short.Cause(), lockers.ErrLost)
}

func deadWaitingWriter(s *scene) {
	l, link := s.relayed()
	s.take(s.us, s.long(0))
	write := s.short(patience)
	write.Read = false
	s.ask(l, write).waitsFor(0)
	s.readersStop()
	link.silence()
	s.take(s.rival, s.long(patience))
}

func deadPermitHolder(s *scene) {
	l, link := s.relayed()
	for range s.mode.Permits - 1 {
		s.take(s.us, s.long(0))
	}
	dead := s.take(l, s.short(0))
	link.silence()
	s.take(s.rival, s.long(patience))
	s.ErrorIs(dead.Cause(), lockers.ErrLost, "the permit was given away before its holder was told")
	s.ask(s.rival, s.long(0)).fails(lockers.ErrBusy)
}

func holdThroughCrash(s *scene) {
	l, link := s.relayed()
	holder := s.take(l, s.short(0))
	link.silence()
	s.lasted(holder, s.ask(s.rival, s.plain(patience)))
}

func deleted(s *scene) {
	holder := s.take(s.us, s.short(0))
	s.b.Delete(s.t, s.key)
	s.True(happens(holder.Interrupted(), s.b.Lease+slack), "the holder was not told; did a renewal make the key anew?")
	s.free(0)
	holder.lost()
}

// The former holder has had no reason yet to look at its lock.
func staleRelease(s *scene) {
	former := s.take(s.us, s.long(0))
	fence := former.fence()
	s.b.Delete(s.t, s.key)
	holder := s.take(s.rival, s.plain(patience))
	s.noFenceAbove(s.rises(fence, holder), former)
	_ = former.giveBack(former.lock.Release) // a store may be unable to tell a loss from a repeated release
	s.ask(s.us, s.plain(0)).fails(lockers.ErrBusy)
	holder.release()
}

func keyDeletedDuringWait(s *scene) {
	a, b := s.key+"a", s.key+"b"
	onB := s.take(s.rival, s.plain(0), b)
	waiter := s.ask(s.us, s.long(patience), a, b).waitsFor(1)
	s.b.Delete(s.t, a)
	onA := s.take(s.rival, s.plain(patience), a)
	onB.release()
	waiter.pending(2 * settle)
	onA.release()
	waiter.granted()
	s.taken(a)
}
