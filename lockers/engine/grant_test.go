package engine_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/lockertest"
)

const (
	ticket    = 7
	fairPlace = 3 * time.Second
)

func fair() *lockers.Spec {
	return &lockers.Spec{Wait: time.Minute, Lease: 4 * time.Second, Fair: true}
}

// An heir is a waiter for the key "k", whose refusal came with a ticket.
type heir struct {
	link    *link
	token   string
	granted <-chan *lockertest.Holder
}

// newHeir calls early, if given, before the waiter hears of its refusal.
func newHeir(t *testing.T, l *engine.Locker, link *link, spec *lockers.Spec, early func(*heir)) *heir {
	h := &heir{link: link}
	h.giveTo("rival", time.Hour)
	link.setAfter(func(ops []*engine.Op) {
		link.setAfter(nil)
		h.token, ops[0].Ticket, ops[0].Retry = ops[0].Token, ticket, time.Hour
		if early != nil {
			early(h)
		}
	})
	h.granted = queue(t, l, spec, "k")
	return h
}

func (h *heir) giveTo(token string, ttl time.Duration) {
	h.link.forget("k")
	h.link.mapStore.Do(context.Background(), []*engine.Op{{Key: "k", Token: token, TTL: ttl}})
}

// grant lasts for the rest of the place.
func (h *heir) grant() { h.grantFor(time.Millisecond) }

func (h *heir) grantFor(ttl time.Duration) {
	h.giveTo(h.token, max(ttl, fairPlace))
	h.link.host.Grant(h.token, ticket, ttl)
}

func TestGrantSparesATry(t *testing.T) {
	with := func(change func(*lockers.Spec)) *lockers.Spec {
		spec := fair()
		change(spec)
		return spec
	}
	long := with(func(s *lockers.Spec) { s.Lease = time.Minute })
	for name, test := range map[string]struct {
		spec        *lockers.Spec
		early, then func(*heir)
		tries       int
	}{
		"to a fair waiter":         {spec: fair(), then: (*heir).grant, tries: 1},
		"to a reader":              {spec: with(func(s *lockers.Spec) { s.Fair, s.Read, s.Lease = false, true, time.Second }), then: (*heir).grant, tries: 1},
		"ahead of the refusal":     {spec: fair(), early: (*heir).grant, tries: 1},
		"for a whole long lease":   {spec: long, then: func(h *heir) { h.grantFor(time.Minute) }, tries: 1},
		"for part of a long lease": {spec: long, then: (*heir).grant, tries: 2},
		"with renew=false":         {spec: with(func(s *lockers.Spec) { s.NoRenew = true }), then: (*heir).grant, tries: 2},
		"with hold":                {spec: with(func(s *lockers.Spec) { s.Hold = time.Second }), then: (*heir).grant, tries: 2},
		"longer than the lease":    {spec: with(func(s *lockers.Spec) { s.Lease = 100 * time.Millisecond }), then: (*heir).grant, tries: 2},
		"after a lost connection": {spec: fair(), tries: 2, early: func(h *heir) {
			h.grant()
			h.link.host.NotifyAll()
		}},
		"for another place": {spec: fair(), tries: 2, then: func(h *heir) {
			h.giveTo(h.token, fairPlace)
			h.link.host.Grant(h.token, ticket-1, fairPlace)
		}},
		"with under half of the lease left": {spec: fair(), tries: 2, early: func(h *heir) {
			h.grant()
			time.Sleep(fairPlace / 2)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
				h := newHeir(t, l, link, test.spec, test.early)
				if test.then != nil {
					test.then(h)
				}
				require.NoError(t, (<-h.granted).Release())
				tries, _ := link.count(engine.Acquire)
				renewals, _ := link.count(engine.Renew)
				assert.Equal(t, test.tries, tries)
				assert.Zero(t, renewals)
			})
		})
	}
}

func TestGrantCountsFromTheRefusedTry(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		began := time.Now()
		h := newHeir(t, l, link, fair(), nil)
		time.Sleep(500 * time.Millisecond)
		link.set(silent)
		h.grant()
		holder := <-h.granted
		<-holder.Interrupted()
		assert.Equal(t, fairPlace-lockers.DriftMargin(fair().Lease), time.Since(began))
		assert.ErrorIs(t, holder.Release(), lockers.ErrLost)
	})
}

func TestGrantIsRenewedInTime(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		spec := fair()
		spec.Lease = 2*fairPlace - time.Millisecond
		h := newHeir(t, l, link, spec, nil)
		h.grant()
		holder := <-h.granted
		time.Sleep(time.Minute)
		assert.NoError(t, holder.Release())
		tries, _ := link.count(engine.Acquire)
		assert.Equal(t, 1, tries)
	})
}

func TestReleaseNamesOnlyAWaiterThatIsStillThere(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		holder := take(t, l, fair(), "k")
		var tokens []string
		var release engine.Op
		link.setAfter(func(ops []*engine.Op) {
			link.mu.Lock()
			defer link.mu.Unlock()
			if op := ops[0]; op.Kind == engine.Acquire {
				tokens, op.Ticket, op.Retry = append(tokens, op.Token), ticket, time.Hour
			} else if op.OK && release.Key == "" {
				release = *op
			}
		})
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			_, err := lockertest.Acquire(ctx, l, fair(), "k")
			assert.ErrorIs(t, err, context.Canceled)
		}()
		synctest.Wait()
		short := fair()
		short.Lease = time.Second
		next := queue(t, l, short, "k")
		cancel()
		time.Sleep(20 * time.Millisecond)

		require.NoError(t, holder.Release())
		require.NoError(t, (<-next).Release())
		assert.Equal(t, tokens[1], release.Heir)
		assert.Equal(t, short.Lease, release.HeirTTL)
	})
}
