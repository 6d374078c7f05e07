package switchlocker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/lockers"
)

// carriers is how many holds are carried over at once.
const carriers = 64

// A hold is a lock that [lockers.Spec.Hold] keeps after its call has ended.
type hold struct {
	spec  *lockers.Spec
	keys  [][]byte
	until time.Time
	timer *time.Timer
	on    []*backend // once kept, only the running Switch or Overlap uses it
}

func newHold(c *call, keys [][]byte) *hold {
	h := &hold{spec: c.spec, until: time.Now().Add(c.spec.Hold)}
	for _, key := range keys {
		h.keys = append(h.keys, bytes.Clone(key))
	}
	for _, g := range c.legs {
		h.on = append(h.on, g.backend)
	}
	return h
}

// keep remembers h, if there is one, until it ends. It is called with l.mu held.
func (l *Locker) keep(h *hold) {
	if h == nil {
		return
	}
	l.holds[h] = struct{}{}
	h.timer = time.AfterFunc(time.Until(h.until), func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.holds, h)
		for _, key := range h.keys {
			if !l.barred[string(key)].After(h.until) {
				delete(l.barred, string(key))
			}
		}
	})
}

// carry takes what is left of each hold on b too. It returns those that it could
// not, because another process has one of their keys there.
func (l *Locker) carry(ctx context.Context, b *backend) ([]*hold, error) {
	var holds []*hold
	// An Overlap that is tried again wraps the same Locker anew.
	same := func(other *backend) bool {
		return other == b || reflect.ValueOf(b.Locker).Comparable() && other.Locker == b.Locker
	}
	carried := func(h *hold) bool { return slices.ContainsFunc(h.on, same) }
	l.mu.Lock()
	for h := range l.holds {
		if !carried(h) {
			holds = append(holds, h)
		}
	}
	l.mu.Unlock()

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(carriers)
	for _, h := range holds {
		group.Go(func() error { return h.carry(ctx, b) })
	}
	err := group.Wait()
	return slices.DeleteFunc(holds, carried), err
}

func (h *hold) carry(ctx context.Context, b *backend) error {
	spec := *h.spec
	if spec.Wait, spec.Hold = 0, time.Until(h.until); spec.Hold <= 0 {
		return nil
	}
	lock, err := b.Acquire(ctx, &lockers.Request{Spec: &spec, Keys: h.keys, Caller: nobody{}})
	if err == nil {
		err = lock.Release()
	}
	switch {
	case err == nil:
		h.on = append(h.on, b)
	case !errors.Is(err, lockers.ErrBusy):
		return fmt.Errorf("carrying over the hold of %s: %w", spec.Method, err)
	}
	return nil
}

// bar keeps this process's calls off the keys of holds until those end.
func (l *Locker) bar(holds []*hold) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, h := range holds {
		if _, kept := l.holds[h]; !kept {
			continue // it has ended, and nothing would lift the bar
		}
		for _, key := range h.keys {
			if h.until.After(l.barred[string(key)]) {
				l.barred[string(key)] = h.until
			}
		}
	}
}

// barredUntil returns when one of keys stops being barred, or the zero time if
// none is. It is called with l.mu held.
func (l *Locker) barredUntil(keys [][]byte) time.Time {
	for _, key := range keys {
		if until, ok := l.barred[string(key)]; ok && time.Now().Before(until) {
			return until
		}
	}
	return time.Time{}
}

// nobody is the [lockers.Caller] of a lock under which nothing runs.
type nobody struct{}

func (nobody) Waiting(int) error { return nil }
func (nobody) Nested() bool      { return false }
func (nobody) Interrupt(error)   {}
