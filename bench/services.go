// Package bench compares taglock with locking by hand. Its tests are the
// comparisons: they make a brief trial by default, and ./run measures in full.
package bench

import "context"

//go:generate go tool taglock gen

// A Move is a request with its key inside.
type Move struct {
	From *Account
	Qty  int
}

// An Account is what a Move's key leads through.
type Account struct{ ID int64 }

// Keys has a field for each kind of key. It has generated code.
type Keys struct {
	Integer  func(ctx context.Context, id int64, qty int) (int, error)     `lock:"name=stock;key=id;args=id,qty"`
	Text     func(ctx context.Context, sku string, qty int) (int, error)   `lock:"name=stock;key=sku;args=sku,qty"`
	Path     func(ctx context.Context, m Move) (int, error)                `lock:"name=stock;key=m.From.ID"`
	Concat   func(ctx context.Context, shop string, id int64) (int, error) `lock:"key='stock:' + shop + ':' + id;args=shop,id"`
	Computed func(ctx context.Context, id int64, qty int) (int, error)     `lock:"name=stock;key=id % 1024;args=id,qty"`
	List     func(ctx context.Context, ids []int64, qty int) (int, error)  `lock:"name=stock;key=ids;args=ids,qty"`
}
