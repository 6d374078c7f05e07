package redlocker

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bsm/redislock"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

// A seat is what one token has on one server: at most one value at its key.
type seat struct {
	server     *server
	key, token string
	spec       *lockers.Spec

	// server.mu guards these.
	bid  *bid // the latest
	jobs int

	// turn is a mutex that a job can give up waiting for. It guards the fields
	// below, which may also be read under server.mu while there are no jobs.
	turn      chan struct{}
	value     string          // the redislock token that may be at the key, or ""
	lock      *redislock.Lock // nil unless the server confirmed value
	held      bool            // the value is part of a majority, and may be renewed
	unsure    bool            // a removal failed, so the value may be gone by our own hand
	keepUntil time.Time       // when to have the value removed
	renewing  sync.WaitGroup
}

// contend answers b, and keeps the turn until it has undone a grant for a bid
// that was lost. The token's next bid and its release thus come after the undo.
func (st *seat) contend(b *bid, ttl time.Duration, answers chan<- answer) {
	if err := enter(b.wanted, st.turn); err != nil {
		answers <- answer{from: st.server, err: err}
		return
	}
	defer func() { <-st.turn }()
	err := st.server.send(b.wanted, st.server.calls, func(ctx context.Context) error {
		if err := st.obtain(ctx, ttl); err != nil {
			return err
		}
		return st.server.node.Unfit() // the same round trip may have shown that
	})
	granted, failure := outcome(err)
	answers <- answer{st.server, granted, failure}

	<-b.closed
	if st.held = granted && b.won; !st.held {
		ctx, cancel := context.WithTimeout(st.server.ctx, commandTimeout)
		defer cancel()
		_, _ = st.vacate(ctx) // what is left goes to the sweeper
	}
}

func (st *seat) obtain(ctx context.Context, ttl time.Duration) error {
	if err := st.server.fit(ctx); err != nil {
		return err
	}
	if st.held {
		if err := st.lock.Refresh(durably(ctx), wholeMillis(ttl), nil); !refused(err) {
			return err
		}
	}
	// An earlier bid's value would pass for a rival's.
	if st.value != "" {
		if err := st.remove(ctx); err != nil && !refused(err) {
			return err
		}
	}
	st.value = newValue(st.token)
	var err error
	st.lock, err = st.server.locks.Obtain(durably(ctx), st.key, wholeMillis(ttl), &redislock.Options{Token: st.value, Metadata: describe(st.spec)})
	if refused(err) {
		st.value = ""
	}
	return err
}

// renew runs outside the turn, so that a renewal on a silent connection holds up
// neither the next one nor the release. Late or not, it cannot create a key.
func (st *seat) renew(ttl time.Duration) (bool, error) {
	// After a third of the lease, the next renewal is due.
	wanted, cancel := context.WithTimeout(st.server.ctx, min(st.spec.Lease/3, commandTimeout))
	defer cancel()
	if err := enter(wanted, st.turn); err != nil {
		return false, err
	}
	if !st.held {
		<-st.turn
		return false, nil
	}
	lock := st.lock
	st.renewing.Add(1)
	defer st.renewing.Done()
	<-st.turn
	return outcome(st.server.send(wanted, st.server.renewals, func(ctx context.Context) error {
		return lock.Refresh(durably(ctx), wholeMillis(ttl), nil)
	}))
}

// release reports false only if the server certainly did not have the value.
func (st *seat) release(keepUntil time.Time) (bool, error) {
	// Never given up: whoever has the turn is bound by commandTimeout.
	st.turn <- struct{}{}
	defer func() { <-st.turn }()
	st.held, st.keepUntil = false, keepUntil
	if time.Until(keepUntil) > 0 {
		st.renewing.Wait() // a late renewal would replace the time left
	}
	ctx, cancel := context.WithTimeout(st.server.ctx, commandTimeout)
	defer cancel()
	return st.vacate(ctx)
}

func (st *seat) sweep() error {
	st.turn <- struct{}{}
	defer func() { <-st.turn }()
	if st.held { // a new bid got in first
		return nil
	}
	_, err := st.vacate(st.server.ctx)
	return err
}

// vacate removes the value, and reports whether the server may have had it.
func (st *seat) vacate(wanted context.Context) (bool, error) {
	if st.value == "" {
		return false, nil
	}
	unsure := st.unsure || st.lock == nil
	had, err := outcome(st.server.send(wanted, st.server.calls, st.remove))
	return had || unsure, err
}

// remove has the value gone at keepUntil, or now if that has passed.
func (st *seat) remove(ctx context.Context) error {
	var err error
	switch keep := time.Until(st.keepUntil); {
	case st.lock == nil:
		// A failed Obtain returns nothing to release. Obtaining for no time at all
		// deletes our own value, and leaves anyone else's.
		_, err = st.server.locks.Obtain(ctx, st.key, 0, &redislock.Options{Token: st.value})
	case keep > 0:
		err = st.lock.Refresh(ctx, wholeMillis(keep), nil)
	default:
		err = st.lock.Release(ctx)
	}
	if st.unsure = err != nil && !refused(err) && !errors.Is(err, engine.ErrUnfit); !st.unsure {
		st.value, st.lock, st.held = "", nil, false
	}
	return err
}

// outcome sorts a result of redislock into yes, no and unknown.
func outcome(err error) (bool, error) {
	if refused(err) {
		return false, nil
	}
	return err == nil, err
}

// wholeMillis rounds up, because redislock rounds down.
func wholeMillis(d time.Duration) time.Duration {
	return max(d, (d + time.Millisecond - 1).Truncate(time.Millisecond))
}

var values atomic.Uint64

// newValue never repeats, so that an undo held up in the network cannot free a
// later grant to the same token. redislock compares prefixes, hence the space.
func newValue(token string) string { return fmt.Sprintf("%s.%d ", token, values.Add(1)) }

func describe(spec *lockers.Spec) string {
	return fmt.Sprintf("%s %d %s", redisx.Process(), time.Now().UnixMilli(), spec.Method)
}
