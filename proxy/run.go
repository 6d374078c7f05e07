package proxy

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/petermattis/goid"

	"github.com/taglock/taglock/internal/service"
	"github.com/taglock/taglock/lockers"
)

// The pause before a retry doubles from the first to the longest.
const (
	firstRetryPause   = 50 * time.Millisecond
	longestRetryPause = 2 * time.Second
)

// A frame is the working memory of one call. Each site keeps a pool of them.
// Only the calling goroutine writes to it.
type frame struct {
	site *site
	keys service.Buffer
	// fallback is the busy=Method call, with this frame's arguments.
	fallback func(context.Context) error

	req      lockers.Request // its keys are those that the call does not re-enter
	lock     lockers.Lock
	ran      bool
	reusable bool

	nesting
	blocked *blocked
	epoch   uint64 // of waits, when a read lock was granted
	queued  bool   // the call has had to wait
	waitKey []byte // for this key
	began   time.Time
	granted time.Time
}

// run is the guarded call: key, acquire, run, release. Reflected fields,
// generated fields and guards all come through here, having put their keys in
// the frame or failed to.
func (f *frame) run(ctx context.Context, keyErr error, body func(context.Context) error) (err error) {
	if ctx == nil {
		ctx = context.Background()
	}
	if keyErr != nil {
		return f.refuse(ctx, f.site.key.Template(), keyErr)
	}

	c := &call{parent: ctx, goroutine: goid.Get(), frame: f}
	f.enter(c)
	defer f.finish(c, &err) // also on panic and Goexit

	if err := f.acquire(c); err != nil {
		return f.refuse(ctx, f.key(), err)
	}
	return ownError(body(c))
}

// acquire returns nil once the body may run.
func (f *frame) acquire(c *call) error {
	s := f.site
	if s.observed {
		f.began = time.Now()
	}
	if s.closed() && !s.builder.admitLate(c) {
		return lockers.ErrClosed
	}
	f.req.Keys, f.req.Caller = f.keys.Keys(), c
	if f.owner != nil {
		if err := f.reenter(c); err != nil {
			return err
		}
	}
	var (
		lock lockers.Lock
		err  error
	)
	if len(f.req.Keys) > 0 {
		lock, err = f.take(c)
	}
	if err != nil || c.state.Load() != 0 {
		if err = settle(c, err); err != nil {
			if lock != nil {
				lock.Abandon()
			}
			return err
		}
	}
	if s.spec.Read {
		f.epoch = s.builder.waits.epoch.Load()
	}
	if f.lock, f.ran = lock, true; s.observed && lock != nil {
		f.granted = time.Now()
		f.emit(c, Granted, f.key(), nil)
	}
	return nil
}

// settle decides for a call that failed, waited or re-entered. A cancellation,
// loss or shutdown that came with the grant wins over it.
func settle(c *call, err error) error {
	switch ended := c.Err(); {
	case ended != nil && (c.parent.Err() == nil || c.is(stateLost)):
		return context.Cause(c)
	case ended != nil:
		return ended
	case err == nil && !c.claim(stateGranted, stateRefused):
		return lockers.ErrClosed
	}
	return err
}

// take asks the backend, as often as retry= allows.
func (f *frame) take(c *call) (lockers.Lock, error) {
	s := f.site
	for tries := 0; ; tries++ {
		lock, err := s.backend.locker.Acquire(c, &f.req)
		if f.blocked != nil {
			f.unblock()
		}
		if err == nil {
			return lock, nil
		}
		if tries == s.retry || !errors.Is(err, lockers.ErrBusy) && !errors.Is(err, lockers.ErrUnavailable) {
			return nil, err
		}
		c.state.Or(stateWaiting)
		pause := min(firstRetryPause<<min(tries, 10), longestRetryPause)
		select {
		case <-time.After(pause/2 + rand.N(pause/2)):
		case <-c.Done():
			return nil, c.Err()
		}
	}
}

// refuse settles a call whose body will not run.
func (f *frame) refuse(ctx context.Context, key string, cause error) error {
	s := f.site
	kind := Failed
	switch {
	case errors.Is(cause, ErrKey): // it may wrap anything that a user's function returned
	case errors.Is(cause, lockers.ErrBusy) && (s.skip || f.fallback != nil):
		kind = Skipped
	case errors.Is(cause, lockers.ErrBusy):
		kind = Busy
	case errors.Is(cause, lockers.ErrDeadlock):
		kind = Deadlock
	}
	if s.observed {
		f.emit(ctx, kind, key, cause)
	}
	switch {
	case kind != Skipped:
		return &Error{Method: s.name, Key: key, Err: cause}
	case f.fallback != nil:
		return ownError(f.fallback(ctx))
	}
	return nil
}

// finish ends the call, and then its lock.
func (f *frame) finish(c *call, result *error) {
	f.leave(c)
	f.reusable = !c.is(statePinned)
	var err error
	if f.lock != nil {
		err = f.lock.Release()
	}
	if f.ran && (err != nil || f.site.observed || c.is(stateLost)) {
		f.report(c, err, result)
	}
}

// report tells the caller of a loss, and observers how the lock ended.
func (f *frame) report(c *call, released error, result *error) {
	lost := c.loss()
	if lost == nil && errors.Is(released, lockers.ErrLost) {
		lost = released
	}
	switch {
	case f.lock == nil: // the outer call reports for a lock that was re-entered
	case lost != nil:
		f.emit(c.parent, Lost, f.key(), lost)
	case released != nil:
		f.emit(c.parent, ReleaseFailed, f.key(), released)
	default:
		f.emit(c.parent, Released, f.key(), nil)
	}
	if lost != nil {
		if *result != nil {
			lost = fmt.Errorf("%w; the call returned: %w", lost, *result)
		}
		*result = &Error{Method: f.site.name, Key: f.key(), Err: lost, ran: true}
	}
}

// key is the one that errors and events name.
func (f *frame) key() string {
	if f.waitKey != nil {
		return string(f.waitKey)
	}
	return string(f.keys.Keys()[0])
}

// reset readies the frame for another call, and reports whether it may have one.
func (f *frame) reset() bool {
	if !f.reusable {
		return false
	}
	f.reusable, f.ran, f.req.Keys, f.req.Caller, f.lock = false, false, nil, nil, nil
	if f.queued || f.site.observed {
		f.queued, f.waitKey, f.began, f.granted = false, nil, time.Time{}, time.Time{}
	}
	f.keys.Trim()
	return true
}
