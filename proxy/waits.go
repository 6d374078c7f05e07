package proxy

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/taglock/taglock/lockers"
)

var (
	errCycle     = fmt.Errorf("%w: its holder is waiting for a lock that this goroutine holds", lockers.ErrDeadlock)
	errQueueFull = fmt.Errorf("%w: its queue is full", lockers.ErrBusy)
)

type lockID struct {
	store int
	key   string
}

// waits knows who is waiting for what, to find deadlocks and to enforce queue=.
// Only a goroutine that waits while it holds a lock can be part of a cycle, so
// others are left out unless waiters have to be counted.
type waits struct {
	counting atomic.Bool   // some site has a queue=, or readers for a writer to stop
	epoch    atomic.Uint64 // rises when a reader is found behind a writer

	mu      sync.Mutex
	waiting map[lockID]int
	writers map[lockID]int                // those of them that a reader has to queue behind
	holders map[lockID]map[*blocked]stake // only those that are waiting too
	blocked int
}

// A stake is how a waiting goroutine holds a key.
type stake struct {
	spec    *lockers.Spec
	epoch   uint64
	expires bool // its lease is running out, and will end any wait for it
}

// blocked is a waiting goroutine. waits.mu guards it.
type blocked struct {
	want    lockID
	spec    *lockers.Spec
	counted bool
	epoch   uint64   // set for a reader that found a writer waiting
	holds   []lockID // those of outer calls, then the call's own
	outer   int      // how many are of outer calls
}

// waiting is called each time the backend makes the call wait for another key.
func (f *frame) waiting(c *call, taken int) error {
	f.waitKey = f.req.Keys[taken]
	first := !f.queued
	f.queued = true
	c.state.Or(stateWaiting)
	if first && f.site.observed {
		f.emit(c.parent, Waiting, f.key(), nil)
	}
	w := &f.site.builder.waits
	if f.owner == nil && taken == 0 && f.blocked == nil && !w.counting.Load() {
		return nil
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	b := f.blocked
	if b == nil {
		b = w.add(f.req.Spec)
		f.blocked = b
		for outer := range f.owners {
			held := outer.frame
			w.hold(b, held, held.req.Keys, stake{held.req.Spec, held.epoch, held.req.Spec.NoRenew})
		}
		b.outer = len(b.holds)
	}
	w.forget(b, min(b.outer+taken, len(b.holds)))
	w.hold(b, f, f.req.Keys[len(b.holds)-b.outer:taken], stake{spec: b.spec, epoch: w.epoch.Load()})
	b.want = lockID{f.site.backend.store, string(f.waitKey)}
	if b.epoch = 0; b.spec.Read && len(b.holds) > 0 && w.writers[b.want] > 0 {
		b.epoch = w.epoch.Add(1)
	}

	var err error
	switch {
	case len(b.holds) > 0 && w.stuck(b):
		err = errCycle
	case f.site.queue >= 0 && w.waiting[b.want] >= f.site.queue:
		err = errQueueFull
	default:
		w.count(b, 1)
		return nil
	}
	w.forget(b, 0) // at once, or the others in the cycle might give up as well
	return err
}

func (f *frame) unblock() {
	w := &f.site.builder.waits
	w.mu.Lock()
	defer w.mu.Unlock()
	w.forget(f.blocked, 0)
	f.blocked = nil
	if w.blocked--; w.blocked == 0 {
		w.waiting, w.writers, w.holders = nil, nil, nil // maps never shrink
	}
}

func (w *waits) add(spec *lockers.Spec) *blocked {
	if w.blocked++; w.blocked == 1 {
		w.waiting, w.writers, w.holders = map[lockID]int{}, map[lockID]int{}, map[lockID]map[*blocked]stake{}
	}
	return &blocked{spec: spec}
}

// hold records that b's goroutine holds keys through the call in frame f.
func (w *waits) hold(b *blocked, f *frame, keys [][]byte, how stake) {
	for _, key := range keys {
		id := lockID{f.site.backend.store, string(key)}
		if w.holders[id] == nil {
			w.holders[id] = map[*blocked]stake{}
		}
		w.holders[id][b] = how
		b.holds = append(b.holds, id)
	}
}

func (w *waits) count(b *blocked, change int) {
	b.counted = change > 0
	add := func(counts map[lockID]int) {
		if counts[b.want] += change; counts[b.want] == 0 {
			delete(counts, b.want)
		}
	}
	if add(w.waiting); !b.spec.Read {
		add(w.writers)
	}
}

// forget drops b's wait, and all but the first keep of its holds.
func (w *waits) forget(b *blocked, keep int) {
	if b.counted {
		w.count(b, -1)
	}
	for _, id := range b.holds[keep:] {
		if delete(w.holders[id], b); len(w.holders[id]) == 0 {
			delete(w.holders, id)
		}
	}
	b.holds = b.holds[:keep]
}

// stuck reports whether start can never be granted. It takes everyone that start
// depends on to be stuck, and then clears those that can move until none is left.
func (w *waits) stuck(start *blocked) bool {
	if len(w.holders[start.want]) == 0 {
		return false
	}
	suspects, stuck := []*blocked{start}, map[*blocked]bool{start: true}
	for i := 0; i < len(suspects); i++ {
		for holder := range w.holders[suspects[i].want] {
			if !stuck[holder] {
				stuck[holder] = true
				suspects = append(suspects, holder)
			}
		}
	}
	for cleared := true; cleared; {
		cleared = false
		for _, b := range slices.Backward(suspects) {
			if stuck[b] && !w.keptOut(b, stuck) {
				stuck[b], cleared = false, true
			}
		}
	}
	return stuck[start]
}

// keptOut reports whether the stuck holders alone deny b its lock.
func (w *waits) keptOut(b *blocked, stuck map[*blocked]bool) bool {
	permits := 0
	for holder, held := range w.holders[b.want] {
		switch {
		case !stuck[holder], held.expires:
		case held.spec.Read && b.spec.Read:
			// A reader that got in before b was stopped keeps out the writer ahead of b.
			if held.epoch < b.epoch && w.writers[b.want] > 0 {
				return true
			}
		case held.spec.Permits > 1 && b.spec.Permits > 1:
			permits++
		default:
			return true
		}
	}
	return permits > 0 && permits >= b.spec.Permits
}
