package lockertest_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/lockers/redislocker"
)

// A defect is one way to break a sound backend, and the check that must notice.
type defect struct {
	check, complaint string

	redis   bool // break redislocker rather than memlocker
	split   bool // clients share no store
	spec    func(*lockers.Spec)
	key     func([]byte) []byte
	caller  func(lockers.Caller) lockers.Caller
	lock    func(lockers.Lock, lockers.Caller) lockers.Lock
	err     func(error) error
	noDrain bool
}

var defects = map[string]defect{
	"clients share nothing": {check: "Exclusion", complaint: "conflicting holders", split: true},
	"writers share": {check: "MixedModes", complaint: "conflicting holders",
		spec: func(s *lockers.Spec) { s.Read, s.Permits = true, 0 }},
	"readers exclude": {check: "ReadersShare", complaint: "should have been granted",
		spec: func(s *lockers.Spec) { s.Read = false }},
	"one permit too many": {check: "Permits", complaint: "lock is busy",
		spec: func(s *lockers.Spec) { s.Permits += s.Permits / 3 }},
	"wait capped by lease": {check: "WaitOutlastsLease", complaint: "should still be waiting",
		spec: func(s *lockers.Spec) { s.Wait = min(s.Wait, s.Lease) }},
	"no renewal": {check: "Renewal", complaint: "lock is busy",
		spec: func(s *lockers.Spec) { s.NoRenew = true }},
	"hold ignored": {check: "HoldThroughRelease", complaint: "should end with its hold",
		spec: func(s *lockers.Spec) { s.Hold = 0 }},
	"fair ignored": {check: "FairOrder", complaint: "was answered before", redis: true,
		spec: func(s *lockers.Spec) { s.Fair = false }},
	"keys end at NUL": {check: "OddKeys", complaint: "lock is busy",
		key: func(key []byte) []byte { return bytes.Split(key, []byte{0})[0] }},
	"keys ignore case": {check: "IndependentKeys", complaint: "should have been granted", key: bytes.ToLower},
	"cancellation is busy": {check: "Cancel", complaint: "context canceled",
		err: func(error) error { return lockers.ErrBusy }},
	"silence is busy": {check: "StalledServer", complaint: "backend is unavailable", redis: true,
		err: func(error) error { return lockers.ErrBusy }},
	"loss is not reported": {check: "SwallowedRenewals", complaint: "before the holder was told", redis: true,
		caller: func(c lockers.Caller) lockers.Caller { return deaf{c} }},
	"deletion is not reported": {check: "Deleted", complaint: "was not told", redis: true,
		caller: func(c lockers.Caller) lockers.Caller { return deaf{c} }},
	"nested calls are refused": {check: "CloseDrains", complaint: "locking is shut down",
		caller: func(c lockers.Caller) lockers.Caller { return unnested{c} }},
	"Close does not wait": {check: "CloseTimesOut", complaint: "Close with a lock held", noDrain: true},
	"fences stand still": {check: "Fences", complaint: "above every earlier",
		lock: func(l lockers.Lock, _ lockers.Caller) lockers.Lock { return flatFence{l} }},
	"Abandon keeps the hold": {check: "HoldNotAfterAbandon", complaint: "should have been granted",
		lock: func(l lockers.Lock, _ lockers.Caller) lockers.Lock { return alwaysHolds{l} }},
	"Interrupt after release": {check: "NoInterruptAfterRelease", complaint: "after the lock was given back",
		lock: func(l lockers.Lock, c lockers.Caller) lockers.Lock { return lateInterrupt{l, c} }},
}

type (
	deaf          struct{ lockers.Caller }
	unnested      struct{ lockers.Caller }
	flatFence     struct{ lockers.Lock }
	alwaysHolds   struct{ lockers.Lock }
	lateInterrupt struct {
		lockers.Lock
		caller lockers.Caller
	}
)

func (deaf) Interrupt(error)                           {}
func (unnested) Nested() bool                          { return false }
func (flatFence) Fence(context.Context) (int64, error) { return 7, nil }
func (l alwaysHolds) Abandon()                         { _ = l.Release() }

func (l lateInterrupt) Release() error {
	time.AfterFunc(300*time.Millisecond, func() { l.caller.Interrupt(lockers.ErrLost) })
	return l.Lock.Release()
}

