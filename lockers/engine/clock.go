package engine

import (
	"math"
	"time"
)

// An instant is a reading of an engine's monotonic clock, at half the cost and a
// third of the size of a [time.Time]. Zero stands for none.
type instant int64

// birth is the first reading. It leaves decades before it for a lease to start in.
const birth instant = 1 << 60

func (l *Locker) now() instant { return birth + instant(time.Since(l.born)) }

// add stops at the end of time, which a wait of [lockers.Forever] would pass.
func (t instant) add(d time.Duration) instant {
	if sum := t + instant(d); d < 0 || sum >= t {
		return sum
	}
	return math.MaxInt64
}

func (t instant) sub(earlier instant) time.Duration { return time.Duration(t - earlier) }

// within reports whether done fires in the given time.
func within(limit time.Duration, done <-chan struct{}) bool {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-done:
		return true
	case <-timer.C:
		return false
	}
}
