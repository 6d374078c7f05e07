package proxy

import (
	"context"
	"reflect"
	"slices"
	"sync"
)

// Most guarded functions take a context and an ID or two. For those signatures
// the typed wrappers are built in, which spares them reflect.MakeFunc and
// reflect.Value.Call: together these cost several times as much as the lock.
var commonWrappers = sync.OnceValue(func() []Wrapper {
	return slices.Concat(withoutParams(), withFirst[int](), withFirst[int64](), withFirst[string]())
})

// commonWrapper returns the built-in wrapper for a function type, if there is
// one. Its implementation is the method value.
func commonWrapper(typ reflect.Type) *Wrapper {
	all := commonWrappers()
	if i := slices.IndexFunc(all, func(w Wrapper) bool { return w.typ.AssignableTo(typ) }); i >= 0 {
		return &all[i]
	}
	return nil
}

func withoutParams() []Wrapper {
	type F = func(context.Context) error
	return []Wrapper{common(
		func(ctx context.Context, fn F, _, _ *none) error { return fn(ctx) },
		func(t Typed[F, none, none]) F {
			return func(ctx context.Context) error { return errorOf(t.Call(ctx, none{})) }
		})}
}

func withFirst[A any]() []Wrapper {
	return []Wrapper{
		oneParam[A](), oneParamFor[A, int](), oneParamFor[A, int64](), oneParamFor[A, string](),
		twoParams[A, int](), twoParams[A, int64](), twoParams[A, string](),
		twoParamsFor[A, int](), twoParamsFor[A, int64](), twoParamsFor[A, string](),
	}
}

type (
	none          = struct{}
	one[A any]    struct{ A A }
	two[A, B any] struct {
		A A
		B B
	}
)

func errorOf(_ none, err error) error { return err }

func valueOf[R any](out one[R], err error) (R, error) { return out.A, err }

func common[F, In, Out any](invoke func(context.Context, F, *In, *Out) error, wrap func(Typed[F, In, Out]) F) Wrapper {
	return Wrap("", nil, func(method any) F { return method.(F) }, invoke, wrap)
}

func oneParam[A any]() Wrapper {
	type F = func(context.Context, A) error
	return common(
		func(ctx context.Context, fn F, in *one[A], _ *none) error { return fn(ctx, in.A) },
		func(t Typed[F, one[A], none]) F {
			return func(ctx context.Context, a A) error { return errorOf(t.Call(ctx, one[A]{a})) }
		})
}

func oneParamFor[A, R any]() Wrapper {
	type F = func(context.Context, A) (R, error)
	return common(
		func(ctx context.Context, fn F, in *one[A], out *one[R]) (err error) {
			out.A, err = fn(ctx, in.A)
			return err
		},
		func(t Typed[F, one[A], one[R]]) F {
			return func(ctx context.Context, a A) (R, error) { return valueOf(t.Call(ctx, one[A]{a})) }
		})
}

func twoParams[A, B any]() Wrapper {
	type F = func(context.Context, A, B) error
	return common(
		func(ctx context.Context, fn F, in *two[A, B], _ *none) error { return fn(ctx, in.A, in.B) },
		func(t Typed[F, two[A, B], none]) F {
			return func(ctx context.Context, a A, b B) error { return errorOf(t.Call(ctx, two[A, B]{a, b})) }
		})
}

// twoParamsFor is for a change by an amount, which returns the new amount.
func twoParamsFor[A, B any]() Wrapper {
	type F = func(context.Context, A, B) (B, error)
	return common(
		func(ctx context.Context, fn F, in *two[A, B], out *one[B]) (err error) {
			out.A, err = fn(ctx, in.A, in.B)
			return err
		},
		func(t Typed[F, two[A, B], one[B]]) F {
			return func(ctx context.Context, a A, b B) (B, error) { return valueOf(t.Call(ctx, two[A, B]{a, b})) }
		})
}
