package switchlocker_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/lockers/switchlocker"
	"github.com/taglock/taglock/proxy"
)

func Example() {
	next := lockertest.NewFake() // in real use, a redislocker or the like

	locker := switchlocker.New(memlocker.New())
	b, err := proxy.NewBuilder(locker)
	if err != nil {
		log.Fatal(err)
	}
	stock, err := b.Guard("name=stock")
	if err != nil {
		log.Fatal(err)
	}

	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if err := locker.Switch(ctx, next); err != nil {
		log.Print(err) // the old backend is still in force
	}

	err = stock.Do(ctx, 42, func(context.Context) error { return nil })
	fmt.Println(next.Keys(), err)
	// Output: [lock:stock:42] <nil>
}

func ExampleLocker_Overlap() {
	ctx, old, next := context.Background(), memlocker.New(), memlocker.New()

	locker := switchlocker.New(old)
	// Step 1, in every process.
	if err := locker.Overlap(ctx, next); err != nil {
		log.Fatal(err)
	}
	// Step 2, in every process, once step 1 has succeeded in all of them.
	if err := locker.Finish(); err != nil {
		log.Fatal(err)
	}

	fmt.Println(locker.Close(ctx))
	// Output: <nil>
}
