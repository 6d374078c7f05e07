package proxy

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/taglock/taglock/lockers"
)

// The bits of call.state. None is ever cleared.
const (
	stateNested  = 1 << iota // made under another call of the same goroutine
	stateWaiting             // it has had to wait, so shutdown has to wake it
	stateRefused             // shutdown came before the end of the wait
	stateGranted             // the end of the wait came before shutdown
	stateLost
	statePinned // another goroutine may read the frame, so it is not reused
)

// A call is one guarded call: the body's context, and the backend's
// [lockers.Caller]. It is the one thing that a call must allocate, since the
// body may keep its context, so all that can be reused is in the frame.
type call struct {
	parent    context.Context
	goroutine int64
	frame     *frame
	state     atomic.Uint32
	lazy      atomic.Pointer[lazyState]
	inner     atomic.Pointer[call] // the nested call that the goroutine is in now
	// home is where the call is on record: in the table of goroutines, or as an
	// outer call's inner one. Taking it off the record is what ends it.
	home *atomic.Pointer[call]
}

// lazyState is made only for a call that waits, is interrupted, re-enters or is
// asked for its Done channel or fence.
type lazyState struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	fence  atomic.Int64

	mu      sync.Mutex
	lost    error
	leansOn []*call // the outer calls whose locks this one re-entered
}

type callKey struct{}

func callOf(ctx context.Context) *call {
	if ctx == nil {
		return nil
	}
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

func (c *call) is(bits uint32) bool { return c.state.Load()&bits != 0 }

// claim sets one of two rival bits, and reports whether it came first.
func (c *call) claim(bit, rival uint32) bool {
	for {
		old := c.state.Load()
		if old&rival != 0 {
			return false
		}
		if c.state.CompareAndSwap(old, old|bit) {
			return true
		}
	}
}

func (c *call) force() *lazyState {
	lazy := c.lazy.Load()
	if lazy == nil {
		lazy = new(lazyState)
		lazy.ctx, lazy.cancel = context.WithCancelCause(c.parent)
		if !c.lazy.CompareAndSwap(nil, lazy) {
			lazy.cancel(nil)
			lazy = c.lazy.Load()
		}
	}
	// Either end sees lazy, or this sees the end.
	if c.ended() {
		lazy.cancel(nil)
	}
	return lazy
}

func (c *call) ended() bool { return c.home.Load() != c }

func (c *call) end() {
	c.home.Store(nil)
	if lazy := c.lazy.Load(); lazy != nil {
		lazy.cancel(nil)
	}
}

func (c *call) Deadline() (time.Time, bool) { return c.parent.Deadline() }

func (c *call) Done() <-chan struct{} { return c.force().ctx.Done() }

func (c *call) Err() error {
	if c.lazy.Load() == nil && !c.ended() {
		return c.parent.Err()
	}
	return c.force().ctx.Err()
}

func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	// Through the real context, package context finds the cause, and ties child
	// contexts to it without a goroutine.
	if lazy := c.lazy.Load(); lazy != nil {
		return lazy.ctx.Value(key)
	}
	return c.parent.Value(key)
}

// String keeps fmt from reading the fields while other goroutines write them.
func (c *call) String() string { return "taglock context of " + c.frame.site.name }

// Waiting implements [lockers.Caller].
func (c *call) Waiting(taken int) error { return c.frame.waiting(c, taken) }

// Nested implements [lockers.Caller]. A goroutine that a body started counts,
// if it passes on the body's context: it gets no lock for that, only admission
// during shutdown.
func (c *call) Nested() bool {
	if c.is(stateNested) {
		return true
	}
	for outer := callOf(c.parent); outer != nil; outer = callOf(outer.parent) {
		if outer.frame.site.builder == c.frame.site.builder && !outer.ended() {
			return true
		}
	}
	return false
}

// Interrupt implements [lockers.Caller].
func (c *call) Interrupt(cause error) {
	if !errors.Is(cause, lockers.ErrLost) {
		c.force().cancel(lockers.ErrClosed)
		return
	}
	c.lose(cause)
	for inner := c.inner.Load(); inner != nil; inner = inner.inner.Load() {
		if slices.Contains(inner.leansOn(), c) {
			inner.lose(cause)
		}
	}
}

func (c *call) lose(cause error) {
	lazy := c.force()
	lazy.mu.Lock()
	if lazy.lost == nil {
		lazy.lost = cause
	}
	lazy.mu.Unlock()
	c.state.Or(stateLost)
	lazy.cancel(lockers.ErrLost)
}

// loss returns why the lock was lost, if it was.
func (c *call) loss() error {
	if !c.is(stateLost) {
		return nil
	}
	lazy := c.lazy.Load()
	lazy.mu.Lock()
	defer lazy.mu.Unlock()
	return lazy.lost
}

// leanOn makes the loss of outer's lock a loss for c too.
func (c *call) leanOn(outer *call) {
	if slices.Contains(c.leansOn(), outer) {
		return
	}
	lazy := c.force()
	lazy.mu.Lock()
	lazy.leansOn = append(lazy.leansOn, outer)
	lazy.mu.Unlock()
	// Either Interrupt sees the link, or this sees the loss.
	if cause := outer.loss(); cause != nil {
		c.lose(cause)
	}
}

func (c *call) leansOn() []*call {
	lazy := c.lazy.Load()
	if lazy == nil {
		return nil
	}
	lazy.mu.Lock()
	defer lazy.mu.Unlock()
	return lazy.leansOn
}
