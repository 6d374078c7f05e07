package engine_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/lockertest"
)

const permitCount = 4

func permits() *lockers.Spec {
	return &lockers.Spec{Wait: time.Minute, Lease: time.Hour, Permits: permitCount}
}

// permitStore is one key with permits and a queue. Nothing expires in it.
type permitStore struct {
	mapStore
	hosts            []engine.Host
	holders, waiters []string
	ops, passes      int
	latency          time.Duration
	// around is called in the stead of an op with a donor, which do carries out.
	around func(op *engine.Op, do func())
}

func (*permitStore) Supports(*lockers.Spec) error { return nil }

func (s *permitStore) Start(host engine.Host) { s.hosts = append(s.hosts, host) }

func (s *permitStore) Do(_ context.Context, ops []*engine.Op) {
	time.Sleep(s.latency)
	for _, op := range ops {
		if op.Donor != nil && s.around != nil {
			s.around(op, func() { s.do(op) })
		} else {
			s.do(op)
		}
	}
}

func (s *permitStore) do(op *engine.Op) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ops++
	own := func(token string) bool { return token == op.Token }
	switch op.OK = slices.Contains(s.holders, op.Token); {
	case op.Kind == engine.Release && op.TTL == 0:
		s.holders, s.waiters = slices.DeleteFunc(s.holders, own), slices.DeleteFunc(s.waiters, own)
		for _, token := range s.admissible(op.Spec) {
			for _, host := range s.hosts {
				host.Notify(token)
			}
		}
	case op.Kind != engine.Acquire || op.OK:
	case op.Donor != nil:
		if i := slices.Index(s.holders, op.Donor.Token); i >= 0 {
			s.holders[i], op.OK = op.Token, true
			s.passes++
		}
	default:
		if !slices.Contains(s.waiters, op.Token) {
			s.waiters = append(s.waiters, op.Token)
		}
		if op.OK = slices.Contains(s.admissible(op.Spec), op.Token); op.OK {
			s.holders = append(s.holders, op.Token)
		}
		if op.Ticket, op.Retry = ticket, time.Hour; op.OK || op.Place == 0 {
			s.waiters = slices.DeleteFunc(s.waiters, own)
		}
	}
}

func (s *permitStore) admissible(spec *lockers.Spec) []string {
	return s.waiters[:min(max(spec.Permits-len(s.holders), 0), len(s.waiters))]
}

func (s *permitStore) open(t *testing.T) *engine.Locker {
	l := engine.New(s, engine.Config{Batch: 512, Donors: true})
	t.Cleanup(func() { assert.NoError(t, l.Close(context.Background())) })
	return l
}

// A fullKey has all of its permits held by one locker, which has a contender for it
// at the store.
type fullKey struct {
	*permitStore
	l     *engine.Locker
	donor *lockertest.Holder
	rest  []*lockertest.Holder
}

// withFullKey expects test to release the donor, and whatever it takes itself.
func withFullKey(t *testing.T, donor *lockers.Spec, test func(t *testing.T, k *fullKey)) {
	synctest.Test(t, func(t *testing.T) {
		k := &fullKey{permitStore: new(permitStore)}
		k.l = k.open(t)
		k.donor = take(t, k.l, donor, "k")
		for range permitCount - 1 {
			k.rest = append(k.rest, take(t, k.l, permits(), "k"))
		}
		contender := queue(t, k.l, permits(), "k")
		test(t, k)
		for _, h := range k.rest {
			require.NoError(t, h.Release())
		}
		require.NoError(t, (<-contender).Release())
		time.Sleep(time.Minute)
		synctest.Wait()
		assert.Empty(t, k.waiters)
		if donor.Hold == 0 {
			assert.Empty(t, k.holders)
		}
	})
}

func TestAPermitPassesToALocalWaiterInOneOp(t *testing.T) {
	withFullKey(t, permits(), func(t *testing.T, k *fullKey) {
		next := queue(t, k.l, permits(), "k")
		assert.Len(t, k.waiters, 1, "one contender stands for the process")
		before := k.ops
		require.NoError(t, k.donor.Release())
		h := <-next
		assert.Equal(t, []int{1, 1}, []int{k.ops - before, k.passes})
		require.NoError(t, h.Release())
	})
}

