package proxy

import (
	"context"
	"reflect"

	"github.com/taglock/taglock/internal/service"
)

// A reflectedFrame carries the arguments and results of a reflected field.
type reflectedFrame struct {
	fieldFrame
	in, out []reflect.Value
	// ctxArg refers to ctx. As a Value of the interface's own type, it spares Call
	// from checking the method set each time.
	ctx    context.Context
	ctxArg reflect.Value
}

// reflected makes the function for a field that has no typed wrapper.
func (s *site) reflected(field *service.Field, method, fallback reflect.Value) reflect.Value {
	typ, hasContext, variadic := field.Type, field.HasContext, field.Type.IsVariadic()

	s.frames.New = func() any {
		f := new(reflectedFrame)
		f.ctxArg = reflect.ValueOf(&f.ctx).Elem()
		invoke := func(fn reflect.Value) func(context.Context) error {
			return func(ctx context.Context) (err error) {
				if hasContext {
					f.ctx, f.in[0] = ctx, f.ctxArg
				}
				if variadic {
					f.out = fn.CallSlice(f.in)
				} else {
					f.out = fn.Call(f.in)
				}
				if last := len(f.out) - 1; s.hasError && !f.out[last].IsNil() {
					err, _ = reflect.TypeAssert[error](f.out[last])
				}
				return err
			}
		}
		if f.init(s, invoke(method), nil); fallback.IsValid() {
			f.fallback = invoke(fallback)
		}
		return f
	}

	return reflect.MakeFunc(typ, func(args []reflect.Value) []reflect.Value {
		f := s.frames.Get().(*reflectedFrame)
		f.in = args
		ctx := context.Background()
		if hasContext {
			if given, ok := args[0].Interface().(context.Context); ok {
				ctx = given
			}
			args = args[1:]
		}

		err := f.call(ctx, args)

		out := f.out
		if f.reset() {
			f.in, f.out, f.ctx = nil, nil, nil
			s.frames.Put(f)
		}
		return s.results(typ, out, err)
	})
}

// results are out, or zeros if no method ran, with err as the error.
func (s *site) results(typ reflect.Type, out []reflect.Value, err error) []reflect.Value {
	if out == nil {
		out = make([]reflect.Value, typ.NumOut())
		for i := range out {
			out[i] = reflect.Zero(typ.Out(i))
		}
	}
	if last := len(out) - 1; s.hasError && (err != nil || !out[last].IsNil()) {
		out[last] = reflect.ValueOf(new(err)).Elem()
	}
	return out
}
