package lockertest

import (
	"time"

	"github.com/taglock/taglock/lockers"
)

// This file checks how long a lock lasts: renewal, NoRenew, Hold and Close.

// clockError allows for a server that rounds times, or whose clock runs fast.
const clockError = 20 * time.Millisecond

func renewal(s *scene) {
	holder := s.take(s.us, s.short(0))
	s.ask(s.rival, s.plain(2*s.b.Lease)).fails(lockers.ErrBusy)
	holder.release()
}

func hardLimit(s *scene) {
	holder := s.take(s.us, s.short(0))
	next := s.take(s.rival, s.plain(patience))
	holder.lost()
	s.WithinRange(next.answered,
		holder.asked.Add(s.b.Lease-lockers.DriftMargin(s.b.Lease)), holder.answered.Add(s.b.Lease+slack),
		"the lock should end with its lease")
	s.ask(s.us, s.plain(0)).fails(lockers.ErrBusy)
	next.release()
}

func holdThroughRelease(s *scene) {
	holder := s.take(s.us, s.short(0))
	local := s.ask(s.us, s.plain(patience)).waitsFor(0)
	holder.release()
	s.Less(time.Since(holder.answered), s.mode.Hold, "Release waited for the hold to end")
	s.lasted(holder, local)
}

func holdThroughClose(s *scene) {
	holder := s.take(s.us, s.short(0))
	holder.release()
	s.NoError(s.us.Close(s.within(patience)))
	s.lasted(holder, s.ask(s.rival, s.plain(patience)))
}

// lasted checks that next was granted when holder's hold ended.
func (s *scene) lasted(holder, next *call) {
	s.t.Helper()
	s.WithinRange(next.granted().answered,
		holder.asked.Add(s.mode.Hold-clockError), holder.answered.Add(s.mode.Hold+s.b.Lease+slack),
		"the lock should end with its hold")
	next.release()
}

func holdNotAfterAbandon(s *scene) {
	s.take(s.us, s.long(0)).abandon()
	s.free(0)

	// Nor does it apply to the keys of a request that failed.
	s.take(s.rival, s.plain(0), s.key+"b")
	s.ask(s.us, s.long(0), s.key+"a", s.key+"b").fails(lockers.ErrBusy)
	s.free(patience, s.key+"a")
}

func fences(s *scene) {
	holder := s.take(s.us, s.long(0))
	last := holder.fence()
	// Clients repeat, since a lock may pass between local callers without the server.
	for _, l := range []lockers.Locker{s.us, s.us, s.rival, s.rival, s.us} {
		next := s.ask(l, s.long(patience)).waitsFor(0)
		holder.release()
		holder = next.granted()
		last = s.rises(last, holder)
	}
	holder.release()
	s.rises(last, s.take(s.client(), s.long(0))) // the key was idle in between
}

// rises checks that holder's fence is above last, and returns it.
func (s *scene) rises(last int64, holder *call) int64 {
	s.t.Helper()
	fence := holder.fence()
	if s.b.Fences {
		s.Greater(fence, last, "a fence must be above every earlier holder's")
	}
	return fence
}

func closeIdle(s *scene) {
	s.take(s.us, s.long(0)).release()
	for range 2 {
		s.NoError(s.us.Close(s.within(patience)))
		s.ask(s.us, s.long(0)).fails(lockers.ErrClosed)
	}
}

func closeDrains(s *scene) {
	other := s.key + "2"
	holder, onOther := s.take(s.us, s.long(0)), s.take(s.us, s.long(0), other)
	waiter := s.ask(s.us, s.long(lockers.Forever)).waitsFor(0)
	nestedWaiter := s.askAs(&Caller{IsNested: true}, s.us, s.long(patience), other).waitsFor(0)

	var err error
	ctx, closed := s.within(patience), make(chan struct{})
	go func() {
		defer close(closed)
		err = s.us.Close(ctx)
	}()
	waiter.fails(lockers.ErrClosed)
	s.ask(s.us, s.long(0), s.key+"3").fails(lockers.ErrClosed)
	s.askAs(&Caller{IsNested: true}, s.us, s.long(0), s.key+"3").granted().release()
	onOther.release()
	nestedWaiter.granted().release()

	s.False(happens(closed, settle), "Close returned while a lock was held")
	holder.release()
	s.True(happens(closed, patience), "Close does not return")
	s.NoError(err)
}

func closeTimesOut(s *scene) {
	holder := s.take(s.us, s.short(0))
	s.Error(s.us.Close(s.within(poll)), "Close with a lock held")
	s.ErrorIs(holder.Cause(), lockers.ErrClosed, "the holder should have been interrupted")

	// Nested, because the rival of an in-process backend is closing too.
	s.askAs(&Caller{IsNested: true}, s.rival, s.plain(s.b.Lease*5/4)).fails(lockers.ErrBusy)
	s.NoError(holder.giveBack(holder.lock.Release), "the lock should have lasted until its release")
	s.NoError(s.us.Close(s.within(patience)), "a second Close")
	if !s.b.InProcess {
		s.free(patience)
	}
}
