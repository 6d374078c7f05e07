//go:build linux || darwin

package faults

import (
	"context"
	"fmt"
	"time"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/proxy"
)

const permits = 2

// holdFor is the hold= that goes with a lease.
func holdFor(lease time.Duration) time.Duration { return lease + lease/4 }

type method = func(ctx context.Context, j *job) error

// The services are split by what a backend may lack. Leases, waits and the hold
// come from the builder's options.
type (
	basic struct {
		Exclusive func(ctx context.Context, j *job) error `lock:"name=item;key=j.Key"`
		Several   func(ctx context.Context, j *job) error `lock:"name=item;key=j.Keys"`
		Limited   func(ctx context.Context, j *job) error `lock:"name=item;key=j.Key;renew=false"`
		Inner     func(ctx context.Context, j *job) error `lock:"name=part;key=j.Key;retry=1"`
	}
	queued struct {
		Fair   func(ctx context.Context, j *job) error `lock:"name=item;key=j.Key;fair"`
		Read   func(ctx context.Context, j *job) error `lock:"name=item;key=j.Keys;mode=read"`
		Permit func(ctx context.Context, j *job) error `lock:"name=pool;key=j.Key;permits=2"`
	}
	scheduled struct {
		Tick func(ctx context.Context, j *job) error `lock:"name=job;key=j.Key;hold=1s"`
	}
)

// bodies implements the services.
type bodies struct{}

func (bodies) Exclusive(ctx context.Context, j *job) error { return j.body(ctx) }
func (bodies) Several(ctx context.Context, j *job) error   { return j.body(ctx) }
func (bodies) Limited(ctx context.Context, j *job) error   { return j.body(ctx) }
func (bodies) Inner(ctx context.Context, j *job) error     { return j.body(ctx) }
func (bodies) Fair(ctx context.Context, j *job) error      { return j.body(ctx) }
func (bodies) Read(ctx context.Context, j *job) error      { return j.body(ctx) }
func (bodies) Permit(ctx context.Context, j *job) error    { return j.body(ctx) }
func (bodies) Tick(ctx context.Context, j *job) error      { return j.body(ctx) }

type modeID uint8

const (
	exclusive modeID = iota
	fenced           // exclusive, and adds one to the key's counter
	several
	limited
	nested // exclusive, and re-enters its lock to make an inner call
	inner
	fair
	read
	permit
	hold
	modeCount
)

// modes has, for each mode, its family of locks and how often it is chosen.
var modes = [modeCount]struct {
	name, family string
	weight       int
}{
	exclusive: {"exclusive", "item", 5},
	fenced:    {"fenced", "item", 5},
	several:   {"several keys", "item", 1},
	limited:   {"renew=false", "item", 1},
	nested:    {"nested", "item", 1},
	inner:     {"inner", "part", 0},
	fair:      {"fair", "item", 1},
	read:      {"read", "item", 2},
	permit:    {"permits", "pool", 3},
	hold:      {"hold", "job", 1},
}

func (m modeID) String() string { return modes[m].name }

// A lockID names one lock.
type lockID struct {
	family string
	key    uint8
}

func (id lockID) String() string { return fmt.Sprintf("lock:%s:%d", id.family, id.key) }

// abilities says which of the optional modes a backend has.
type abilities struct{ Queues, Hold, Fences bool }

func (a abilities) has(m modeID) bool {
	switch m {
	case fair, read, permit:
		return a.Queues
	case hold:
		return a.Hold
	case fenced:
		return a.Fences
	}
	return true
}

// newMethods builds the services, and returns the method for each mode.
func newMethods(locker lockers.Locker, can abilities, lease time.Duration, options ...proxy.Option) (*proxy.Builder, map[modeID]method, error) {
	options = append(options, proxy.WithDefaultLease(lease), proxy.WithDefaultWait(lease+lease/2),
		proxy.WithOverride("scheduled.Tick", proxy.Timing{Hold: new(holdFor(lease))}))
	builder, err := proxy.NewBuilder(locker, options...)
	if err != nil {
		return nil, nil, err
	}
	b, err := proxy.New[basic](builder, bodies{})
	if err != nil {
		return nil, nil, err
	}
	methods := map[modeID]method{
		exclusive: b.Exclusive, fenced: b.Exclusive, nested: b.Exclusive, several: b.Several, limited: b.Limited, inner: b.Inner,
	}
	if can.Queues {
		q, err := proxy.New[queued](builder, bodies{})
		if err != nil {
			return nil, nil, err
		}
		methods[fair], methods[read], methods[permit] = q.Fair, q.Read, q.Permit
	}
	if can.Hold {
		s, err := proxy.New[scheduled](builder, bodies{})
		if err != nil {
			return nil, nil, err
		}
		methods[hold] = s.Tick
	}
	return builder, methods, nil
}
