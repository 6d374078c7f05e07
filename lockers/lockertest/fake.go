package lockertest

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/memlocker"
)

var (
	errForcedBusy = fmt.Errorf("%w: forced by lockertest.Fake", lockers.ErrBusy)
	errForcedDown = fmt.Errorf("%w: forced by lockertest.Fake", lockers.ErrUnavailable)
	errForcedLost = fmt.Errorf("%w: forced by lockertest.Fake", lockers.ErrLost)
)

// A Fake is a [lockers.Locker] for the unit tests of a service. It really locks,
// in every mode, records the keys it is asked for, and fails on demand. Keys are
// spelled in full, as in "lock:shop.Inventory:42". Make it with [NewFake].
type Fake struct {
	real *memlocker.Locker

	mu      sync.Mutex
	asked   []string
	holders map[*fakeLock]struct{}
	forced  map[string]error // by key
	all     error            // for keys that are not in forced
}

// NewFake returns a Fake that works like [memlocker.New] until told otherwise.
func NewFake() *Fake {
	return &Fake{real: memlocker.New(), holders: map[*fakeLock]struct{}{}, forced: map[string]error{}}
}

// Keys returns the keys of every request so far, granted or not, in order.
func (f *Fake) Keys() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.asked)
}

// Held returns the keys that running calls hold now, sorted.
func (f *Fake) Held() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var keys []string
	for h := range f.holders {
		keys = append(keys, h.keys...)
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// ForceBusy makes new requests for any of keys, or all requests if none is given,
// fail with [lockers.ErrBusy] without waiting.
func (f *Fake) ForceBusy(keys ...string) { f.force(errForcedBusy, keys) }

// ForceDown is [Fake.ForceBusy] with [lockers.ErrUnavailable].
func (f *Fake) ForceDown(keys ...string) { f.force(errForcedDown, keys) }

// ForceLost makes the holders of any of keys, or all holders if none is given,
// lose their locks. Those that are running are interrupted before it returns.
// Later ones run undisturbed, and learn of the loss when they release.
func (f *Fake) ForceLost(keys ...string) { f.force(errForcedLost, keys) }

// Reset ends all forced failures and forgets the recorded keys. Locks stay as
// they are, held or lost.
func (f *Fake) Reset() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.asked, f.all = nil, nil
	clear(f.forced)
}

func (f *Fake) force(failure error, keys []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(keys) == 0 {
		f.all = failure
		clear(f.forced)
	}
	for _, key := range keys {
		f.forced[key] = failure
	}
	if failure != errForcedLost { //nolint:errorlint // one of this file's own values
		return
	}
	for h := range f.holders {
		if len(keys) == 0 || slices.ContainsFunc(h.keys, func(key string) bool { return slices.Contains(keys, key) }) {
			h.lost = true
			h.caller.Interrupt(errForcedLost)
		}
	}
}

// fate says what is forced on a request for keys. It is called with f.mu held.
func (f *Fake) fate(keys []string) (lost bool, refusal error) {
	for _, key := range keys {
		failure, ok := f.forced[key]
		if !ok {
			failure = f.all
		}
		if failure == errForcedLost { //nolint:errorlint // one of this file's own values
			lost = true
		} else if failure != nil {
			return false, failure
		}
	}
	return lost, nil
}

// Supports implements [lockers.Locker]. It accepts every spec.
func (f *Fake) Supports(spec *lockers.Spec) error { return f.real.Supports(spec) }

// Close implements [lockers.Locker].
func (f *Fake) Close(ctx context.Context) error { return f.real.Close(ctx) }

// Acquire implements [lockers.Locker].
func (f *Fake) Acquire(ctx context.Context, req *lockers.Request) (lockers.Lock, error) {
	h := &fakeLock{fake: f, caller: req.Caller}
	for _, key := range req.Keys {
		h.keys = append(h.keys, string(key))
	}
	f.mu.Lock()
	f.asked = append(f.asked, h.keys...)
	_, err := f.fate(h.keys)
	f.mu.Unlock()
	if err != nil && ctx.Err() == nil {
		return nil, err
	}
	if h.real, err = f.real.Acquire(ctx, req); err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	h.lost, _ = f.fate(h.keys)
	f.holders[h] = struct{}{}
	return h, nil
}

// A fakeLock keeps its real lock even once it is lost, so that a test's bodies
// never race.
type fakeLock struct {
	fake   *Fake
	real   lockers.Lock
	keys   []string
	caller lockers.Caller
	lost   bool // guarded by fake.mu
}

func (h *fakeLock) leave() (lost bool) {
	h.fake.mu.Lock()
	defer h.fake.mu.Unlock()
	delete(h.fake.holders, h)
	return h.lost
}

func (h *fakeLock) Release() error {
	lost := h.leave()
	if err := h.real.Release(); !lost {
		return err
	}
	return errForcedLost
}

func (h *fakeLock) Abandon() {
	h.leave()
	h.real.Abandon()
}

func (h *fakeLock) Fence(ctx context.Context) (int64, error) { return h.real.Fence(ctx) }
