// Hello is the smallest program that uses taglock, as the README shows it.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/proxy"
)

type Inventory struct {
	Deduct func(ctx context.Context, productID int64) error `lock:"key=productID;wait=2s"`
}

type store struct{}

func (*store) Deduct(ctx context.Context, productID int64) error {
	fmt.Println("deducting", productID, "under the lock:", proxy.Held(ctx))
	return nil
}

func main() {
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
	if err := inventory.Deduct(ctx, 42); err != nil {
		log.Fatal(err)
	}
}
