package redlocker_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/redlocker"
)

var outages = map[string]struct{ begin, end func(*testserver.Process) }{
	"down":    {(*testserver.Process).Kill, (*testserver.Process).Restart},
	"stalled": {(*testserver.Process).Pause, (*testserver.Process).Resume},
}

func TestWorksWithoutOneOfThree(t *testing.T) {
	t.Parallel()
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, 3)
			l, rival := f.open(), f.open()
			h := f.takeEverywhere(l, leased(time.Second))
			outage.begin(f.servers[0].Process)
			require.ErrorIs(t, f.try(rival, 2*time.Second), lockers.ErrBusy)
			require.NoError(t, h.Release())
			require.NoError(t, l.Ping(t.Context()))

			quickest := time.Hour
			for range 50 {
				began := time.Now()
				require.NoError(t, errors.Join(f.try(l, 0), f.try(rival, 0)))
				quickest = min(quickest, time.Since(began))
			}
			assert.Less(t, quickest, 100*time.Millisecond, "calls waited for the third server")

			outage.end(f.servers[0].Process)
			f.awaitKeys("000")
		})
	}
}

func TestUnavailableWithoutTwoOfThree(t *testing.T) {
	t.Parallel()
	for name, outage := range outages {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, 3)
			l := f.open()
			h := f.takeEverywhere(l, leased(time.Second))
			for _, s := range f.servers[:2] {
				outage.begin(s.Process)
			}
			requireLost(t, h)
			f.do(2, "set", key, "a rival") // one refusal does not show that the lock is taken
			err := f.try(l, 200*time.Millisecond)
			require.ErrorIs(t, err, lockers.ErrUnavailable)
			require.NotErrorIs(t, err, lockers.ErrBusy)
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			defer cancel()
			require.ErrorIs(t, l.Ping(ctx), lockers.ErrUnavailable)

			f.do(2, "del", key)
			for _, s := range f.servers[:2] {
				outage.end(s.Process)
			}
			testserver.Await(t, func() error { return f.try(l, time.Second) })
		})
	}
}

// Not parallel, as it counts the goroutines of the whole process.
func TestStalledServerTiesUpFewGoroutines(t *testing.T) {
	f := newFleet(t, 3)
	l, relays := f.relayed(redis.Options{})
	relays[0].Hold(relay.Both)
	before := runtime.NumGoroutine()
	for i := range 1500 {
		h, err := lockertest.Acquire(t.Context(), l, spec(patience), fmt.Sprint(key, i))
		require.NoError(t, err)
		require.NoError(t, h.Release())
	}
	// Those of the relays and of go-redis are among them.
	assert.Less(t, runtime.NumGoroutine()-before, 500)
	relays[0].Heal()
	f.awaitKeys("000")
}

func TestMinorityGrantIsUndone(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3)
	l := f.open()
	f.do(0, "set", key, "a rival")
	f.do(1, "set", key, "a rival")
	require.ErrorIs(t, f.try(l, 0), lockers.ErrBusy)
	assert.Contains(t, f.admins[2].Info(t.Context(), "commandstats").Val(), "cmdstat_msetnx")
	f.awaitKeys("110")

	f.do(1, "del", key)
	require.NoError(t, f.try(l, 0), "a minority does not block")
	f.awaitKeys("100")
}

// Replicas of a service start a scheduled job at the same instant, each nearest
// to a different server. If all gave up, the job would not run.
func TestSplitVoteElectsOneThatDoesNotWait(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3)
	var rivals []*redlocker.Locker
	for near := range 3 {
		l, relays := f.relayed(redis.Options{})
		relays[(near+1)%3].Delay(10 * time.Millisecond)
		relays[(near+2)%3].Delay(10 * time.Millisecond)
		rivals = append(rivals, l)
	}
	for round := range 3 {
		var winners atomic.Int32
		var wg sync.WaitGroup
		for _, l := range rivals {
			wg.Go(func() {
				job := &lockers.Spec{Lease: time.Minute, Hold: time.Minute}
				if h, err := lockertest.Acquire(t.Context(), l, job, fmt.Sprint(key, round)); err != nil {
					assert.ErrorIs(t, err, lockers.ErrBusy)
				} else {
					winners.Add(1)
					assert.NoError(t, h.Release())
				}
			})
		}
		wg.Wait()
		require.EqualValues(t, 1, winners.Load())
	}
}

// lateUndo fails the first release, and keeps it to be sent later.
type lateUndo struct{ args chan []any }

