package proxy

import (
	"context"
	"errors"
)

var (
	errNotHeld     = errors.New("taglock: no fence: the context is not that of a running guarded call")
	errSharedFence = errors.New("no fence for a shared lock: its holders have no order")
	errMultiFence  = errors.New("no fence for a lock on several keys: each key has its own")
)

// Held reports whether ctx comes from a guarded call that is still running and
// has not lost its lock.
func Held(ctx context.Context) bool {
	c := callOf(ctx)
	return c != nil && !c.is(stateLost) && !c.ended()
}

// Fence returns a number above that of every earlier holder of the key, the same
// throughout one hold. A store that refuses writes with a lower number than it
// has seen is safe from a holder that was paused past its lease.
//
// The first call in a hold may ask the server. It is an error for a shared lock,
// for several keys, after a loss, and on a backend that has no fences.
func Fence(ctx context.Context) (int64, error) {
	c := callOf(ctx)
	if c == nil {
		return 0, errNotHeld
	}
	return c.fence(ctx)
}

func (c *call) fence(ctx context.Context) (int64, error) {
	// Either finish sees the pin, or this sees the end.
	if c.state.Or(statePinned); c.ended() {
		return 0, errNotHeld
	}
	f, lazy := c.frame, c.force()
	fail := func(cause error) (int64, error) {
		return 0, &Error{Method: f.site.name, Key: f.key(), Err: cause, ran: true}
	}
	switch {
	case c.is(stateLost):
		return fail(c.loss())
	case len(f.keys.Keys()) > 1:
		return fail(errMultiFence)
	case f.lock == nil:
		return c.leansOn()[0].fence(ctx)
	case f.site.spec.Shared():
		return fail(errSharedFence)
	case lazy.fence.Load() != 0:
		return lazy.fence.Load(), nil
	}
	fence, err := f.lock.Fence(ctx)
	switch {
	case c.is(stateLost):
		return fail(c.loss())
	case c.ended(): // the number may have been drawn after the next holder's
		return 0, errNotHeld
	case err != nil:
		return fail(err)
	}
	lazy.fence.CompareAndSwap(0, fence)
	return lazy.fence.Load(), nil
}
