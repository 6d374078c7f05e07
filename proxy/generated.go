package proxy

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/taglock/taglock/internal/service"
)

// A Wrapper is the typed code for one field, as `taglock gen` writes it. It is
// exported for generated files alone. [New] looks for a method
//
//	func (*S) TaglockWrappers(*S) []Wrapper
//
// whose parameter keeps a struct that embeds S from inheriting it.
type Wrapper struct {
	field  string
	params []string
	// The rest is zero for a field that is left to reflection.
	typ       reflect.Type
	ins, outs int
	bind      func(s *site, impl any, fallback reflect.Value) reflect.Value
}

// Typed is a field of type F as its generated wrapper calls it.
type Typed[F, In, Out any] struct{ site *site }

type typedFrame[In, Out any] struct {
	fieldFrame
	in   In
	out  Out
	args []reflect.Value // the fields of in
}

// Wrap is called by generated files, for a field of type F. In is a struct of
// the parameters after the context, whose names in the source are params, and
// Out is a struct of the results other than the error.
//
// method returns the implementation's method, invoke calls a function of type
// F, and wrap returns the field's value.
func Wrap[F, In, Out any](
	field string, params []string,
	method func(impl any) F,
	invoke func(ctx context.Context, fn F, in *In, out *Out) error,
	wrap func(Typed[F, In, Out]) F,
) Wrapper {
	typ := reflect.TypeFor[F]()
	bind := func(s *site, impl any, fallback reflect.Value) reflect.Value {
		fn := method(impl)
		if s == nil {
			return reflect.ValueOf(fn)
		}
		var fallbackFn F
		if fallback.IsValid() {
			fallbackFn = fallback.Convert(typ).Interface().(F)
		}
		s.frames.New = func() any {
			f := new(typedFrame[In, Out])
			for _, arg := range reflect.ValueOf(&f.in).Elem().Fields() {
				f.args = append(f.args, arg)
			}
			f.init(s, func(ctx context.Context) error { return invoke(ctx, fn, &f.in, &f.out) }, nil)
			if fallback.IsValid() {
				f.fallback = func(ctx context.Context) error { return invoke(ctx, fallbackFn, &f.in, &f.out) }
			}
			return f
		}
		return reflect.ValueOf(wrap(Typed[F, In, Out]{s}))
	}
	ins, outs := reflect.TypeFor[In]().NumField(), reflect.TypeFor[Out]().NumField()
	return Wrapper{field: field, params: params, typ: typ, ins: ins, outs: outs, bind: bind}
}

// WrapReflected is called by generated files in place of [Wrap], for a field
// whose type they cannot spell. It records only the names of the parameters.
func WrapReflected(field string, params ...string) Wrapper {
	return Wrapper{field: field, params: params}
}

// serves reports whether w has typed code that agrees with field on its context
// and error. It may not, where a type argument turned out to be one of them.
func (w *Wrapper) serves(field *service.Field) bool {
	return w.typ != nil && field.HasContext == (w.ins < w.typ.NumIn()) && field.HasError == (w.outs < w.typ.NumOut())
}

// Call makes the guarded call.
func (t Typed[F, In, Out]) Call(ctx context.Context, in In) (Out, error) {
	if ctx == nil {
		ctx = context.Background()
	}
	f := t.site.frames.Get().(*typedFrame[In, Out])
	f.in = in
	err := f.call(ctx, f.args)
	out := f.out
	if f.reset() {
		f.in, f.out = *new(In), *new(Out)
		t.site.frames.Put(f)
	}
	return out, err
}

// wrappers are a service's generated code by field, or nil if it has none.
type wrappers map[string]*Wrapper

func wrappersOf[S any](proxy *S) wrappers {
	generated, ok := any(proxy).(interface{ TaglockWrappers(*S) []Wrapper })
	if !ok {
		return nil
	}
	list := generated.TaglockWrappers(nil)
	byField := make(wrappers, len(list))
	for i := range list {
		byField[list[i].field] = &list[i]
	}
	return byField
}

func (w wrappers) paramNames() map[string][]string {
	names := make(map[string][]string, len(w))
	for field, wrapper := range w {
		names[field] = wrapper.params
	}
	return names
}

// check reports generated code that no longer fits the struct, and drops the
// wrappers of the fields that are left to reflection.
func (w wrappers) check(typ reflect.Type, svc *service.Service) error {
	if w == nil {
		return nil
	}
	var stale []string
	for _, field := range svc.Fields {
		switch wrapper := w[field.Name]; {
		case wrapper == nil || wrapper.typ != nil && !wrapper.typ.ConvertibleTo(field.Type):
			stale = append(stale, field.Name)
		case !wrapper.serves(&field):
			delete(w, field.Name)
		}
	}
	for name, wrapper := range w {
		if field, ok := typ.FieldByName(name); !ok || wrapper.typ != nil && field.Type.Kind() != reflect.Func {
			stale = append(stale, name)
		}
	}
	slices.Sort(stale)
	var errs []error
	for _, name := range stale {
		errs = append(errs, fmt.Errorf("taglock: %s.%s: the generated code does not fit this field: run taglock gen", svc.Name, name))
	}
	return errors.Join(errs...)
}
