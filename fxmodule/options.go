package fxmodule

import (
	"sync/atomic"

	"go.uber.org/fx"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/proxy"
)

// A part is what one fx option adds to the builder.
type part struct {
	order   int64
	options []proxy.Option
	backend string
	locker  lockers.Locker
	err     error // mistakes in a Config
}

// declared numbers the parts in the order in which they were written.
var declared atomic.Int64

// contribute turns what constructor returns, as a T, into a part. The value is
// private, so it neither clashes with the application's own nor is seen by it.
func contribute[T any](constructor any, toPart func(T) part, annotations ...fx.Annotation) fx.Option {
	const name = `name:"taglock"`
	order := declared.Add(1)
	return fx.Module("taglock",
		fx.Provide(fx.Private, fx.Annotate(constructor, append(annotations, fx.ResultTags(name))...)),
		fx.Provide(fx.Annotate(func(value T) part {
			p := toPart(value)
			p.order += order
			return p
		}, fx.ParamTags(name), fx.ResultTags(`group:"taglock"`))),
	)
}

// Options passes options to the builder. It may be used several times, in any
// module; they apply in the order written, and a [Config] applies last.
func Options(opts ...proxy.Option) fx.Option {
	return OptionsFrom(func() []proxy.Option { return opts })
}

// OptionsFrom is [Options] for options that need values from the graph, such as
// a logger or a database. The constructor returns a []proxy.Option, and may also
// return an error.
func OptionsFrom(constructor any) fx.Option {
	return contribute(constructor, func(opts []proxy.Option) part { return part{options: opts} })
}

// Backend adds any backend: the default one if name is empty, and otherwise the
// one for fields tagged backend=name. It takes an fx constructor whose result is
// a [lockers.Locker], such as pglocker.New, or a Locker itself. It is closed at stop.
func Backend(name string, constructor any) fx.Option {
	if locker, ok := constructor.(lockers.Locker); ok {
		constructor = func() lockers.Locker { return locker }
	}
	toPart := func(locker lockers.Locker) part { return part{backend: name, locker: locker} }
	return contribute(constructor, toPart, fx.As(new(lockers.Locker)))
}
