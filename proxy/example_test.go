package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/proxy"
)

type Inventory struct {
	Deduct func(ctx context.Context, productID int64) error `lock:"key=productID;wait=2s;lease=1s"`
}

type store struct{}

func (*store) Deduct(ctx context.Context, productID int64) error {
	fmt.Println("deducting", productID, "under the lock:", proxy.Held(ctx))
	return nil
}

func ExampleNew() {
	ctx := context.Background()
	b, err := proxy.NewBuilder(memlocker.New())
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close(ctx)
	inventory, err := proxy.New[Inventory](b, &store{})
	if err != nil {
		log.Fatal(err)
	}
	err = inventory.Deduct(ctx, 42)
	fmt.Println(err)
	// Output:
	// deducting 42 under the lock: true
	// <nil>
}

func ExampleBuilder_Guard() {
	ctx, productID := context.Background(), 42
	b, _ := proxy.NewBuilder(memlocker.New())

	stock, err := b.Guard("name=stock;wait=2s")
	if err != nil {
		log.Fatal(err)
	}
	left, err := proxy.Call(ctx, stock, productID, func(ctx context.Context) (int, error) {
		return 7, nil // read and change the stock here
	})
	fmt.Println(left, err)
	// Output: 7 <nil>
}

func ExampleBuilder_Describe() {
	b, _ := proxy.NewBuilder(memlocker.New(),
		proxy.WithOverride("Inventory.Deduct", proxy.Timing{Wait: new(500 * time.Millisecond)}))
	_, _ = proxy.New[Inventory](b, &store{})

	for _, d := range b.Describe() {
		fmt.Println(d)
	}
	// Output: proxy_test.Inventory.Deduct lock:proxy_test.Inventory:{productID} wait=500ms;lease=1s
}

func ExampleNotRun() {
	ctx, fake := context.Background(), lockertest.NewFake()
	b, _ := proxy.NewBuilder(fake)
	inventory, _ := proxy.New[Inventory](b, &store{})
	fake.ForceBusy()

	switch err := inventory.Deduct(ctx, 42); {
	case proxy.NotRun(err):
		fmt.Println("nothing happened; safe to try again:", err)
	case errors.Is(err, lockers.ErrLost):
		fmt.Println("the work may have happened, and not alone:", err)
	case err != nil:
		fmt.Println("the method's own error:", err)
	}
	// Output: nothing happened; safe to try again: taglock: proxy_test.Inventory.Deduct: "lock:proxy_test.Inventory:42": lock is busy: forced by lockertest.Fake
}

func ExampleFence() {
	b, _ := proxy.NewBuilder(memlocker.New())
	account, _ := b.Guard("name=account")

	var highest int64 // kept by the store, beside the data
	write := func(ctx context.Context) error {
		fence, err := proxy.Fence(ctx)
		if err != nil {
			return err
		}
		if fence < highest {
			return errors.New("a later holder has written")
		}
		highest = fence
		return nil
	}
	fmt.Println(account.Do(context.Background(), 7, write), account.Do(context.Background(), 7, write))
	// Output: <nil> <nil>
}

func ExampleWithMiddleware() {
	type Traced struct {
		Deduct func(ctx context.Context, productID int64) error `lock:"key=productID" step:"stock"`
	}
	b, _ := proxy.NewBuilder(memlocker.New(), proxy.WithMiddleware("step", func(name string) (proxy.Middleware, error) {
		return func(ctx context.Context, next func(context.Context) error) error {
			fmt.Println("begin", name)
			defer fmt.Println("end", name)
			return next(ctx)
		}, nil
	}))
	traced, _ := proxy.New[Traced](b, &store{})
	_ = traced.Deduct(context.Background(), 42)
	// Output:
	// begin stock
	// deducting 42 under the lock: true
	// end stock
}
