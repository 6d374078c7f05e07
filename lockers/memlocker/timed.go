package memlocker

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/taglock/taglock/lockers"
)

var errLimit = fmt.Errorf("%w: the lease ended, and renew=false", lockers.ErrLost)

// A timed lock ends before its call does (NoRenew), or after it (Hold).
type timed struct {
	locker    *Locker
	keepUntil time.Time
	warnAt    time.Time // with NoRenew, when the holder loses the lock
	limit     time.Time // and when others may have it

	mu      sync.Mutex
	tickets *ticket        // nil once given back
	caller  lockers.Caller // nil once given back
	timer   *time.Timer
	lost    error
}

func newTimed(tickets *ticket, req *lockers.Request) *timed {
	now, spec := time.Now(), req.Spec
	l := &timed{locker: tickets.locker, tickets: tickets, caller: req.Caller, keepUntil: now.Add(spec.Hold)}
	if spec.NoRenew {
		l.limit = now.Add(spec.Lease)
		l.warnAt = l.limit.Add(-lockers.DriftMargin(spec.Lease))
		l.mu.Lock()
		defer l.mu.Unlock()
		l.timer = time.AfterFunc(l.warnAt.Sub(now), l.tick)
	}
	return l
}

func (l *timed) tick() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.check(); l.tickets == nil {
		return
	}
	if left := time.Until(l.limit); left > 0 {
		l.timer.Reset(left)
		return
	}
	l.giveBack(time.Until(l.keepUntil))
}

// check reports a loss that is due, whether or not the timer has fired yet.
func (l *timed) check() {
	if l.timer != nil && l.tickets != nil && l.lost == nil && !time.Now().Before(l.warnAt) {
		l.lost = errLimit
		l.caller.Interrupt(errLimit)
	}
}

func (l *timed) giveBack(after time.Duration) {
	tickets := l.tickets
	l.tickets, l.caller = nil, nil
	if l.timer != nil {
		l.timer.Stop()
	}
	if tickets == nil || after <= 0 {
		tickets.Abandon()
		return
	}
	for t := tickets; t != nil; t = t.sibling {
		t.entry.shard.lock()
		t.caller = nil
		t.entry.shard.unlock()
	}
	time.AfterFunc(after, tickets.Abandon)
}

// Release implements [lockers.Lock].
func (l *timed) Release() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.check()
	l.giveBack(time.Until(l.keepUntil))
	return l.lost
}

// Abandon implements [lockers.Lock].
func (l *timed) Abandon() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.giveBack(0)
}

// Fence implements [lockers.Lock]. It draws the number under the mutex, so the
// lock cannot pass to another holder meanwhile.
func (l *timed) Fence(context.Context) (int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.check(); l.lost != nil {
		return 0, l.lost
	}
	return l.locker.nextFence(), nil
}
