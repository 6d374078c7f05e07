package lockertest

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
)

const (
	// patience bounds whatever must happen. It is well below longLease, so a lock
	// that is freed within it was given back and did not just run out.
	patience  = 15 * time.Second
	longLease = time.Minute
	// settle is time for a request to reach the server, and for something that
	// must not happen to show.
	settle = 250 * time.Millisecond
	// slack is how late something prompt may be on a busy machine.
	slack = 2 * time.Second
	poll  = 10 * time.Millisecond
)

// A scene is the stage of one check: its keys, clients and requests. It gives
// back whatever the check leaves. Only the check's own goroutine uses it.
type scene struct {
	*require.Assertions
	t      *testing.T
	b      Backend
	mode   lockers.Spec
	prefix string
	key    string
	// us asks in the check's mode, and rival is another process where there are any.
	us, rival lockers.Locker

	clients []lockers.Locker
	links   []link
	calls   []*call
}

func play(t *testing.T, b Backend, c check) {
	prefix := "lock:" + rand.Text()[:12] + ":"
	s := &scene{Assertions: require.New(t), t: t, b: b, mode: c.mode, prefix: prefix, key: prefix + "k"}
	defer s.strike()
	s.us = s.client()
	s.NoError(s.us.Supports(s.plain(0)), "every backend has plain exclusive locks")
	if err := s.us.Supports(s.long(0)); err != nil {
		s.NotEmpty(err.Error(), "a refusal names what the backend lacks")
		s.Error(s.us.Supports(s.short(patience)), "a refused mode is refused with any wait and lease")
		t.Logf("the backend refuses this mode: %v", err)
		return
	}
	s.rival = s.client()
	c.run(s)
}

// client returns a new client, or the only one of an in-process backend.
func (s *scene) client() lockers.Locker {
	if s.b.InProcess && len(s.clients) > 0 {
		return s.clients[0]
	}
	return s.adopt(s.b.Open(s.t))
}

// adopt has l closed at the end, and keeps connecting out of the check's timing.
func (s *scene) adopt(l lockers.Locker) lockers.Locker {
	s.clients = append(s.clients, l)
	if p, ok := l.(lockers.Pinger); ok {
		s.NoError(p.Ping(s.within(patience)), "Ping")
	}
	return l
}

// strike ends the scene, and checks what must be true after every check.
func (s *scene) strike() {
	for _, k := range s.links {
		k.heal()
	}
	for _, c := range s.calls {
		c.cancel()
	}
	for _, c := range s.calls {
		if happens(c.done, patience) && c.err == nil {
			_ = c.giveBack(c.lock.Release) // it may have been lost on purpose
		}
	}
	if s.b.Leftovers != nil && !s.t.Failed() {
		var left []string
		eventually(func() bool {
			left = s.b.Leftovers(s.t, s.prefix)
			return len(left) == 0
		})
		assert.Empty(s.t, left[:min(len(left), 10)], "%d entries outlive their locks", len(left))
	}
	var closing sync.WaitGroup
	ctx := s.within(patience)
	for _, l := range s.clients {
		closing.Go(func() { assert.NoError(s.t, l.Close(ctx), "Close with nothing held") })
	}
	closing.Wait()
	for _, c := range s.calls {
		if c.givenBack {
			assert.Equal(s.t, c.interrupts, c.count(), "Interrupt came after the lock was given back")
		}
	}
}

func (s *scene) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), d)
	s.t.Cleanup(cancel)
	return ctx
}

// long returns a spec in the check's mode whose lease does not run out.
func (s *scene) long(wait time.Duration) *lockers.Spec { return s.inMode(s.mode, wait) }

// plain is long for an exclusive lock, whatever the check's mode.
func (s *scene) plain(wait time.Duration) *lockers.Spec { return s.inMode(lockers.Spec{}, wait) }

func (s *scene) inMode(spec lockers.Spec, wait time.Duration) *lockers.Spec {
	spec.Method, spec.Wait, spec.Lease = "lockertest.Run", wait, longLease
	if s.b.FixedLease {
		spec.Lease = s.b.Lease
	}
	return &spec
}

// short returns a spec in the check's mode with the backend's shortest lease.
func (s *scene) short(wait time.Duration) *lockers.Spec {
	spec := s.long(wait)
	spec.Lease, spec.LeaseSet = s.b.Lease, true
	return spec
}

