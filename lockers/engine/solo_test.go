package engine_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/lockertest"
)

// prompt is a link that lets callers do their own I/O.
type prompt struct {
	*link
	solos   atomic.Int32
	decline atomic.Bool
}

func (p *prompt) DoWithin(limit time.Duration, ops []*engine.Op) bool {
	if p.decline.Load() {
		return false
	}
	p.solos.Add(1)
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	p.Do(ctx, ops)
	return true
}

// soloBubble is bubble, once a first call has shown that the server is near.
func soloBubble(t *testing.T, test func(t *testing.T, l *engine.Locker, p *prompt)) {
	synctest.Test(t, func(t *testing.T) {
		p := &prompt{link: newLink()}
		l := engine.New(p, engine.Config{Batch: 512, ShareTokens: true})
		require.NoError(t, take(t, l, plain(), "first").Release())
		synctest.Wait()
		p.solos.Store(0)
		test(t, l, p)
		p.set(nil)
		require.NoError(t, l.Close(t.Context()))
	})
}

// loseNextReply has the store carry out a batch whose caller then hears nothing.
func (p *prompt) loseNextReply(meanwhile func()) {
	p.set(func(ctx context.Context, ops []*engine.Op) error {
		p.set(nil)
		p.mapStore.Do(ctx, ops)
		meanwhile()
		return silent(ctx, ops)
	})
}

func TestWhoDoesTheIO(t *testing.T) {
	for name, test := range map[string]struct {
		prepare     func(*prompt)
		callers     int
		least, most int32
	}{
		"a lone caller":          {func(*prompt) {}, 1, 20, 20},
		"a driver that declines": {func(p *prompt) { p.decline.Store(true) }, 1, 0, 0},
		"a server far away":      {func(p *prompt) { p.set(latency(2 * time.Millisecond)) }, 1, 1, 1},
		"a crowd":                {func(p *prompt) { p.set(latency(50 * time.Microsecond)) }, 50, 1, 25},
	} {
		t.Run(name, func(t *testing.T) {
			soloBubble(t, func(t *testing.T, l *engine.Locker, p *prompt) {
				test.prepare(p)
				var wg sync.WaitGroup
				for i := range test.callers {
					wg.Go(func() {
						for range 10 {
							assert.NoError(t, take(t, l, plain(), fmt.Sprint(i)).Release())
						}
					})
				}
				wg.Wait()
				assert.GreaterOrEqual(t, p.solos.Load(), test.least)
				assert.LessOrEqual(t, p.solos.Load(), test.most)
				assert.Empty(t, p.keys(""))
			})
		})
	}
}

func TestSoloTryThatTimesOutIsNoFailure(t *testing.T) {
	soloBubble(t, func(t *testing.T, l *engine.Locker, p *prompt) {
		p.loseNextReply(func() {})
		began, once := time.Now(), &lockers.Spec{Lease: time.Minute}
		require.NoError(t, take(t, l, once, "a", "b").Release())
		assert.Equal(t, 10*time.Millisecond, time.Since(began))
		assert.Empty(t, p.keys(""))
		assert.EqualValues(t, 1, p.solos.Load(), "senders take over for a while")

		time.Sleep(time.Second)
		require.NoError(t, take(t, l, once, "a").Release())
		require.NoError(t, take(t, l, once, "a").Release())
		assert.Greater(t, p.solos.Load(), int32(1))
	})
}

func TestGrantToASoloThatGaveUpIsReleased(t *testing.T) {
	soloBubble(t, func(t *testing.T, l *engine.Locker, p *prompt) {
		ctx, cancel := context.WithCancel(t.Context())
		p.loseNextReply(func() {
			cancel()
			// The second try says nothing of the first.
			p.set(func(_ context.Context, ops []*engine.Op) error {
				p.set(nil)
				p.setAfter(func(ops []*engine.Op) { ops[0].OK = false })
				return nil
			})
		})
		began := time.Now()
		_, err := lockertest.Acquire(ctx, l, &lockers.Spec{Lease: time.Minute}, "k")
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, 10*time.Millisecond, time.Since(began))
		assert.Empty(t, p.keys(""))
	})
}

func TestSoloReleaseHoldsUpNoOtherCallAndIsRetried(t *testing.T) {
	soloBubble(t, func(t *testing.T, l *engine.Locker, p *prompt) {
		h := take(t, l, &lockers.Spec{Lease: time.Minute}, "stuck")
		p.set(silent)
		released := make(chan error)
		go func() { released <- h.Release() }()
		synctest.Wait()
		p.set(nil)
		began := time.Now()
		require.NoError(t, take(t, l, plain(), "free").Release())
		assert.Less(t, time.Since(began), 50*time.Millisecond)

		assert.NoError(t, <-released)
		assert.Less(t, time.Since(began), 300*time.Millisecond)
		assert.Empty(t, p.keys(""))
	})
}

func TestPanicInASoloLeavesTheEngineWorking(t *testing.T) {
	soloBubble(t, func(t *testing.T, l *engine.Locker, p *prompt) {
		p.set(func(ctx context.Context, ops []*engine.Op) error {
			p.set(nil)
			p.mapStore.Do(ctx, ops)
			panic("a client's hook")
		})
		assert.Panics(t, func() { take(t, l, &lockers.Spec{Lease: time.Minute}, "k") })
		began := time.Now()
		require.NoError(t, take(t, l, plain(), "k").Release())
		assert.Zero(t, time.Since(began))
	})
}
