package switchlocker_test

import (
	"errors"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/lockers/switchlocker"
)

// A stage takes a new Locker on the old backend some way towards next.
type stage func(t *testing.T, l *switchlocker.Locker, next func() lockers.Locker)

func before(*testing.T, *switchlocker.Locker, func() lockers.Locker) {}

func switched(t *testing.T, l *switchlocker.Locker, next func() lockers.Locker) {
	require.NoError(t, l.Switch(t.Context(), next()))
}

func both(t *testing.T, l *switchlocker.Locker, next func() lockers.Locker) {
	require.NoError(t, l.Overlap(t.Context(), next()))
}

func finished(t *testing.T, l *switchlocker.Locker, next func() lockers.Locker) {
	both(t, l, next)
	require.NoError(t, l.Finish())
}

func backedOut(t *testing.T, l *switchlocker.Locker, next func() lockers.Locker) {
	both(t, l, next)
	require.NoError(t, l.BackOut())
}

func TestConformanceInProcess(t *testing.T) {
	var runs sync.WaitGroup // they mostly sleep, so t.Parallel would allow too few
	defer runs.Wait()
	stages := map[string]stage{"before": before, "switched": switched, "both": both, "finished": finished, "backed out": backedOut}
	for name, reach := range stages {
		runs.Go(func() {
			t.Run(name, func(t *testing.T) {
				lockertest.Run(t, lockertest.Backend{
					Open: func(t *testing.T) lockers.Locker {
						l := switchlocker.New(memlocker.New())
						reach(t, l, func() lockers.Locker { return memlocker.New() })
						return l
					},
					InProcess: true,
					Fences:    true,
				})
			})
		})
	}
}

// The clients of each check are at the two stages in turn.
func TestConformanceOfAMixedFleet(t *testing.T) {
	for name, stages := range map[string][2]stage{"both and old": {both, before}, "both and new": {both, finished}} {
		oneQueue := name == "both and old"
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			old, next := testserver.Redis(t), testserver.Redis(t)
			addrs, admins := []string{old.Addr(), next.Addr()}, []*redis.Client{old.Client(), next.Client()}
			var (
				mu     sync.Mutex
				opened = map[*testing.T]int{}
			)
			openAt := func(t *testing.T, addrs []string) lockers.Locker {
				mu.Lock()
				reach := stages[opened[t]%2]
				opened[t]++
				mu.Unlock()
				l := switchlocker.New(openRedis(t, addrs[0]))
				reach(t, l, func() lockers.Locker { return openRedis(t, addrs[1]) })
				if oneQueue {
					return l
				}
				return unfair{l}
			}
			lockertest.Run(t, lockertest.Backend{
				Open:   func(t *testing.T) lockers.Locker { return openAt(t, addrs) },
				Fences: true,
				Addrs:  addrs,
				OpenAt: openAt,
				Delete: func(t *testing.T, key string) {
					for _, admin := range admins {
						require.NoError(t, admin.Del(t.Context(), key).Err())
					}
				},
				Leftovers: func(t *testing.T, prefix string) (left []string) {
					for _, admin := range admins {
						keys, err := admin.Keys(t.Context(), prefix+"*").Result()
						require.NoError(t, err)
						left = append(left, keys...)
					}
					return left
				},
			})
		})
	}
}

// unfair leaves out the one promise that lapses while some processes have finished:
// the others join the new backend's queue only once they are through the old one's.
type unfair struct{ *switchlocker.Locker }

func (l unfair) Supports(spec *lockers.Spec) error {
	if spec.Fair {
		return errors.New("there are two queues")
	}
	return l.Locker.Supports(spec)
}