func TestADonorHearsOfItsLossAndPassesNothingOn(t *testing.T) {
	withFullKey(t, permits(), func(t *testing.T, k *fullKey) {
		next := queue(t, k.l, permits(), "k")
		k.holders[0] = "thief"
		require.ErrorIs(t, k.donor.Release(), lockers.ErrLost)
		synctest.Wait()
		require.Empty(t, next)
		k.holders = k.holders[1:]
		require.NoError(t, k.rest[0].Release())
		k.rest = k.rest[1:]
		require.NoError(t, (<-next).Release())
	})
}

func TestADonorHearsOfItsLossIfTheWaiterGivesUp(t *testing.T) {
	withFullKey(t, permits(), func(t *testing.T, k *fullKey) {
		ctx, cancel := context.WithCancel(t.Context())
		k.around = func(_ *engine.Op, do func()) { cancel(); do() }
		next := attempt(ctx, k.l, permits())
		k.holders = k.holders[1:]
		assert.ErrorIs(t, k.donor.Release(), lockers.ErrLost)
		assert.ErrorIs(t, <-next, context.Canceled)
	})
}

func TestAPermitWithAHoldIsNotPassedOn(t *testing.T) {
	held := permits()
	held.Hold = time.Hour
	withFullKey(t, held, func(t *testing.T, k *fullKey) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		refused := attempt(ctx, k.l, permits())
		require.NoError(t, k.donor.Release())
		assert.ErrorIs(t, <-refused, context.DeadlineExceeded)
	})
}

// attempt starts a call that releases at once, and returns when that is blocked.
func attempt(ctx context.Context, l lockers.Locker, spec *lockers.Spec) <-chan error {
	done := make(chan error, 1)
	go func() {
		h, err := lockertest.Acquire(ctx, l, spec, "k")
		if err == nil {
			err = h.Release()
		}
		done <- err
	}()
	synctest.Wait()
	return done
}

func TestAPassThatGoesWrongIsNoLossAndLeavesNothingBehind(t *testing.T) {
	for name, around := range map[string]func(op *engine.Op, do func()){
		"request lost": func(op *engine.Op, _ func()) { op.Err = errDown },
		"reply lost":   func(op *engine.Op, do func()) { do(); op.Err = errDown },
		"request late": func(_ *engine.Op, do func()) { time.Sleep(3 * time.Second); do() },
		"reply late":   func(_ *engine.Op, do func()) { do(); time.Sleep(3 * time.Second) },
	} {
		for _, patience := range []time.Duration{time.Millisecond, time.Second, time.Minute} {
			t.Run(name+", "+patience.String(), func(t *testing.T) {
				withFullKey(t, permits(), func(t *testing.T, k *fullKey) {
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					defer cancel()
					k.around = around
					next, token, began := attempt(ctx, k.l, permits()), k.holders[0], time.Now()
					require.NoError(t, k.donor.Release())
					assert.Less(t, time.Since(began), time.Second)
					synctest.Wait()
					assert.NotContains(t, k.holders, token)
					require.NoError(t, k.rest[0].Release())
					k.rest = k.rest[1:]
					if err := <-next; patience == time.Minute {
						assert.NoError(t, err)
					}
				})
			})
		}
	}
}

func TestAWaiterBehindAPassStillKnowsThatTheKeyIsTaken(t *testing.T) {
	withFullKey(t, permits(), func(t *testing.T, k *fullKey) {
		next := queue(t, k.l, permits(), "k")
		require.NoError(t, k.donor.Release())
		h := <-next
		brief := permits()
		brief.Wait = 250 * time.Millisecond
		assert.ErrorIs(t, <-attempt(t.Context(), k.l, brief), lockers.ErrBusy)
		require.NoError(t, h.Release())
	})
}

