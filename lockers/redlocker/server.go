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

const (
	// maxInFlight bounds the commands that a stalled server can tie up, and again
	// the renewals. Those not yet sent are dropped once nobody needs them.
	maxInFlight = 128
	// maxOrphans is how many unconfirmed keys a failing server may have before it
	// is asked for no more.
	maxOrphans = 256
	// sweepPause is the pause before orphans are tried again.
	sweepPause = 100 * time.Millisecond
	// commandTimeout bounds the wait to send a command, and again the command.
	commandTimeout = 5 * time.Second
)

// A request is what the servers need of an [engine.Op].
type request struct {
	key, token string
	spec       *lockers.Spec
	ttl        time.Duration
}

// A bid is one try for a majority.
type bid struct {
	wanted   context.Context // ends once no further server should be asked
	withdraw context.CancelFunc
	closed   chan struct{}
	won      bool // set before closed is closed
}

func newBid(ctx context.Context) *bid {
	b := &bid{closed: make(chan struct{})}
	b.wanted, b.withdraw = context.WithCancel(ctx)
	return b
}

func (b *bid) close(won bool) {
	if b.won = won; !won {
		b.withdraw()
	}
	close(b.closed)
}

// A server is one vote. Its bid, renew and release return at once and send one
// answer later. Each server goes at its own pace, and tidies up after itself.
type server struct {
	ctx    context.Context
	number int // from 1, as in errors
	node   *redisx.Node
	locks  *redislock.Client
	host   engine.Host
	roster *roster // nil for a lone server

	calls, renewals chan struct{} // semaphores
	failure         atomic.Pointer[error]
	identified      atomic.Bool

	mu       sync.Mutex
	seats    map[string]*seat         // by token
	leaving  map[string]chan struct{} // by key; closed when its release is over
	orphans  map[*seat]time.Time      // with when the key has expired by itself
	sweeping bool
	peak     int // most seats since the maps were made
}

func newServer(ctx context.Context, number int, node *redisx.Node, seen *roster) *server {
	s := &server{
		ctx: ctx, number: number, node: node, roster: seen,
		locks:    redislock.New(scripter{plain: newConvoy(node, false), durable: newConvoy(node, true)}),
		calls:    make(chan struct{}, maxInFlight),
		renewals: make(chan struct{}, maxInFlight),
	}
	s.makeMaps()
	return s
}

func (s *server) makeMaps() {
	s.seats, s.leaving, s.orphans, s.peak = map[string]*seat{}, map[string]chan struct{}{}, map[*seat]time.Time{}, 0
}

func (s *server) explain(err error) error {
	return fmt.Errorf("server %d (%s): %w", s.number, s.node.Client().Options().Addr, err)
}

// failing reports whether the latest command failed.
func (s *server) failing() bool { return s.failure.Load() != nil }

// busy reports whether the server has work left that it is likely to finish.
func (s *server) busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.seats) > 0 && !s.failing()
}

func (s *server) bid(req request, b *bid, answers chan<- answer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if failure := s.failure.Load(); failure != nil && len(s.orphans) >= maxOrphans {
		answers <- answer{from: s, err: *failure}
		return
	}
	st := s.seats[req.token]
	if st == nil {
		st = &seat{server: s, key: req.key, token: req.token, spec: req.spec, turn: make(chan struct{}, 1)}
		s.seats[req.token] = st
		s.peak = max(s.peak, len(s.seats))
	} else {
		st.bid.withdraw()
	}
	st.bid = b
	leaving := s.leaving[req.key]
	s.work(st, func() {
		if leaving != nil {
			// Overtaking this process's own release would cost the lock this vote.
			select {
			case <-leaving:
			case <-b.wanted.Done():
			}
		}
		st.contend(b, req.ttl, answers)
	})
}

func (s *server) renew(req request, answers chan<- answer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.seats[req.token]
	if st == nil {
		answers <- answer{from: s}
		return
	}
	s.work(st, func() {
		held, err := st.renew(req.ttl)
		answers <- answer{s, held, err}
	})
}

func (s *server) release(req request, answers chan<- answer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	st := s.seats[req.token]
	if st == nil {
		answers <- answer{from: s}
		return
	}
	st.bid.withdraw()
	left := make(chan struct{})
	s.leaving[req.key] = left
	s.work(st, func() {
		held, err := st.release(time.Now().Add(req.ttl))
		answers <- answer{s, held, err}
		close(left)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.leaving[req.key] == left {
			delete(s.leaving, req.key)
		}
	})
}

// work runs job in the background. It is called with s.mu held.
func (s *server) work(st *seat, job func()) {
	st.jobs++
	go func() {
		job()
		s.finish(st)
	}()
}

// finish ends a job. After the last, the seat is kept for its holder, forgotten,
// or left to the sweeper.
func (s *server) finish(st *seat) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st.jobs--; st.jobs > 0 {
		return
	}
	expiry, isOrphan := s.orphans[st]
	switch {
	case st.held && st.bid.wanted.Err() == nil:
		delete(s.orphans, st)
	case st.value == "" || isOrphan && time.Now().After(expiry):
		s.forget(st)
	case !isOrphan:
		s.orphans[st] = time.Now().Add(max(st.spec.Lease, st.spec.Hold))
		if !s.sweeping {
			s.sweeping = true
			go s.sweep()
		}
	}
}

func (s *server) forget(st *seat) {
	delete(s.orphans, st)
	delete(s.seats, st.token)
	if s.peak > 1024 && len(s.seats) == 0 {
		s.makeMaps() // maps never shrink
	}
}

// sweep removes, one at a time, the keys that the server may have and nobody wants.
func (s *server) sweep() {
	for pause := true; !pause || sleep(s.ctx, sweepPause); {
		st, more := s.nextOrphan()
		if !more {
			return
		}
		if pause = st == nil; !pause {
			pause = st.sweep() != nil
			s.finish(st)
		}
	}
}

// nextOrphan starts a job on an idle orphan, if there is one, and forgets those
// that it finds expired.
func (s *server) nextOrphan() (next *seat, more bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for st, expiry := range s.orphans {
		switch {
		case st.jobs > 0:
		case now.After(expiry):
			s.forget(st)
		default:
			st.jobs++
			return st, true
		}
	}
	s.sweeping = len(s.orphans) > 0
	return nil, s.sweeping
}

// send runs command once there is room, unless wanted ends first. A command that
// has begun is seen through, so that its outcome is known.
func (s *server) send(wanted context.Context, room chan struct{}, command func(context.Context) error) error {
	if err := enter(wanted, room); err != nil {
		return err
	}
	defer func() { <-room }()
	ctx, cancel := context.WithTimeout(s.ctx, commandTimeout)
	defer cancel()
	err := command(ctx)
	if err == nil || refused(err) {
		s.failure.Store(nil)
	} else if s.failure.Swap(&err) == nil && broken(err) {
		s.host.NotifyAll()
	}
	return err
}

// refused reports whether err only says that the key is not ours.
func refused(err error) bool {
	return errors.Is(err, redislock.ErrNotObtained) || errors.Is(err, redislock.ErrLockNotHeld)
}

// enter takes a place in a semaphore, unless ctx has ended by then.
func enter(ctx context.Context, semaphore chan struct{}) error {
	select {
	case semaphore <- struct{}{}:
		if ctx.Err() == nil {
			return nil
		}
		<-semaphore
	case <-ctx.Done():
	}
	return errSilent
}
