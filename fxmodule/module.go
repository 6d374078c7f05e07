// Package fxmodule wires taglock into a go.uber.org/fx application: [Module],
// one backend, and a [Proxy] constructor for each service.
package fxmodule

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"

	"go.uber.org/fx"

	"github.com/taglock/taglock/proxy"
)

var errNoBackend = errors.New("taglock: no backend is configured: add fxmodule.Redis(url), fxmodule.Memory() or another, or fxmodule.Configure with a Config that names one")

// Module provides the *[proxy.Builder]. At start it checks that the backends can
// be reached and that every override was used. At stop it waits for running
// calls and closes the backends.
var Module = fx.Module("taglock",
	fx.Provide(newBuilder),
	// Making the builder early makes its stop hook run late.
	fx.Invoke(func(*proxy.Builder) {}),
)

// Proxy is a constructor for fx.Provide. It provides an *S whose fields call the
// methods of the graph's I, which may be an interface. At stop, S's running calls
// end before anything that I depends on is stopped.
func Proxy[S, I any](lifecycle fx.Lifecycle, b *proxy.Builder, impl I) (*S, error) {
	service, err := proxy.New[S](b, impl)
	if err != nil {
		return nil, err
	}
	lifecycle.Append(fx.StopHook(func(ctx context.Context) error {
		if proxy.Drain[S](ctx, b) == nil {
			return nil
		}
		// Time is up, so fx will skip the hooks that would cancel other services' calls.
		return cmp.Or(b.Close(ctx), ctx.Err())
	}))
	return service, nil
}

type builderParams struct {
	fx.In
	Lifecycle fx.Lifecycle
	Parts     []part `group:"taglock"`
}

func newBuilder(p builderParams) (*proxy.Builder, error) {
	// A value group comes shuffled, and the order of options matters.
	slices.SortFunc(p.Parts, func(a, b part) int { return cmp.Compare(a.order, b.order) })
	b, err := build(p.Parts)
	if err != nil {
		for _, part := range p.Parts {
			if v := reflect.ValueOf(part.locker); v.IsValid() && (v.Kind() != reflect.Pointer || !v.IsNil()) {
				err = errors.Join(err, part.locker.Close(context.Background()))
			}
		}
		return nil, err
	}
	// Two hooks, so that the backends are also closed when the check fails.
	p.Lifecycle.Append(fx.StopHook(b.Close))
	p.Lifecycle.Append(fx.StartHook(b.Check))
	return b, nil
}

func build(parts []part) (*proxy.Builder, error) {
	var (
		opts      []proxy.Option
		configErr error
	)
	hasBackend := false
	for _, part := range parts {
		configErr = errors.Join(configErr, part.err)
		if opts = append(opts, part.options...); part.locker != nil {
			hasBackend = true
			opts = append(opts, proxy.WithBackend(cmp.Or(part.backend, "default"), part.locker))
		}
	}
	if !hasBackend {
		return nil, cmp.Or(configErr, errNoBackend)
	}
	b, err := proxy.NewBuilder(nil, opts...)
	return b, errors.Join(configErr, err)
}
