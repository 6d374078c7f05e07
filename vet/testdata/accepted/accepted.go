// Package accepted has correct code that could be taken for a mistake.
package accepted

import (
	"context"

	"github.com/taglock/taglock/proxy"
)

type Request struct{ ProductId int64 }

type Service[T any] struct {
	Func    func(ctx context.Context, email string) error  `lock:"key=tenant(email)"`
	Middle  func(ctx context.Context) error                `lock:"" tx:"serializable" lockstats:"on"`
	Field   func(ctx context.Context, req *Request) error  `lock:"key=product_id"`
	Case    func(ctx context.Context, productID int) error `lock:" KEY = #productId ;"`
	Unnamed func(context.Context, int, int) error          `lock:"key=id;args=id,qty"`
	Blank   func(ctx context.Context, id, qty int) error   `lock:"key=id;args=id,_;backend=default"`
	Generic func(ctx context.Context, item T) error        `lock:"key=item.ID"`
}

func Wire[S any](b *proxy.Builder, impl any, tag string) {
	proxy.New[S](b, impl)
	proxy.New[Service[S]](b, impl)
	b.Guard(tag)
}
