package lockertest

import (
	"context"
	"time"

	"github.com/taglock/taglock/lockers"
)

// This file checks fair, read and permit locks, one step at a time.

func fairOrder(s *scene) {
	holder := s.take(s.us, s.long(0))
	var waiters []*call
	for _, l := range []lockers.Locker{s.rival, s.us, s.us, s.rival, s.client(), s.us} {
		waiters = append(waiters, s.ask(l, s.long(patience)).queued())
	}
	waiters[2].cancel() // it must not leave a gap that stops the rest
	waiters[2].fails(context.Canceled)
	holder.release()
	s.enterInOrder(append(waiters[:2], waiters[3:]...))
}

// enterInOrder releases each waiter once it is granted, and checks their order.
func (s *scene) enterInOrder(waiters []*call) {
	s.t.Helper()
	for i, w := range waiters {
		eventually(func() bool {
			for j, behind := range waiters[i+1:] {
				s.False(happens(behind.done, 0), "waiter %d was answered before waiter %d", i+1+j, i)
			}
			return happens(w.done, 0)
		})
		w.granted().release()
	}
}

func readersShare(s *scene) {
	var readers []*call
	for _, l := range []lockers.Locker{s.us, s.us, s.rival} {
		readers = append(readers, s.take(l, s.long(0)))
	}
	for _, reader := range readers {
		s.taken()
		reader.release()
	}

	// All the readers that wait for a writer enter together.
	writer := s.take(s.rival, s.plain(0))
	for i, l := range []lockers.Locker{s.us, s.us, s.rival} {
		readers[i] = s.ask(l, s.long(patience)).waitsFor(0)
	}
	writer.release()
	for _, reader := range readers {
		reader.granted()
	}
}

func writerPreference(s *scene) {
	first := s.take(s.us, s.long(0))
	writer := s.ask(s.rival, s.plain(patience)).waitsFor(0)
	s.readersStop()
	second := s.ask(s.us, s.long(patience)).queued()
	first.release()
	writer.granted()
	second.pending(settle)
	writer.release()
	second.granted()

	// A writer that gives up stops nobody.
	writer = s.ask(s.rival, s.plain(patience)).waitsFor(0)
	s.readersStop()
	third := s.ask(s.us, s.long(patience)).waitsFor(0)
	writer.cancel()
	third.granted()
}

// readersStop returns once a waiting writer keeps new readers out.
func (s *scene) readersStop() {
	s.t.Helper()
	start := time.Now()
	for {
		reader := s.ask(s.us, s.long(0))
		if reader.result() != nil {
			reader.fails(lockers.ErrBusy)
			return
		}
		reader.release()
		s.Less(time.Since(start), slack, "readers keep overtaking a waiting writer")
		time.Sleep(poll)
	}
}

func permitsLimit(s *scene) {
	clients := []lockers.Locker{s.us, s.rival}
	var holders []*call
	for i := range s.mode.Permits {
		holders = append(holders, s.take(clients[i%2], s.long(0)))
	}
	s.taken()
	for i, l := range clients {
		s.ask(l, s.long(0)).fails(lockers.ErrBusy)
		waiter := s.ask(l, s.long(patience)).waitsFor(0)
		holders[i].release()
		waiter.granted()
	}
	s.ask(s.us, s.long(0)).fails(lockers.ErrBusy)
}
