package engine

import (
	"context"
	"time"
)

// beatLength is how late a caller may notice a cancellation.
const beatLength = 10 * time.Millisecond

// A beat is a timer that all calls share. Most are over before it ends, and so
// never pay for a timer, a context or a wide select of their own, which would
// cost more than the rest of the call. There is one only while calls are made.
type beat struct {
	over    chan struct{}
	flights []*flight       // those that a caller may be dozing on; guarded by l.beatMu
	io      context.Context // for the ops that are sent during the beat
}

// beat returns the present beat, or starts one.
func (l *Locker) beat() *beat {
	if b := l.current.Load(); b != nil {
		return b
	}
	l.beatMu.Lock()
	defer l.beatMu.Unlock()
	if b := l.current.Load(); b != nil {
		return b
	}
	b := &beat{over: make(chan struct{})}
	var cancel context.CancelFunc
	b.io, cancel = context.WithTimeout(l.ctx, opTimeout)
	_ = cancel // ops outlive the beat; the timeout frees the context
	l.current.Store(b)
	time.AfterFunc(beatLength, func() { l.endBeat(b) })
	return b
}

func (l *Locker) endBeat(b *beat) {
	l.beatMu.Lock()
	defer l.beatMu.Unlock()
	l.current.Store(nil)
	close(b.over)
	for _, f := range b.flights {
		f.disturb()
	}
	b.flights = nil
}

// soon reports whether ready fires before the present beat is over.
func (l *Locker) soon(ready <-chan struct{}) bool {
	select {
	case <-ready:
		return true
	case <-l.beat().over:
		return false
	}
}

// The states of a flight's caller, for [flight.soon].
const (
	awake = iota
	dozing
	answered
)

// soon is [Locker.soon] for f.done, without a select: all callers would queue for
// the lock of the beat's channel.
func (f *flight) soon(l *Locker) bool {
	if !f.caller.CompareAndSwap(awake, dozing) {
		<-f.done
		return true
	}
	if b := l.beat(); f.beat != b { // a flight is used many times in one beat
		l.beatMu.Lock()
		if f.beat = b; l.current.Load() == b {
			b.flights = append(b.flights, f)
		} else {
			f.disturb()
		}
		l.beatMu.Unlock()
	}
	return <-f.nudge
}

func (f *flight) disturb() {
	if f.caller.CompareAndSwap(dozing, awake) {
		f.nudge <- false
	}
}
