package engine_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/lockertest"
)

// A crowd is an engine with many calls under way, a millisecond from its store.
type crowd struct {
	t    *testing.T
	l    *engine.Locker
	link *link

	mu  sync.Mutex
	ops []engine.Op // as answered
}

// gather puts enough calls under way for parties.
func gather(t *testing.T, l *engine.Locker) (disperse func()) {
	var granted []<-chan *lockertest.Holder
	for i := range 8 {
		granted = append(granted, queue(t, l, &lockers.Spec{Lease: time.Hour}, fmt.Sprint("bystander", i)))
	}
	return func() { releaseAll(t, granted...) }
}

func inCrowd(t *testing.T, test func(t *testing.T, c *crowd)) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		defer gather(t, l)()
		c := &crowd{t: t, l: l, link: link}
		link.set(latency(time.Millisecond))
		link.setAfter(func(ops []*engine.Op) {
			c.mu.Lock()
			defer c.mu.Unlock()
			for _, op := range ops {
				c.ops = append(c.ops, *op)
			}
		})
		test(t, c)
	})
}

// start has a call for each key ask at one time.
func (c *crowd) start(spec *lockers.Spec, keys ...string) (granted []<-chan *lockertest.Holder) {
	for _, key := range keys {
		granted = append(granted, queue(c.t, c.l, spec, key))
	}
	return granted
}

func (c *crowd) sent(kind engine.Kind, key string) []engine.Op {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.ops), func(op engine.Op) bool { return op.Kind != kind || op.Key != key })
}

// takeElsewhere holds key as another process would.
func (s *mapStore) takeElsewhere(key string) {
	s.Do(context.Background(), []*engine.Op{{Kind: engine.Acquire, Key: key, Token: "other", TTL: time.Hour}})
}

func releaseAll(t *testing.T, granted ...<-chan *lockertest.Holder) {
	t.Helper()
	for _, g := range granted {
		assert.NoError(t, (<-g).Release())
	}
}

func TestOnlyExclusiveTriesOfOneMomentShareAToken(t *testing.T) {
	inCrowd(t, func(t *testing.T, c *crowd) {
		fair, read := plain(), plain()
		fair.Fair, read.Read = true, true
		granted := slices.Concat(c.start(plain(), "a", "b"), c.start(fair, "fair"), c.start(read, "read"))
		time.Sleep(10 * time.Millisecond)
		releaseAll(t, append(granted, c.start(plain(), "later")...)...)

		party := c.sent(engine.Acquire, "a")[0]
		assert.Zero(t, party.Place)
		assert.Equal(t, party.Token, c.sent(engine.Acquire, "b")[0].Token)
		for _, key := range []string{"fair", "read", "later"} {
			assert.NotEqual(t, party.Token, c.sent(engine.Acquire, key)[0].Token, key)
		}
		assert.NotZero(t, c.sent(engine.Acquire, "fair")[0].Place)
	})
}

func TestARefusedCallerLeavesItsPartyAndQueuesAtOnce(t *testing.T) {
	inCrowd(t, func(t *testing.T, c *crowd) {
		c.link.takeElsewhere("taken")
		granted := c.start(plain(), "free", "taken")
		time.Sleep(5 * time.Millisecond)
		tries := c.sent(engine.Acquire, "taken")
		require.Len(t, tries, 2)
		assert.Equal(t, c.sent(engine.Acquire, "free")[0].Token, tries[0].Token)
		assert.NotZero(t, tries[1].Place)

		c.link.forget("taken")
		c.link.host.Notify(tries[1].Token)
		time.Sleep(2 * time.Millisecond)
		assert.Len(t, c.sent(engine.Acquire, "taken"), 3)
		assert.Empty(t, c.sent(engine.Renew, "free"), "the notification was not for it")

		granted = append(granted, c.start(plain(), "next")...)
		releaseAll(t, granted...)
		assert.NotZero(t, c.sent(engine.Acquire, "next")[0].Place, "refusals pause the parties")
	})
}

