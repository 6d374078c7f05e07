// Package refused has mistakes that both the analyzer and start-up must find.
package refused

import (
	"context"
	"errors"

	"github.com/taglock/taglock/proxy"
)

type Order struct {
	ID    int64
	Lines []struct{ SKU []byte }
	Meta  map[string]any
}

type Tags struct {
	Attribute func(ctx context.Context, id int) error     `lock:"key=id;colour=red"` // want `unknown attribute "colour"`
	Path      func(ctx context.Context, o *Order) error   `lock:"key=o.Lines.Code"`  // want `no exported field or getter "Code"`
	Whole     func(ctx context.Context, o Order) error    `lock:"key=o.Meta"`        // want `cannot be a key`
	NoError   func(ctx context.Context) int               `lock:""`                  // want `no way to report`
	Skip      func(ctx context.Context) (int, error)      `lock:"busy=skip"`         // want `invent results`
	Read      func(ctx context.Context) error             `lock:"mode=read"`         // want `would exclude nothing`
	Late      func(id int, ctx context.Context) error     `lock:""`                  // want `must be the first parameter`
	Count     int                                         `lock:"key=id"`            // want `belongs on a function field`
	hidden    func() error                                `lock:""`                  // want `unexported field`
	Missing   func(ctx context.Context, raw []byte) error `lock:""`                  // want `no exported method Missing`
	Other     func(ctx context.Context, v ...any) error   `lock:""`                  // want `make them the same`
	Fallback  func(ctx context.Context) error             `lock:"busy=Nowhere"`      // want `no exported method Nowhere`
	One       func(ctx context.Context) error             `lock:"name=pool;permits=2"`
	Two       func(ctx context.Context) error             `lock:"name=pool;permits=3"` // want `permits=3 here`
}

type impl struct {
	self *Tags `lock:"self"` // want `unexported lock:"self"`
}

func (*impl) Attribute(context.Context, int) error { return nil }
func (*impl) Path(context.Context, *Order) error   { return nil }
func (*impl) Whole(context.Context, Order) error   { return nil }
func (*impl) NoError(context.Context) int          { return 0 }
func (*impl) Skip(context.Context) (int, error)    { return 0, nil }
func (*impl) Read(context.Context) error           { return nil }
func (*impl) Late(int, context.Context) error      { return nil }
func (*impl) Other(context.Context, []any) error   { return nil }
func (*impl) Fallback(context.Context) error       { return nil }
func (*impl) One(context.Context) error            { return nil }
func (*impl) Two(context.Context) error            { return nil }

type Box[T any] struct {
	Put func(ctx context.Context, item T) error `lock:"key=item.Serial"` // want `no exported field or getter "Serial"`
}

type box struct{}

func (box) Put(context.Context, Order) error { return nil }

type Job struct {
	One func(ctx context.Context) error `lock:"name=job"` // want `pointer receiver`
}

type job struct{}

func (*job) One(context.Context) error { return nil }

const noName = "wait=1s"

// Start returns what start-up says.
func Start(b *proxy.Builder) error {
	return errors.Join(
		second(proxy.New[Tags](b, &impl{})),
		second(proxy.New[Box[Order]](b, box{})),
		second(proxy.New[Job](b, job{})),
		second(proxy.New[Job](b, nil)),   // want `implementation is nil`
		second(proxy.New[int](b, job{})), // want `a service is a struct`
		second(b.Guard(noName)),          // want `add name=`
		second(b.Guard("name=a;key=id")), // want `drop key=`
		second(b.Guard("name=g")),
		second(b.Guard("name=g;permits=2")), // want `permits=2 here`
	)
}

func second[T any](_ T, err error) error { return err }