// A call is one request, made on a goroutine of its own.
type call struct {
	*Caller
	s      *scene
	cancel context.CancelFunc
	asked  time.Time

	done     chan struct{} // closed once the next three are set
	lock     lockers.Lock
	err      error
	answered time.Time

	givenBack  bool
	interrupts int // how many there had been by then
}

// ask starts a request for keys, or for the scene's key if there are none.
func (s *scene) ask(l lockers.Locker, spec *lockers.Spec, keys ...string) *call {
	return s.askAs(new(Caller), l, spec, keys...)
}

func (s *scene) askAs(caller *Caller, l lockers.Locker, spec *lockers.Spec, keys ...string) *call {
	if len(keys) == 0 {
		keys = []string{s.key}
	}
	ctx, cancel := context.WithCancel(s.t.Context())
	c := &call{Caller: caller, s: s, cancel: cancel, asked: time.Now(), done: make(chan struct{})}
	s.calls = append(s.calls, c)
	go func() {
		defer close(c.done)
		c.lock, c.err = caller.Acquire(ctx, l, spec, keys...)
		c.answered = time.Now()
	}()
	return c
}

// take returns a granted request.
func (s *scene) take(l lockers.Locker, spec *lockers.Spec, keys ...string) *call {
	s.t.Helper()
	return s.ask(l, spec, keys...).granted()
}

// taken checks that the rival is refused keys.
func (s *scene) taken(keys ...string) {
	s.t.Helper()
	s.ask(s.rival, s.plain(0), keys...).fails(lockers.ErrBusy)
}

// free checks that the rival gets keys within wait.
func (s *scene) free(wait time.Duration, keys ...string) {
	s.t.Helper()
	s.take(s.rival, s.plain(wait), keys...).release()
}

// result waits for the answer.
func (c *call) result() error {
	c.s.t.Helper()
	c.s.True(happens(c.done, 2*patience), "Acquire does not return")
	return c.err
}

func (c *call) granted() *call {
	c.s.t.Helper()
	c.s.NoError(c.result(), "the lock should have been granted")
	return c
}

func (c *call) fails(want error) *call {
	c.s.t.Helper()
	c.s.ErrorIs(c.result(), want)
	return c
}

// waitsFor returns once the request says that it waits for the key at index.
func (c *call) waitsFor(index int) *call {
	c.s.t.Helper()
	c.s.True(eventually(func() bool { return slices.Contains(c.Waits(), index) || happens(c.done, 0) }),
		"Waiting(%d) was not called; there were %v", index, c.Waits())
	return c.pending(0)
}

// queued returns once the request waits and the server has had time to hear of it.
func (c *call) queued() *call {
	c.s.t.Helper()
	return c.waitsFor(0).pending(settle)
}

// pending checks that the request has no answer for d.
func (c *call) pending(d time.Duration) *call {
	c.s.t.Helper()
	if happens(c.done, d) {
		c.s.FailNow("the request should still be waiting", "Acquire returned with error %v", c.err)
	}
	return c
}

// release gives back a lock that must have lasted.
func (c *call) release() {
	c.s.t.Helper()
	c.s.NoError(c.Cause(), "the holder was interrupted")
	c.s.NoError(c.giveBack(c.lock.Release), "Release")
}

// lost checks that the holder has been told of a loss, and that Release says so too.
func (c *call) lost() {
	c.s.t.Helper()
	c.s.ErrorIs(c.Cause(), lockers.ErrLost, "the holder has not been told of its loss")
	c.s.ErrorIs(c.giveBack(c.lock.Release), lockers.ErrLost, "Release of a lost lock")
}

func (c *call) giveBack(how func() error) error {
	if c.givenBack {
		return nil
	}
	err := how()
	c.givenBack, c.interrupts = true, c.count()
	return err
}

// fence returns the holder's fence, or 0 from a backend that has none.
func (c *call) fence() int64 {
	c.s.t.Helper()
	fence, err := c.lock.Fence(c.s.within(patience))
	if !c.s.b.Fences {
		c.s.Error(err, "Fence works, but Backend.Fences is false")
		return 0
	}
	c.s.NoError(err, "Fence")
	return fence
}

// happens reports whether event is closed within d.
func happens(event <-chan struct{}, d time.Duration) bool {
	select {
	case <-event:
	case <-time.After(d):
	}
	select {
	case <-event:
		return true
	default:
		return false
	}
}

// eventually polls on the caller's goroutine, so that holds may end the test.
func eventually(holds func() bool) bool {
	for start := time.Now(); !holds(); time.Sleep(max(poll, time.Since(start)/4)) {
		if time.Since(start) > patience {
			return false
		}
	}
	return true
}