func TestARefusedCallerWhoseTryWasSentTwiceQueuesAtOnce(t *testing.T) {
	soloBubble(t, func(t *testing.T, l *engine.Locker, p *prompt) {
		defer gather(t, l)()
		p.takeElsewhere("k")
		p.loseNextReply(func() {})
		var queued atomic.Bool
		p.setAfter(func(ops []*engine.Op) { queued.Store(ops[0].Place > 0) })
		granted := queue(t, l, plain(), "k")
		time.Sleep(11 * time.Millisecond) // the solo gets 10
		assert.True(t, queued.Load())
		p.forget("k")
		releaseAll(t, granted)
	})
}

func TestACallerThatWasRefusedInAPartyWaitsOutAnOpenBreaker(t *testing.T) {
	inCrowd(t, func(t *testing.T, c *crowd) {
		c.link.takeElsewhere("k")
		answer := make(chan struct{})
		c.link.set(func(context.Context, []*engine.Op) error {
			c.link.set(down)
			<-answer
			return nil
		})
		granted := c.start(&lockers.Spec{Wait: time.Minute, Lease: time.Minute}, "k")
		for opened := false; !opened; {
			time.Sleep(100 * time.Millisecond)
			_, err := lockertest.Acquire(t.Context(), c.l, &lockers.Spec{Lease: time.Second}, "other")
			opened = strings.Contains(err.Error(), "breaker is open")
		}
		close(answer)
		synctest.Wait()
		c.link.set(nil)
		c.link.forget("k")
		releaseAll(t, granted...)
	})
}

func TestOneHolderOfAPartyLosesAlone(t *testing.T) {
	inCrowd(t, func(t *testing.T, c *crowd) {
		granted := c.start(plain(), "ended", "deleted", "kept")
		releaseAll(t, granted[0])
		deleted := <-granted[1]
		c.link.forget("deleted")
		c.link.host.Notify(c.sent(engine.Acquire, "kept")[0].Token)
		time.Sleep(5 * time.Millisecond)
		assert.Len(t, c.sent(engine.Renew, "deleted"), 1)
		assert.ErrorIs(t, deleted.Release(), lockers.ErrLost)
		time.Sleep(3 * plain().Lease)
		releaseAll(t, granted[2])
		assert.Empty(t, c.sent(engine.Renew, "ended"))
	})
}

func TestAPartysTryWithALostReplyKeepsItsToken(t *testing.T) {
	inCrowd(t, func(t *testing.T, c *crowd) {
		c.link.set(func(ctx context.Context, ops []*engine.Op) error {
			c.link.set(nil)
			c.link.mapStore.Do(ctx, ops)
			return errDown
		})
		began := time.Now()
		releaseAll(t, c.start(plain(), "k")...)
		assert.Less(t, time.Since(began), plain().Lease/2, "it waited for its own grant to expire")
	})
}

// A delayed release would otherwise free a later grant.
func TestNoTokenIsUsedOnAKeyAfterItsRelease(t *testing.T) {
	inCrowd(t, func(t *testing.T, c *crowd) {
		var callers sync.WaitGroup
		for caller := range uint64(16) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(caller, 1))
				for range 200 {
					// Some give up while their try, and so their party, is still under way.
					ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(200))*time.Millisecond)
					if h, err := lockertest.Acquire(ctx, c.l, plain(), fmt.Sprint(random.IntN(24))); err == nil {
						assert.NoError(t, h.Release())
					}
					cancel()
				}
			})
		}
		c.link.set(latency(40 * time.Millisecond))
		callers.Wait()
		time.Sleep(time.Second)
		synctest.Wait()

		released, keys := map[[2]string]bool{}, map[string]int{}
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, op := range c.ops {
			claim := [2]string{op.Key, op.Token}
			require.False(t, op.Kind == engine.Acquire && released[claim], "%v", claim)
			if op.Kind == engine.Release {
				released[claim] = true
				keys[op.Token]++
			}
		}
		assert.Less(t, len(keys), len(released), "no token was shared")
	})
}

func TestALongHoldKeepsNoOtherCallOfItsPartyInMemory(t *testing.T) {
	inCrowd(t, func(t *testing.T, c *crowd) {
		c.link.setAfter(nil) // its copies of ops lead to the callers
		granted := c.start(plain(), "long", "short")
		short := <-granted[1]
		require.NoError(t, short.Release())
		gone := weak.Make(short.Caller)
		time.Sleep(time.Second)
		runtime.GC()
		runtime.GC() // the first leaves the pools' content
		assert.Nil(t, gone.Value())
		releaseAll(t, granted[0])
	})
}