func TestACallerThatLeavesWithNoAnswerLeavesTheKeyKnownToBeTaken(t *testing.T) {
	withFullKey(t, permits(), func(t *testing.T, k *fullKey) {
		hurried, brief := permits(), permits()
		hurried.Wait, brief.Wait = 0, 250*time.Millisecond
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		k.latency = 20 * time.Millisecond
		require.ErrorIs(t, <-attempt(ctx, k.l, hurried), context.DeadlineExceeded)
		assert.ErrorIs(t, <-attempt(t.Context(), k.l, brief), lockers.ErrBusy)
		require.NoError(t, k.donor.Release())
	})
}

func TestAWaitThatEndsWhileAnotherTryIsInFlightIsStillBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &permitStore{holders: make([]string, permitCount), latency: 20 * time.Millisecond}
		l, brief := store.open(t), permits()
		brief.Wait = 250 * time.Millisecond
		first := queue(t, l, permits(), "k")
		time.Sleep(2 * store.latency)
		second, third := attempt(t.Context(), l, permits()), attempt(t.Context(), l, brief)
		time.Sleep(brief.Wait - 3*store.latency/2)
		synctest.Wait()
		store.holders = store.holders[1:]
		store.hosts[0].NotifyAll()
		assert.ErrorIs(t, <-third, lockers.ErrBusy)
		assert.NoError(t, errors.Join((<-first).Release(), <-second))
	})
}

func TestACallerThatDoesNotWaitFindsPermitsThatItsProcessHasNotHeardOf(t *testing.T) {
	for _, waiters := range []int{30, 150} {
		synctest.Test(t, func(t *testing.T) {
			store, spec := new(permitStore), permits()
			spec.Permits = 200
			l := store.open(t)
			store.holders = make([]string, spec.Permits)
			var calls []<-chan error
			for range waiters {
				calls = append(calls, attempt(t.Context(), l, spec))
			}
			store.holders = nil
			assert.NoError(t, <-attempt(t.Context(), l, &lockers.Spec{Lease: time.Hour, Permits: spec.Permits}))
			for _, done := range calls {
				assert.NoError(t, <-done)
			}
		})
	}
}

func TestAKeyThatIsFullIsNotSoForACallerWithMorePermits(t *testing.T) {
	withFullKey(t, permits(), func(t *testing.T, k *fullKey) {
		hurried, wider := permits(), permits()
		hurried.Wait, wider.Permits = 100*time.Millisecond, 2*permitCount
		second := attempt(t.Context(), k.l, hurried)
		assert.Len(t, attempt(t.Context(), k.l, wider), 1)
		assert.ErrorIs(t, <-second, lockers.ErrBusy)
		require.NoError(t, k.donor.Release())
	})
}

func TestTheWaitForAnInheritedPermitDoesNotLengthenItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &permitStore{holders: make([]string, permitCount)}
		l := store.open(t)
		granted := queue(t, l, permits(), "k")
		next := attempt(t.Context(), l, permits())
		time.Sleep(20 * time.Millisecond)
		synctest.Wait()
		store.holders[0], store.waiters = store.waiters[0], nil
		store.hosts[0].Grant(store.holders[0], ticket, time.Hour)
		h := <-granted
		last := attempt(t.Context(), l, permits())
		time.Sleep(10 * time.Millisecond)
		require.NoError(t, h.Release())
		assert.Zero(t, store.passes)
		assert.NoError(t, errors.Join(<-next, <-last))
	})
}

func TestACrowdKeepsPermitsFromOthersForOneTurnAtMost(t *testing.T) {
	for _, body := range []time.Duration{time.Microsecond, time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			store := new(permitStore)
			crowded, other := store.open(t), store.open(t)
			var crowd sync.WaitGroup
			end := time.Now().Add(100 * body)
			if body == time.Microsecond {
				end = time.Now().Add(3 * time.Millisecond) // less than a turn, so only the count ends one
			}
			for range 4 * permitCount {
				crowd.Go(func() {
					for time.Now().Before(end) {
						h := take(t, crowded, permits(), "k")
						time.Sleep(body)
						assert.NoError(t, h.Release())
					}
				})
			}
			time.Sleep(10 * body)
			began := time.Now()
			assert.NoError(t, <-attempt(t.Context(), other, permits()))
			assert.Less(t, time.Since(began), end.Sub(began)/3)
			crowd.Wait()
			assert.Greater(t, store.passes, store.ops/2)
		})
	}
}
