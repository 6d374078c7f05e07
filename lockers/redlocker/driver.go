package redlocker

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

const (
	// A waiter asks again after minPoll. Many waiters keep pollSpacing apart, so
	// that they do not swamp the servers, but none pauses for longer than maxPoll.
	minPoll     = 5 * time.Millisecond
	maxPoll     = 100 * time.Millisecond
	pollSpacing = 500 * time.Microsecond

	// A caller that does not wait repeats a split vote this often and this long.
	maxRevotes    = 6
	maxRevoteTime = time.Second

	// maxPolls bounds the ops of one kind that are put to the servers at once, so
	// that a call with thousands of keys does not crowd the scheduler.
	maxPolls = 256

	// pingLinger is how long Ping waits for the servers beyond a majority.
	pingLinger = time.Second
	// closeLinger is how long Close lets the servers beyond a majority catch up.
	closeLinger = 500 * time.Millisecond
)

var errNoFences = errors.New("redlocker gives no fences, as independent servers share no counter: use redislocker, pglocker or zklocker")

// driver puts each op to all servers and reports what a majority says.
type driver struct {
	servers []*server
	ctx     context.Context // ends with Close
	stop    context.CancelFunc
	polls   [engine.Fence + 1]chan struct{} // a semaphore for each kind of op

	mu       sync.Mutex
	lastPoll time.Time // the latest time that a waiter was told to ask at
}

func newDriver(clients []*redis.Client, policy redisx.Policy) *driver {
	d := &driver{}
	d.ctx, d.stop = context.WithCancel(context.Background())
	for kind := range d.polls {
		d.polls[kind] = make(chan struct{}, maxPolls)
	}
	var seen *roster
	if len(clients) > 1 {
		seen = &roster{ids: map[int]string{}}
	}
	for i, client := range clients {
		d.servers = append(d.servers, newServer(d.ctx, i+1, redisx.NewNode(client, policy), seen))
	}
	return d
}

func (d *driver) Start(host engine.Host) {
	for _, s := range d.servers {
		s.host = host
		go s.watch()
	}
}

func (d *driver) Supports(spec *lockers.Spec) error {
	var lacks string
	switch {
	case spec.Fair:
		lacks = "fair"
	case spec.Read:
		lacks = "mode=read"
	case spec.Permits > 1:
		lacks = "permits"
	default:
		return nil
	}
	return fmt.Errorf("redlocker has only plain exclusive locks: remove %s, or use another backend, such as redislocker", lacks)
}

func (d *driver) Ping(ctx context.Context) error {
	p := newPoll(d.servers)
	for _, s := range d.servers {
		go func() {
			err := s.ping(ctx)
			p.answers <- answer{s, err == nil, err}
		}()
	}
	p.await(ctx, p.decided)
	// A majority would hide an unfit server until the day its vote is needed.
	brief, cancel := context.WithTimeout(ctx, pingLinger)
	defer cancel()
	p.await(brief, p.failed)
	for _, a := range p.failures {
		if errors.Is(a.err, engine.ErrUnfit) {
			return a.from.explain(a.err)
		}
	}
	if !p.carried() {
		return p.failure()
	}
	return nil
}

func (d *driver) Do(ctx context.Context, ops []*engine.Op) {
	for _, op := range ops {
		if op.Err = enter(ctx, d.polls[op.Kind]); op.Err == nil {
			d.do(ctx, op)
			<-d.polls[op.Kind]
		} else if op.Kind == engine.Release {
			d.do(ctx, op) // the servers must learn that the token has gone
		}
	}
}

func (d *driver) do(ctx context.Context, op *engine.Op) {
	// The servers get a copy, as stragglers outlive this call.
	req := request{key: op.Key, token: op.Token, spec: op.Spec, ttl: op.TTL}
	switch op.Kind {
	case engine.Acquire:
		op.OK, op.Err = d.acquire(ctx, req, op.Place > 0)
		if !op.OK && op.Place > 0 {
			op.Retry = d.nextPoll()
		}
	case engine.Renew:
		op.OK, op.Err = d.renew(ctx, req)
	case engine.Release:
		op.OK, op.Err = d.release(ctx, req)
	case engine.Fence:
		op.Err = errNoFences
	}
}

func (d *driver) acquire(ctx context.Context, req request, waits bool) (bool, error) {
	began := time.Now()
	for revotes := 0; ; revotes++ {
		p := d.vote(ctx, req, waits)
		if p.carried() {
			return true, nil
		}
		if !p.quorate() && !p.rejected() {
			return false, p.failure()
		}
		// A vote for us may mean that rivals split the servers and nobody holds. The
		// engine asks again for a waiter; for the others, a job would go undone.
		pause := rand.N((p.quickest + time.Millisecond) << (revotes + 1))
		if waits || p.yes == 0 || revotes == maxRevotes || time.Since(began)+pause > min(req.spec.Lease/4, maxRevoteTime) {
			return false, nil
		}
		if !sleep(ctx, pause) {
			return false, ctx.Err()
		}
	}
}

// vote makes one bid. Each server undoes its own grant if the bid is lost.
func (d *driver) vote(ctx context.Context, req request, waits bool) *poll {
	p, b := newPoll(d.servers), newBid(d.ctx)
	for _, s := range d.servers {
		s.bid(req, b, p.answers)
	}
	p.settle(ctx)
	if !waits && p.rejected() {
		p.awaitBriefly(ctx, func() bool { return p.yes > 0 })
	}
	b.close(p.carried())
	return p
}

func (d *driver) renew(ctx context.Context, req request) (bool, error) {
	p := newPoll(d.servers)
	for _, s := range d.servers {
		s.renew(req, p.answers)
	}
	p.await(ctx, p.decided)
	if p.carried() || p.rejected() {
		return p.carried(), nil
	}
	return false, p.failure()
}

// release succeeds once a majority is free of the token. It reports a loss only
// if the servers that did not have it rule out a majority that did.
func (d *driver) release(ctx context.Context, req request) (bool, error) {
	p := newPoll(d.servers)
	for _, s := range d.servers {
		s.release(req, p.answers)
	}
	p.settle(ctx)
	if p.quorate() || p.rejected() {
		return !p.rejected(), nil
	}
	return false, p.failure()
}

// nextPoll is how long a refused waiter should pause.
func (d *driver) nextPoll() time.Duration {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	pause := min(max(max(d.lastPoll.Sub(now), 0)+pollSpacing, minPoll), maxPoll)
	d.lastPoll = now.Add(pause)
	return pause
}

func (d *driver) Close() error {
	defer d.stop()
	for until := time.Now().Add(closeLinger); time.Now().Before(until) && slices.ContainsFunc(d.servers, (*server).busy); {
		time.Sleep(time.Millisecond)
	}
	return nil
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