type broken struct {
	lockers.Locker
	defect
}

func (b broken) Acquire(ctx context.Context, req *lockers.Request) (lockers.Lock, error) {
	spec := *req.Spec
	bent := &lockers.Request{Spec: &spec, Keys: slices.Clone(req.Keys), Caller: req.Caller}
	if b.spec != nil {
		b.spec(&spec)
	}
	if b.key != nil {
		bent.Keys[0] = b.key(bent.Keys[0])
	}
	if b.caller != nil {
		bent.Caller = b.caller(req.Caller)
	}
	lock, err := b.Locker.Acquire(ctx, bent)
	if err != nil && b.err != nil {
		return nil, b.err(err)
	}
	if err == nil && b.lock != nil {
		lock = b.lock(lock, req.Caller)
	}
	return lock, err
}

func (b broken) Close(ctx context.Context) error {
	if b.noDrain {
		return nil
	}
	return b.Locker.Close(ctx)
}

func (d defect) backend(t *testing.T) lockertest.Backend {
	if !d.redis {
		return lockertest.Backend{
			Open:      func(*testing.T) lockers.Locker { return broken{memlocker.New(), d} },
			InProcess: !d.split,
			Fences:    !d.split,
		}
	}
	server := testserver.Redis(t)
	openAt := func(t *testing.T, addrs []string) lockers.Locker {
		client := redis.NewClient(&redis.Options{Addr: addrs[0]})
		t.Cleanup(func() { _ = client.Close() })
		l, err := redislocker.New(client)
		require.NoError(t, err)
		return broken{l, d}
	}
	return lockertest.Backend{
		Open:   func(t *testing.T) lockers.Locker { return openAt(t, []string{server.Addr()}) },
		Fences: true,
		Addrs:  []string{server.Addr()},
		OpenAt: openAt,
		Delete: func(t *testing.T, key string) { require.NoError(t, server.Client().Del(t.Context(), key).Err()) },
	}
}

// The suite runs in a child process, since its failure would fail this test.
func TestSuiteCatchesDefects(t *testing.T) {
	const variable = "LOCKERTEST_DEFECT"
	if d, child := defects[os.Getenv(variable)]; child {
		lockertest.Run(t, d.backend(t))
		return
	}
	self, err := os.Executable()
	require.NoError(t, err)
	parent := t.Name()
	var children sync.WaitGroup
	defer children.Wait()
	room := make(chan struct{}, 6)
	for name, d := range defects {
		room <- struct{}{}
		children.Go(func() {
			defer func() { <-room }()
			t.Run(name, func(t *testing.T) {
				if d.redis {
					testserver.Find(t, "redis-server")
				}
				cmd := exec.CommandContext(t.Context(), self, "-test.run", "^"+parent+"$/^"+d.check+"$")
				cmd.Env = append(os.Environ(), variable+"="+name)
				out, err := cmd.CombinedOutput()
				_, failed := errors.AsType[*exec.ExitError](err)
				require.True(t, failed, "the suite passed: %v\n%s", err, out)
				require.Contains(t, string(out), "--- FAIL: "+parent+"/"+d.check+" ")
				require.Contains(t, string(out), d.complaint)
			})
		})
	}
}

// exclusiveOnly refuses every mode, and fails the test if it is given one anyway.
type exclusiveOnly struct {
	lockers.Locker
	t *testing.T
}

func (exclusiveOnly) Supports(spec *lockers.Spec) error {
	if spec.Shared() || spec.Fair || spec.NoRenew || spec.Hold > 0 {
		return errors.New("only plain locks")
	}
	return nil
}

func (l exclusiveOnly) Acquire(ctx context.Context, req *lockers.Request) (lockers.Lock, error) {
	if l.Supports(req.Spec) != nil {
		l.t.Errorf("the suite asked for a refused spec: %+v", req.Spec)
	}
	return l.Locker.Acquire(ctx, req)
}

func TestRefusedModesAreNeitherUsedNorSkipped(t *testing.T) {
	t.Parallel()
	lockertest.Run(t, lockertest.Backend{
		Open: func(t *testing.T) lockers.Locker {
			t.Cleanup(func() { require.False(t, t.Skipped()) })
			return exclusiveOnly{memlocker.New(), t}
		},
		InProcess: true,
		Fences:    true,
	})
}
