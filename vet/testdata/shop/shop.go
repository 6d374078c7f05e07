// Package shop declares a service that package app pairs with package store.
package shop

import "context"

type Inventory struct {
	Deduct  func(ctx context.Context, id int) error `lock:"key=id"`
	Restock func(ctx context.Context, id int) error `lock:"key=id"`
	Missing func(ctx context.Context) error         `lock:"name=report"`
	Broken  func(ctx context.Context)               `lock:""` // want `no way to report`
}
