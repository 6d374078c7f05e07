package corpus_test

import (
	"context"
	"fmt"

	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/proxy"
)

//taglock:adapter
type Inventory struct {
	Restock func(ctx context.Context, productID int64, qty int) error `lock:"key=productID"`
}

type Restocker interface {
	Restock(ctx context.Context, productID int64, qty int) error
}

type store struct{}

func (store) Restock(ctx context.Context, productID int64, qty int) error {
	fmt.Println(qty, "more of", productID, "under the lock:", proxy.Held(ctx))
	return nil
}

func Example() {
	b, _ := proxy.NewBuilder(memlocker.New())
	inventory, _ := proxy.New[Inventory](b, store{})
	var restocker Restocker = NewInventoryAdapter(inventory)
	_ = restocker.Restock(context.Background(), 42, 5)
	// Output: 5 more of 42 under the lock: true
}
