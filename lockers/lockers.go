// Package lockers is the contract between the proxy and the stores that keep
// locks. A backend for a remote store is best written as a driver for package
// engine; package lockertest checks any backend against this contract.
package lockers

import (
	"context"
	"math"
	"time"
)

// Forever is the [Spec.Wait] of a caller that only its context can stop.
const Forever time.Duration = math.MaxInt64

// A Locker grants locks. Its methods are safe for concurrent use.
//
// It knows nothing of goroutines: re-entry, deadlock detection and retries
// belong to the proxy.
type Locker interface {
	// Supports returns an error that names what the backend cannot honour in
	// spec, if anything. It does no I/O. Acquire is only given specs that passed.
	Supports(spec *Spec) error

	// Acquire takes all of the request's keys, in order, or none. It fails with
	// ctx.Err(), with an error from [Caller.Waiting], or with an error that is
	// [ErrBusy], [ErrUnavailable] or [ErrClosed]. The lock outlives ctx.
	//
	// The caller reuses req and the bytes of its keys once Acquire has returned.
	Acquire(ctx context.Context, req *Request) (Lock, error)

	// Close fails waiting and new requests with [ErrClosed], except nested ones,
	// waits until every lock is released, and then frees what the backend opened.
	// If ctx ends first, it interrupts the holders with ErrClosed and returns an
	// error; their locks stay held until they are released. It may be called again.
	Close(ctx context.Context) error
}

// A Pinger is a [Locker] with a server that can be checked before first use.
type Pinger interface {
	// Ping reports whether the server can be reached and is fit to keep locks.
	Ping(ctx context.Context) error
}

// Spec holds the settings that all calls of one guarded function share. It
// does not change once it is in use.
type Spec struct {
	// Method names the function, for people who look at the store.
	Method string
	// Wait is the longest wait: 0 for a single try, or [Forever].
	Wait time.Duration
	// Lease is how long a dead holder blocks others. It is positive.
	Lease time.Duration
	// LeaseSet is true if the user chose Lease, and false if it is the built-in
	// default, which a backend with sessions may replace.
	LeaseSet bool
	// NoRenew makes Lease a hard limit: the lock is lost when it has passed.
	NoRenew bool
	// Hold keeps the lock taken this long from its grant, even once released.
	Hold time.Duration
	// Fair asks for first come, first served across processes.
	Fair bool
	// Read shares the lock with other readers. A waiting writer stops new ones.
	Read bool
	// Permits above 1 shares the lock among up to that many holders, all of whom
	// asked for permits. It is not combined with Read.
	Permits int
}

// Shared reports whether a lock taken with s may have other holders.
func (s *Spec) Shared() bool { return s.Read || s.Permits > 1 }

// DriftMargin is how long before the end of a lease its holder is told of the
// loss, to allow for clocks that run apart and timers that fire late.
func DriftMargin(lease time.Duration) time.Duration {
	return max(min(lease/10, time.Second), lease/100)
}

// A Request asks for the locks of one call.
type Request struct {
	Spec *Spec
	// Keys are one or more, in [bytes.Compare] order, without duplicates. They
	// are bytes so that a call need not allocate them.
	Keys   [][]byte
	Caller Caller
}

// A Caller is the backend's line to the call that made a request.
type Caller interface {
	// Waiting is called by Acquire, on its goroutine and with no mutex held,
	// before it first waits for Keys[taken] while it holds Keys[:taken]. If it
	// returns an error, Acquire gives everything back and fails with that error.
	Waiting(taken int) error

	// Nested reports whether the call was made under another running call, which
	// cannot finish without it. It does not block.
	Nested() bool

	// Interrupt tells the holder to stop. The cause is [ErrLost], given before
	// anyone else could be granted the lock, or [ErrClosed]. Interrupt does not
	// block or call the backend, and is not called once the lock is given back.
	Interrupt(cause error)
}

// A Lock is a granted request. It is given back by exactly one call of Release
// or Abandon.
type Lock interface {
	// Release gives the lock back after the work, subject to [Spec.Hold]. An error
	// that is [ErrLost] means that the lock did not last until now. Any other means
	// that it did, but that the release is unconfirmed and is being retried.
	Release() error

	// Abandon gives back a lock under which no work was started, so that
	// [Spec.Hold] does not apply.
	Abandon()

	// Fence returns a number above any that an earlier holder of the key was
	// given. It is called only for an exclusive lock on one key. It may overlap
	// Release, and its result is then discarded.
	Fence(ctx context.Context) (int64, error)
}
