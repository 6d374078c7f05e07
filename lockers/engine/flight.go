package engine

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
)

// errNotSent is the result of an op that was dropped before the driver saw it.
var errNotSent = errors.New("not sent")

// A flight is a group of ops whose results are awaited together.
type flight struct {
	ops     []Op
	claims  []*claim // one for each op
	pending atomic.Int32
	dropped atomic.Bool   // nobody wants the ops that have not been sent
	left    atomic.Bool   // its renewal has left the queue
	done    chan struct{} // gets one value, when all results are in
	then    func()        // called with l.mu held instead of signalling done, if set

	// For a caller that waits with soon, which takes the place of a value on done.
	caller atomic.Int32
	nudge  chan bool
	beat   *beat // the last that was told of this flight

	oneOp    [1]Op
	oneClaim [1]*claim
	oneRef   [1]*Op
}

const maxSpareOps = 64

// spareFlights has the small ones that went well. It is per engine, as a channel
// must not pass from one synctest bubble to another.
type spareFlights struct{ pool sync.Pool }

func (s *spareFlights) get() *flight {
	if f, ok := s.pool.Get().(*flight); ok {
		return f
	}
	f := &flight{done: make(chan struct{}, 1), nudge: make(chan bool, 1)}
	f.ops, f.claims = f.oneOp[:0], f.oneClaim[:0]
	return f
}

// recycle is for a flight whose done has been received, and that nothing refers to.
func (f *flight) recycle() {
	if len(f.ops) <= maxSpareOps {
		spares := &f.claims[0].l.flights
		clear(f.ops)
		clear(f.claims)
		f.caller.Store(awake)
		spares.pool.Put(f)
	}
}

// newFlight makes an op of the given kind for each claim.
func newFlight(kind Kind, claims ...*claim) *flight {
	f := claims[0].l.flights.get()
	f.claims = append(f.claims[:0], claims...)
	f.ops = slices.Grow(f.ops[:0], len(claims))[:len(claims)]
	for i, c := range claims {
		op := &f.ops[i]
		op.Kind, op.Key, op.Token, op.Spec, op.flight = kind, c.key, c.token.text, c.spec, f
	}
	return f
}

// send queues the ops, of which there is at least one. It does not block.
func (f *flight) send() *flight {
	f.pending.Store(int32(len(f.ops)))
	for from, to := 0, 1; from < len(f.ops); to++ {
		r := f.claims[from].route
		if to < len(f.ops) && f.claims[to].route == r {
			continue
		}
		if f.ops[from].Kind == Renew {
			r.renewals.submit(f.ops[from:to])
		} else {
			r.calls.submit(f.ops[from:to])
		}
		from = to
	}
	return f
}

// failure returns the first error among the results.
func (f *flight) failure() error {
	for i := range f.ops {
		if err := f.ops[i].Err; err != nil {
			return err
		}
	}
	return nil
}

func (op *Op) finish() {
	switch f := op.flight; {
	case f.pending.Add(-1) > 0:
	case f.then != nil:
		f.then()
	case f.caller.Swap(answered) == dozing:
		f.nudge <- true
	default:
		f.done <- struct{}{}
	}
}
