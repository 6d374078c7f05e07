package proxy

import (
	"context"
	"time"
)

// An Observer is told what happens to locks; see [WithObserver]. It is called
// on the goroutine of the guarded call, so it should be quick.
type Observer interface {
	Observe(ctx context.Context, event Event)
}

// EventKind says what an [Event] reports.
//
// A call that has to wait first gives Waiting. Every call then gives one of
// Granted, Busy, Skipped, Deadlock and Failed. After Granted comes one of
// Released, Lost and ReleaseFailed, when the body returns. A call that runs
// only under locks that its goroutine already holds gives no event.
type EventKind string

// The kinds of event.
const (
	// Waiting means that the call has begun to wait.
	Waiting EventKind = "waiting"
	// Granted means that the body is about to run.
	Granted EventKind = "granted"
	// Busy means that the call failed with ErrBusy.
	Busy EventKind = "busy"
	// Skipped means that the lock was taken and busy=skip or busy=Method applied.
	Skipped EventKind = "skipped"
	// Deadlock means that the call failed with ErrDeadlock.
	Deadlock EventKind = "deadlock"
	// Failed means that the body did not run for any other reason: a bad key, a
	// backend that is down, a cancelled caller, or shutdown.
	Failed EventKind = "failed"
	// Released means that the body ran protected and the lock was given back.
	Released EventKind = "released"
	// Lost means that the lock ended before the body did.
	Lost EventKind = "lost"
	// ReleaseFailed means that the body ran protected, but the server has not
	// confirmed the release. It is being retried.
	ReleaseFailed EventKind = "release_failed"
)

// An Event is one step in the life of a guarded call.
type Event struct {
	Kind EventKind
	// Service is the proxied type, such as "shop.Inventory", or a guard's name.
	Service string
	// Method is the field's name, or "Do" for a guard.
	Method string
	// Backend is the name given to [WithBackend], or "default".
	Backend string
	// Key is as in [Error]. Keys are too many to be used as a metric's label.
	Key string
	// Queued is true if the call has given a Waiting event.
	Queued bool
	// Began is when the call was made.
	Began time.Time
	// Waited is the time from then until the grant or the refusal.
	Waited time.Duration
	// Held is the time from the grant until the release.
	Held time.Duration
	// Err is the cause, for the kinds that report a failure or a skip.
	Err error
}

// emit is reached on every call only if someone is listening. Otherwise it is
// reached for a loss or failed release, which are logged with no times.
func (f *frame) emit(ctx context.Context, kind EventKind, key string, err error) {
	s := f.site
	event := Event{
		Kind: kind, Service: s.service, Method: s.method, Backend: s.backend.name,
		Key: key, Queued: f.queued, Began: f.began, Err: err,
	}
	switch {
	case !s.observed:
	case f.began.IsZero(): // the key failed first
		event.Began = time.Now()
	case f.granted.IsZero():
		event.Waited = time.Since(f.began)
	default:
		event.Waited = f.granted.Sub(f.began)
		if kind != Granted {
			event.Held = time.Since(f.granted)
		}
	}
	s.builder.log.observe(ctx, s, &event)
	for _, observer := range s.builder.observers {
		s.tell(ctx, observer, &event)
	}
}

// tell contains an observer's panic, which could otherwise strand a lock.
func (s *site) tell(ctx context.Context, observer Observer, event *Event) {
	defer func() {
		if v := recover(); v != nil {
			s.builder.log.limited(ctx, s, logPanic, "panic", v)
		}
	}()
	observer.Observe(ctx, *event)
}
