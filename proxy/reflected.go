package proxy

import (
	"context"
	"reflect"

	"github.com/taglock/taglock/internal/service"
)

// A reflectedFrame carries the arguments and results of a reflected field.
type reflectedFrame struct {
	fieldFrame
	in  []reflect.Value // the receiver, the context if there is one, the rest
	out []reflect.Value
	// ctx is what in[1] refers to. As a Value of the interface's own type, it
	// spares Call from checking the method set each time.
	ctx context.Context
}

// reflected makes the function for a field that has no generated wrapper.
func (s *site) reflected(field *service.Field, impl reflect.Value) reflect.Value {
	typ, hasContext := field.Type, field.HasContext
	firstArg := 0
	if hasContext {
		firstArg = 1
	}
	// Calling the method's function with a receiver is quicker than calling a
	// method value.
	method, _ := impl.Type().MethodByName(field.Name)
	fallback, hasFallback := impl.Type().MethodByName(field.Spec.Fallback)
	call := reflect.Value.Call
	if typ.IsVariadic() {
		call = reflect.Value.CallSlice
	}

	s.frames.New = func() any {
		f := &reflectedFrame{in: make([]reflect.Value, 1+typ.NumIn())}
		f.in[0] = impl
		if hasContext {
			f.in[1] = reflect.ValueOf(&f.ctx).Elem()
		}
		invoke := func(fn reflect.Value) func(context.Context) error {
			return func(ctx context.Context) (err error) {
				f.ctx = ctx
				f.out = call(fn, f.in)
				if last := len(f.out) - 1; s.hasError && !f.out[last].IsNil() {
					err, _ = reflect.TypeAssert[error](f.out[last])
				}
				return err
			}
		}
		f.init(s, invoke(method.Func), nil)
		if hasFallback {
			f.fallback = invoke(fallback.Func)
		}
		return f
	}

	return reflect.MakeFunc(typ, func(args []reflect.Value) []reflect.Value {
		ctx := context.Background()
		if hasContext && !args[0].IsNil() {
			ctx, _ = reflect.TypeAssert[context.Context](args[0])
		}
		f := s.frames.Get().(*reflectedFrame)
		rest := f.in[1+firstArg:]
		copy(rest, args[firstArg:])

		err := f.call(ctx, rest)

		out := f.out
		if f.reset() {
			clear(rest)
			f.out, f.ctx = nil, nil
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
