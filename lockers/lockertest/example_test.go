package lockertest_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"testing"
	"time"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/proxy"
)

func ExampleRun() {
	// In a test file, this is func TestConformance.
	_ = func(t *testing.T) {
		lockertest.Run(t, lockertest.Backend{
			Open:      func(*testing.T) lockers.Locker { return memlocker.New() },
			InProcess: true,
			Fences:    true,
		})
	}
}

func ExampleAcquire() {
	ctx, locker := context.Background(), memlocker.New()
	spec := &lockers.Spec{Lease: time.Second}

	holder, err := lockertest.Acquire(ctx, locker, spec, "a", "b")
	if err != nil {
		log.Fatal(err)
	}
	_, err = lockertest.Acquire(ctx, locker, spec, "b")
	fmt.Println(err)
	fmt.Println(holder.Cause(), holder.Release())
	// Output:
	// lock is busy
	// <nil> <nil>
}

func ExampleFake() {
	fake := lockertest.NewFake()
	b, err := proxy.NewBuilder(fake)
	if err != nil {
		log.Fatal(err)
	}
	stock, err := b.Guard("name=stock")
	if err != nil {
		log.Fatal(err)
	}

	fake.ForceBusy("lock:stock:42")
	err = stock.Do(context.Background(), 42, func(context.Context) error { return nil })
	fmt.Println(errors.Is(err, lockers.ErrBusy))

	err = stock.Do(context.Background(), 7, func(ctx context.Context) error {
		fake.ForceLost()
		return ctx.Err()
	})
	fmt.Println(errors.Is(err, lockers.ErrLost))
	fmt.Println(fake.Keys())
	// Output:
	// true
	// true
	// [lock:stock:42 lock:stock:7]
}
