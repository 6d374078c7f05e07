package lockertest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/lockers"
)

// This file checks what must hold when many callers contend.

// loadTime bounds a load whose length depends on the store's speed.
const loadTime = time.Second

// A worker is one goroutine of a load.
type worker struct {
	*rand.Rand
	id     int
	ctx    context.Context
	client lockers.Locker
	census *census
}

// crowd has workers on three clients take up to the given number of steps each.
// With a limit, they also stop once that time has passed.
func (s *scene) crowd(workers, steps int, limit time.Duration, step func(*worker) error) {
	s.t.Helper()
	clients := []lockers.Locker{s.us, s.rival, s.client()}
	group, ctx := errgroup.WithContext(s.t.Context())
	inside, start := new(census), time.Now()
	for id := range workers {
		w := &worker{rand.New(rand.NewPCG(1, uint64(id))), id, ctx, clients[id%len(clients)], inside} //nolint:gosec // repeatable on purpose
		group.Go(func() error {
			for range steps {
				if err := step(w); err != nil || ctx.Err() != nil || limit > 0 && time.Since(start) > limit {
					return err
				}
			}
			return nil
		})
	}
	s.NoError(group.Wait())
}

// do runs body under keys, and fails if another holder conflicts with it.
func (w *worker) do(ctx context.Context, spec *lockers.Spec, body func(*Holder) error, keys ...string) error {
	h, err := Acquire(ctx, w.client, spec, keys...)
	if err != nil {
		return err
	}
	err = w.census.count(spec, keys, +1)
	err = errors.Join(err, body(h), w.census.count(spec, keys, -1))
	return errors.Join(err, h.Cause(), h.Release())
}

// doOrCancel is do for a caller that gives up at a random moment within d.
func (w *worker) doOrCancel(d time.Duration, spec *lockers.Spec, body func(*Holder) error, keys ...string) error {
	ctx, cancel := context.WithTimeout(w.ctx, time.Duration(w.Int64N(int64(d))))
	defer cancel()
	if err := w.do(ctx, spec, body, keys...); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	return nil
}

func yield(*Holder) error {
	runtime.Gosched()
	return nil
}

func linger(*Holder) error {
	time.Sleep(time.Millisecond)
	return nil
}

// A census knows who is inside each key.
type census struct {
	mu     sync.Mutex
	inside map[string]occupants
}

type occupants struct{ writers, readers, permits int }

func (c *census) count(spec *lockers.Spec, keys []string, change int) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.inside == nil {
		c.inside = map[string]occupants{}
	}
	for _, key := range keys {
		o := c.inside[key]
		kind, room := &o.writers, 1
		if spec.Read {
			kind, room = &o.readers, o.readers+1
		} else if spec.Permits > 1 {
			kind, room = &o.permits, spec.Permits
		}
		*kind += change
		if change > 0 && (*kind > room || *kind != o.writers+o.readers+o.permits) {
			err = fmt.Errorf("conflicting holders of %q: %+v", key, o)
		}
		c.inside[key] = o
	}
	return err
}

// exclusion reads, modifies and writes a counter, and checks fences on the way.
// The atomics only keep the race detector, which cannot see a server, quiet.
func exclusion(s *scene) {
	var counter, calls, lastFence atomic.Int64
	spec := s.long(patience)
	s.crowd(12, 100, loadTime, func(w *worker) error {
		return w.do(w.ctx, spec, func(h *Holder) error {
			seen := counter.Load()
			if calls.Add(1)%8 == 0 {
				time.Sleep(time.Millisecond)
			}
			runtime.Gosched()
			counter.Store(seen + 1)
			if !s.b.Fences || w.IntN(2) == 0 {
				return nil
			}
			fence, err := h.Fence(w.ctx)
			if last := lastFence.Swap(fence); err == nil && fence <= last {
				return fmt.Errorf("fence %d follows fence %d", fence, last)
			}
			return err
		}, s.key)
	})
	s.Equal(calls.Load(), counter.Load(), "updates were lost")
}

func mixedModes(s *scene) {
	var specs []*lockers.Spec
	for _, mode := range []lockers.Spec{{}, fair, read, permits, {Fair: true, Read: true}, {Fair: true, Permits: 3}} {
		if spec := s.inMode(mode, patience); s.us.Supports(spec) == nil {
			specs = append(specs, spec)
		}
	}
	s.crowd(12, 50, loadTime, func(w *worker) error {
		return w.do(w.ctx, specs[w.IntN(len(specs))], linger, s.key)
	})
}

func overlappingKeys(s *scene) {
	keys, spec := s.keys(5), s.long(patience)
	s.crowd(9, 50, loadTime, func(w *worker) error {
		var some []string
		for _, i := range w.Perm(len(keys))[:2+w.IntN(2)] {
			some = append(some, keys[i])
		}
		if w.IntN(2) == 0 {
			return w.doOrCancel(10*time.Millisecond, spec, linger, some...)
		}
		return w.do(w.ctx, spec, linger, some...)
	})
	s.free(patience, keys...)
}

func quickCancelledCalls(s *scene) {
	const workers, calls = 25, 10_000
	keys, spec := s.keys(16), s.long(patience)
	s.crowd(workers, calls/workers, 0, func(w *worker) error {
		// From before the request is sent to after it is answered, on any store.
		within := 20 * time.Microsecond << w.IntN(9)
		return w.doOrCancel(within, spec, yield, keys[w.IntN(len(keys))])
	})
	s.free(patience, keys...)
}

func (s *scene) keys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = s.key + strconv.Itoa(i)
	}
	return keys
}

// noStarvation keeps a key hot from one client, where a waiter is always at
// hand, until a lone caller on each of the others has had its turns.
func noStarvation(s *scene) {
	const workers, loners, turns = 8, 2, 3
	var served atomic.Int64
	spec := s.long(patience)
	s.crowd(workers, 1, 0, func(w *worker) error {
		if w.id == 1 || w.id == 2 {
			defer served.Add(1)
			for range turns {
				time.Sleep(5 * poll) // the others take the key back
				if err := w.do(w.ctx, spec, linger, s.key); err != nil {
					return fmt.Errorf("a lone caller was starved: %w", err)
				}
			}
			return nil
		}
		for w.client = s.us; served.Load() < loners; {
			if err := w.do(w.ctx, spec, linger, s.key); err != nil {
				return err
			}
		}
		return nil
	})
}
