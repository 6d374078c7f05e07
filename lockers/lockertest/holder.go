package lockertest

import (
	"context"
	"slices"
	"sync"

	"github.com/taglock/taglock/lockers"
)

// A Caller is a [lockers.Caller] that records what the backend tells it. The
// zero value is ready, and serves one request.
type Caller struct {
	// IsNested is what Nested returns.
	IsNested bool
	// OnWaiting, if set, is called by Waiting and gives its result.
	OnWaiting func(taken int) error

	mu          sync.Mutex
	waits       []int
	causes      []error
	interrupted chan struct{}
}

// Waiting implements [lockers.Caller].
func (c *Caller) Waiting(taken int) error {
	c.mu.Lock()
	c.waits = append(c.waits, taken)
	c.mu.Unlock()
	if c.OnWaiting == nil {
		return nil
	}
	return c.OnWaiting(taken)
}

// Nested implements [lockers.Caller].
func (c *Caller) Nested() bool { return c.IsNested }

// Interrupt implements [lockers.Caller].
func (c *Caller) Interrupt(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.causes = append(c.causes, cause); len(c.causes) == 1 {
		close(c.signal())
	}
}

func (c *Caller) signal() chan struct{} {
	if c.interrupted == nil {
		c.interrupted = make(chan struct{})
	}
	return c.interrupted
}

// Interrupted returns a channel that the first call of Interrupt closes.
func (c *Caller) Interrupted() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.signal()
}

// Cause returns the argument of the first call of Interrupt, or nil.
func (c *Caller) Cause() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.causes) == 0 {
		return nil
	}
	return c.causes[0]
}

// Waits returns the argument of each call of Waiting so far.
func (c *Caller) Waits() []int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.waits)
}

// A Holder is a granted lock and the [Caller] that asked for it.
type Holder struct {
	lockers.Lock
	*Caller
}

// Acquire takes keys from l for a new [Caller].
func Acquire(ctx context.Context, l lockers.Locker, spec *lockers.Spec, keys ...string) (*Holder, error) {
	return new(Caller).Acquire(ctx, l, spec, keys...)
}

// Acquire takes keys from l as the proxy would: it checks that l supports spec,
// sorts the keys, drops duplicates, and overwrites the request afterwards.
func (c *Caller) Acquire(ctx context.Context, l lockers.Locker, spec *lockers.Spec, keys ...string) (*Holder, error) {
	if err := l.Supports(spec); err != nil {
		return nil, err
	}
	req := &lockers.Request{Spec: spec, Caller: c}
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		req.Keys = append(req.Keys, []byte(key))
	}
	lock, err := l.Acquire(ctx, req)
	for _, key := range req.Keys {
		clear(key)
	}
	clear(req.Keys)
	*req = lockers.Request{}
	if err != nil {
		return nil, err
	}
	return &Holder{lock, c}, nil
}

// count returns the number of calls of Interrupt so far.
func (c *Caller) count() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.causes)
}
