package engine_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/lockertest"
)

// mapStore is the smallest driver: exclusive leases in a map, with no queue.
type mapStore struct {
	mu     sync.Mutex
	leases map[string]lease
	fence  int64
}

type lease struct {
	token string
	until time.Time
}

func (s *mapStore) Start(engine.Host)          {}
func (s *mapStore) Ping(context.Context) error { return nil }
func (s *mapStore) Close() error               { return nil }

func (s *mapStore) Supports(spec *lockers.Spec) error {
	if spec.Fair || spec.Shared() {
		return errors.New("this store has only plain exclusive locks")
	}
	return nil
}

func (s *mapStore) Do(_ context.Context, ops []*engine.Op) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, op := range ops {
		held := s.leases[op.Key]
		free := !held.until.After(now)
		op.OK = !free && held.token == op.Token || free && op.Kind == engine.Acquire
		switch {
		case !op.OK:
			op.Retry = 10 * time.Millisecond // nobody will notify this waiter
		case op.Kind == engine.Fence:
			s.fence++
			op.Fence = s.fence
		case op.TTL == 0:
			delete(s.leases, op.Key)
		default:
			s.leases[op.Key] = lease{op.Token, now.Add(op.TTL)}
		}
	}
}

func ExampleNew() {
	store := &mapStore{leases: map[string]lease{}}
	locker := engine.New(store, engine.Config{Batch: 256, Yield: 15 * time.Millisecond})

	ctx, spec := context.Background(), &lockers.Spec{Lease: time.Second}
	first, err := lockertest.Acquire(ctx, locker, spec, "report")
	fmt.Println(err)
	_, err = lockertest.Acquire(ctx, locker, spec, "report")
	fmt.Println(err)
	fmt.Println(first.Release(), locker.Close(ctx))
	// Output:
	// <nil>
	// lock is busy
	// <nil> <nil>
}
