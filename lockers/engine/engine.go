// Package engine turns a [Driver] for a remote store into a [lockers.Locker].
//
// The engine owns what all such backends share: a local queue in front of the
// server, hand-off between local callers, group commit, the wait loop, renewal,
// loss, clean-up and a circuit breaker. The driver only talks to the store.
package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/taglock/taglock/lockers"
)

// closeGrace bounds each wait of Close for a server that does not answer.
const closeGrace = 2 * time.Second

// Locker is a [lockers.Locker] and a [lockers.Pinger] on top of a [Driver].
type Locker struct {
	driver Driver
	router Router // nil if the driver has one route
	prompt Prompt // nil if it is none
	cfg    Config
	id     string
	born   time.Time

	ctx       context.Context // ends when Close has drained
	stop      context.CancelFunc
	closing   chan struct{}
	closed    chan struct{}
	closeErr  error // set before closed is closed
	cleanup   crew  // releases that no caller waits for
	senders   crew
	isClosing atomic.Bool
	doubts    atomic.Uint64 // orders reasons to check against ops; no clock is fine enough for that
	flights   spareFlights
	current   atomic.Pointer[beat]
	beatMu    sync.Mutex // orders those who start one

	_      [64]byte     // every call reads what is above, and writes what is below
	active atomic.Int64 // requests and holds

	// mu guards the fields below and every lane, claim and hold. Nothing waits
	// for I/O under it, so a loss is never reported late for its sake.
	mu      sync.Mutex
	drained bool
	serial  uint64
	party   party
	young   []*token // those not yet in tokens, and nil for each that has ended; nil if no timer will enrol them
	tokens  table[token]
	lanes   [laneClasses]table[lane] // by key
	routes  map[string]*route
}

// New starts driver and returns the backend that it drives.
func New(driver Driver, cfg Config) *Locker {
	cfg.Senders, cfg.Spacing = cmp.Or(cfg.Senders, 8), cmp.Or(cfg.Spacing, senderSpacing)
	l := &Locker{
		driver:  driver,
		cfg:     cfg,
		id:      strings.ToLower(rand.Text()[:IDLen]),
		born:    time.Now(),
		closing: make(chan struct{}),
		closed:  make(chan struct{}),
		routes:  map[string]*route{},
	}
	l.router, _ = driver.(Router)
	l.prompt, _ = driver.(Prompt)
	l.ctx, l.stop = context.WithCancel(context.Background())
	driver.Start(host{l})
	return l
}

// Supports implements [lockers.Locker].
func (l *Locker) Supports(spec *lockers.Spec) error { return l.driver.Supports(spec) }

// Ping implements [lockers.Pinger]. It returns when ctx ends, even if the
// driver's client does not.
func (l *Locker) Ping(ctx context.Context) error {
	result := make(chan error, 1)
	go func() { result <- l.driver.Ping(ctx) }()
	select {
	case err := <-result:
		if err != nil {
			return unavailable(err)
		}
		return nil
	case <-ctx.Done():
		return unavailable(ctx.Err())
	}
}

// Acquire implements [lockers.Locker].
func (l *Locker) Acquire(ctx context.Context, req *lockers.Request) (lockers.Lock, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if !l.admit(req.Caller) {
		return nil, lockers.ErrClosed
	}
	w := newWaiter(ctx, l, req)
	granted := false
	defer func() { // also if Waiting panics
		if w.stopTimer(); !granted {
			w.giveBack(0)
			l.retire()
		}
	}()
	if err := w.acquire(req.Keys); err != nil {
		return nil, err
	}
	granted = true
	return w.hold, nil
}

// admit counts a new request, unless Close refuses it. Either Close sees the
// count, or this sees Close.
func (l *Locker) admit(caller lockers.Caller) bool {
	if !l.isClosing.Load() {
		if l.active.Add(1); !l.isClosing.Load() {
			return true
		}
		l.retire()
	}
	// A refused request is not counted, or a stream of them would hold Close up.
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.drained || !caller.Nested() {
		return false
	}
	l.active.Add(1)
	return true
}

// retire undoes admit. The last one out finishes a pending Close.
func (l *Locker) retire() {
	if l.active.Add(-1) > 0 || !l.isClosing.Load() {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.active.Load() == 0 && !l.drained {
		l.drained = true
		go l.shutDown()
	}
}

// Close implements [lockers.Locker].
func (l *Locker) Close(ctx context.Context) error {
	l.active.Add(1)
	if !l.isClosing.Swap(true) {
		close(l.closing)
	}
	l.retire()

	select {
	case <-l.closed:
		return l.closeErr
	case <-ctx.Done():
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	running := l.active.Load()
	if l.drained {
		return nil // only tidying is left, and it goes on
	}
	for c := range l.claims {
		if h := c.hold; h.started && h.claims[0] == c {
			h.caller.Interrupt(lockers.ErrClosed)
		}
	}
	return fmt.Errorf("%d calls still hold their locks: %w", running, ctx.Err())
}

// shutDown runs once, when Close has been called and nothing is held.
func (l *Locker) shutDown() {
	defer close(l.closed)
	l.cleanup.wait(closeGrace)
	l.stop()
	l.closeErr = l.driver.Close()
	l.senders.wait(closeGrace)
}

// unavailable wraps a driver's error. It keeps only the text: a timeout of the
// engine's own must not pass for the end of the caller's context.
func unavailable(cause error) error {
	return fmt.Errorf("%w: %s", lockers.ErrUnavailable, cause.Error())
}