func (lateUndo) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (lateUndo) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (h lateUndo) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	var once atomic.Bool
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			// Only the release script has one key and one argument.
			if args := cmd.Args(); cmd.Name() == "evalsha" && len(args) == 5 && !once.Swap(true) {
				h.args <- append([]any(nil), args...)
				return errors.New("held up in the network")
			}
		}
		return next(ctx, cmds)
	}
}

func TestLateUndoSparesALaterGrant(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3)
	require.NoError(t, f.takeEverywhere(f.open(), spec(0)).Release()) // loads the scripts
	f.awaitKeys("000")
	f.do(1, "set", key, "a rival")
	f.do(2, "set", key, "a rival")
	clients, hook := clientsAt(t, f.addrs...), lateUndo{make(chan []any, 1)}
	clients[0].AddHook(hook)
	var undo []any
	freed := make(chan error, 1)
	go func() {
		undo = <-hook.args
		freed <- f.admins[1].Del(t.Context(), key).Err()
	}()
	h := f.take(open(t, clients), spec(patience))
	require.NoError(t, <-freed)

	assert.ErrorIs(t, f.admins[0].Do(t.Context(), undo...).Err(), redis.Nil)
	assert.NoError(t, h.Release())
}

func TestStragglersGrantIsReleasedAfterItArrives(t *testing.T) {
	t.Parallel()
	for name, direction := range map[string]relay.Direction{"request held": relay.Requests, "reply held": relay.Replies} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := newFleet(t, 3)
			l, relays := f.relayed(redis.Options{})
			f.do(0, "config", "resetstat")
			relays[0].Hold(direction)
			h := f.take(l, spec(0))
			<-relays[0].Held()
			require.NoError(t, h.Release())
			relays[0].Heal()
			testserver.Await(t, func() error {
				if !strings.Contains(f.admins[0].Info(t.Context(), "commandstats").Val(), "cmdstat_msetnx") {
					return errors.New("the grant has not arrived")
				}
				return nil
			})
			f.awaitKeys("000")
		})
	}
}

func TestServerThatMissedAReleaseIsSweptLater(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3)
	l, relays := f.relayed(redis.Options{})
	h := f.takeEverywhere(l, spec(0))
	relays[0].Refuse()
	relays[0].Cut()
	require.NoError(t, h.Release())
	time.Sleep(300 * time.Millisecond) // the release and a sweep fail
	f.awaitKeys("100")
	relays[0].Heal()
	f.awaitKeys("000")
}

func TestRenewalNeverRecreatesAKey(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3)
	h := f.takeEverywhere(f.open(), leased(time.Second))
	f.do(0, "del", key)
	time.Sleep(1500 * time.Millisecond)
	f.awaitKeys("011")
	require.NoError(t, h.Cause())

	f.do(1, "del", key)
	requireLost(t, h)
	f.awaitKeys("000")
}

func TestReleaseReportsALostMajority(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3)
	h := f.takeEverywhere(f.open(), spec(0))
	f.do(0, "del", key)
	f.do(1, "set", key, "a rival")
	require.ErrorIs(t, h.Release(), lockers.ErrLost)
	f.awaitKeys("010")
}

const incrementsEach = 100

// increment is a worker. The counter is on the last server.
func increment(addrs []string) error {
	ctx := context.Background()
	var clients []redis.UniversalClient
	for _, addr := range addrs {
		clients = append(clients, redis.NewClient(&redis.Options{Addr: addr}))
	}
	l, err := redlocker.New(clients)
	if err != nil {
		return err
	}
	store := clients[len(clients)-1]
	for i := range incrementsEach {
		if i == incrementsEach/4 {
			fmt.Println("under way")
			_, _ = fmt.Scanln()
		}
		h, err := lockertest.Acquire(ctx, l, spec(time.Minute), key)
		if err != nil {
			return err
		}
		n, err := store.Get(ctx, "counter").Int()
		if err := errors.Join(err, store.Set(ctx, "counter", n+1, 0).Err(), h.Release()); err != nil {
			return err
		}
	}
	return l.Close(ctx)
}

func TestProcessesLoseNoUpdateWhileAServerDies(t *testing.T) {
	t.Parallel()
	f := newFleet(t, 3)
	f.do(2, "set", "counter", 0)
	var workers []*testserver.Worker
	for range 3 {
		workers = append(workers, testserver.StartWorker(t, "increment", f.addrs...))
	}
	for _, w := range workers {
		w.Line()
	}
	for _, w := range workers {
		w.Send("")
	}
	f.servers[0].Kill()
	for _, w := range workers {
		require.NoError(t, w.Wait())
	}
	assert.Equal(t, fmt.Sprint(len(workers)*incrementsEach), f.admins[2].Get(t.Context(), "counter").Val())
}
