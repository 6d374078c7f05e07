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

func fair() *lockers.Spec { return &lockers.Spec{Wait: time.Minute, Lease: time.Minute, Fair: true} }

// An heir is a waiter for the key "k", whose refusal came with a ticket.
type heir struct {
	link    *link
	token   string
	granted <-chan *lockertest.Holder
}

// newHeir calls early, if given, before the waiter hears of its refusal.
func newHeir(t *testing.T, l *engine.Locker, link *link, spec *lockers.Spec, early func(*heir)) *heir {
	h := &heir{link: link}
	h.giveTo("rival")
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

func (h *heir) giveTo(token string) {
	h.link.forget("k")
	h.link.mapStore.Do(context.Background(), []*engine.Op{{Key: "k", Token: token, TTL: fairPlace}})
}

func (h *heir) grant() {
	h.giveTo(h.token)
	h.link.host.Grant(h.token, ticket)
}

func TestGrantSparesATry(t *testing.T) {
	with := func(change func(*lockers.Spec)) *lockers.Spec {
		spec := fair()
		change(spec)
		return spec
	}
	for name, test := range map[string]struct {
		spec        *lockers.Spec
		early, then func(*heir)
		tries       int
	}{
		"to a fair waiter":      {spec: fair(), then: (*heir).grant, tries: 1},
		"to a reader":           {spec: with(func(s *lockers.Spec) { s.Fair, s.Read = false, true }), then: (*heir).grant, tries: 1},
		"ahead of the refusal":  {spec: fair(), early: (*heir).grant, tries: 1},
		"to one that hands off": {spec: with(func(s *lockers.Spec) { s.Fair = false }), then: (*heir).grant, tries: 2},
		"with renew=false":      {spec: with(func(s *lockers.Spec) { s.NoRenew = true }), then: (*heir).grant, tries: 2},
		"with hold":             {spec: with(func(s *lockers.Spec) { s.Hold = time.Second }), then: (*heir).grant, tries: 2},
		"longer than the lease": {spec: with(func(s *lockers.Spec) { s.Lease = 100 * time.Millisecond }), then: (*heir).grant, tries: 2},
		"after a lost connection": {spec: fair(), tries: 2, early: func(h *heir) {
			h.grant()
			h.link.host.NotifyAll()
		}},
		"for another place": {spec: fair(), tries: 2, then: func(h *heir) {
			h.giveTo(h.token)
			h.link.host.Grant(h.token, ticket-1)
		}},
		"with under half of the place left": {spec: fair(), tries: 2, early: func(h *heir) {
			h.grant()
			time.Sleep(fairPlace * 2 / 3)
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
		assert.Equal(t, fairPlace-lockers.DriftMargin(fairPlace), time.Since(began))
		assert.ErrorIs(t, holder.Release(), lockers.ErrLost)
	})
}

func TestGrantSoonBecomesAWholeLease(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		h := newHeir(t, l, link, fair(), nil)
		h.grant()
		holder := <-h.granted
		time.Sleep(10 * time.Millisecond)
		synctest.Wait()
		link.set(silent)
		time.Sleep(50 * time.Second)
		link.set(nil)
		assert.NoError(t, holder.Release())
	})
}
