package engine

import (
	"context"
	"errors"
	"time"

	"github.com/taglock/taglock/lockers"
)

// A Driver carries out operations on single keys of one store. It does not
// wait for locks, renew them or retry: the engine does.
type Driver interface {
	// Start is called once, before any other method. It does not wait for I/O.
	Start(host Host)

	// Supports is [lockers.Locker.Supports].
	Supports(spec *lockers.Spec) error

	// Ping is [lockers.Pinger.Ping].
	Ping(ctx context.Context) error

	// Do carries out ops and sets the result of each. Ops on one key take effect
	// in the order given. Several calls run at once, and none may keep ops after
	// it returns. It should return soon after ctx ends; no caller depends on that.
	Do(ctx context.Context, ops []*Op)

	// Close frees what the driver opened, and makes running calls of Do return if
	// it can. It is called once, when no lock is held.
	Close() error
}

// A Router is a [Driver] whose keys are spread over servers that fail apart.
// Each route has its own batches and its own circuit breaker.
type Router interface {
	// Route names the server that probably has key. It does not wait for I/O.
	Route(key string) string
}

// A Prompt is a [Driver] that can bound its I/O. While calls come one at a time and
// the server is near, the engine lets each caller do its own.
type Prompt interface {
	// DoWithin is [Driver.Do] for ops that are all Acquire or all Release. It fails
	// them about limit after the server falls silent, and an Acquire that failed so
	// takes no effect later. If it cannot promise that now, it does nothing and
	// reports false.
	DoWithin(limit time.Duration, ops []*Op) bool
}

// A Host is the engine as its driver sees it. No method blocks, and a call that
// is missed, late or repeated costs time, never safety.
type Host interface {
	// ID is unique to this engine: [IDLen] lower-case letters and digits. Every
	// token starts with it, so a server can tell from a token whom to notify.
	ID() string
	// Notify makes the waiter with this token ask again, or the holder with this
	// token check that it still holds.
	Notify(token string)
	// Grant says that the server has made the waiter with this token a holder, for
	// ttl and at least to the end of the place that it had with this [Op.Ticket]. If
	// half of its lease is left, that spares it a try. Otherwise it is like Notify.
	Grant(token string, ticket int64, ttl time.Duration)
	// NotifyAll is Notify for every waiter and holder. A driver calls it when a
	// connection breaks, and whenever it may have missed notifications.
	NotifyAll()
}

// IDLen is the length of [Host.ID].
const IDLen = 16

// Config describes a driver to the engine.
type Config struct {
	// Batch is the most ops in one call of [Driver.Do]. Whatever queues up while
	// a call is in flight goes out as the next. With 0, each op gets a call and a
	// goroutine of its own.
	Batch int
	// Senders bounds the batches in flight on one route, and again those that
	// carry renewals. The engine uses more than one only when the server is far
	// away or a batch stalls. The default is 8.
	Senders int
	// Spacing is how much of the round-trip time justifies one more batch in flight.
	// The default is 60µs. A store that flushes to disk for each batch sets more.
	Spacing time.Duration
	// Overlap is for a store that takes about as long over a batch as its callers do.
	// Once this many ops have queued, and a third of those under way, they get a
	// sender at once, so that both sides work at the same time. Spacing then leaves
	// out the first 300µs of a round trip.
	Overlap int
	// Yield is for a store that keeps no queue of waiters: how long this process
	// stands back after a release, so that others that poll get a turn.
	Yield time.Duration
	// Sessions is for a store whose entries last as long as the client's session,
	// whatever their TTL. A failed release is then retried without end.
	Sessions bool
	// ShareTokens is for a store that tells claims apart by key and token together.
	// Keys that one call asks for in one go then have the same token, and so may the
	// exclusive locks that a crowd of calls asks for at one time.
	ShareTokens bool
	// Donors is for a driver that honours [Op.Donor]. A process then keeps a permit for
	// its own waiters, for as long a turn as it keeps an exclusive lock.
	Donors bool
}

// Kind says what an [Op] does. Every op is idempotent.
type Kind uint8

// The kinds of operation.
const (
	// Acquire makes Token a holder of Key for TTL, if Spec's mode fits the present
	// holders and no live waiter that it would conflict with is ahead of it. If
	// Token already holds, it sets the TTL again and succeeds. Otherwise OK is
	// false, and with a Place the token joins the key's queue, or keeps its place.
	Acquire Kind = iota
	// Renew sets the time left to TTL if Token holds Key. It never creates a hold.
	Renew
	// Release removes Token from the holders and waiters of Key, and has the
	// waiters that can now enter notified, or makes them holders: see [Host.Grant].
	// With a TTL, a holder stays that long instead.
	// OK is false only if it is certain that Token did not hold; a driver
	// whose client may have sent the op twice cannot be certain. The engine never
	// uses a token on a key again after it has sent its Release.
	Release
	// Fence sets Op.Fence above every fence given for Key so far, if Token holds Key.
	Fence
)

// An Op is one operation on one key, and its result.
type Op struct {
	Kind Kind
	Key  string
	// Token names one claim on one key, unless [Config.ShareTokens] is set. It is
	// lower-case letters and digits.
	Token string
	Spec  *lockers.Spec
	// TTL counts from when the server carries out the op. Drivers round it up.
	TTL time.Duration
	// Place is how long a refused Acquire keeps its place in the queue unless it
	// asks again. With 0 it does not queue, and leaves nothing on the server.
	Place time.Duration
	// Heir may be set on a Release, to the token of this engine's longest waiter with
	// a Ticket for Key. It is known to be alive, so a grant to it may last HeirTTL.
	Heir    string
	HeirTTL time.Duration
	// Donor may be set on an Acquire of a permit, with [Config.Donors], to the Release
	// of another. If that one's Token holds, and the other holders leave room, both ops
	// take effect as one, ahead of any waiter. If not, the Acquire is only a Renew.
	Donor *Op

	// Err is set if the outcome is unknown, or the server is unfit. The other
	// results then mean nothing.
	Err error
	// OK is true if Token holds Key or, for Release, held it.
	OK bool
	// Retry may be set on a refused Acquire, to say when asking again is worthwhile:
	// soon if no notification will come, late if the waiter is far back.
	Retry time.Duration
	// Ticket may be set on a refused Acquire, to name the place that it was given or
	// kept, for [Host.Grant]. A place with another end has another ticket.
	Ticket int64
	// Valid is set on a successful Acquire or Renew if the server keeps the hold
	// for this long from when the op was sent, rather than for TTL.
	Valid time.Duration
	// Fence is the result of a Fence op.
	Fence int64

	flight *flight
	sent   instant
	doubts uint64 // Locker.doubts when it was sent
	again  bool   // it has been sent before, with an unknown outcome
}

// ErrUnfit marks an [Op.Err] that asking again will not mend, such as a wrong
// password or an unsafe server setting. The call fails at once.
var ErrUnfit = errors.New("server is unfit to keep locks")
