package proxy

import (
	"context"
	"errors"

	"github.com/taglock/taglock/internal/service"
)

var errSkipResult = errors.New("busy=skip would pass off a zero value as a result: use Guard.Do, or a guard without it")

// A Guard runs closures under a lock. Make it once, with [Builder.Guard].
type Guard struct{ site site }

// Guard returns a guard for a tag that has name=, and no key= or args=. It
// shares its locks with the fields and guards of the same name.
func (b *Builder) Guard(tag string) (*Guard, error) {
	field, err := service.InspectGuard(tag, b.inspect)
	if err != nil {
		return nil, err
	}
	name := field.Spec.Name
	g := &Guard{site{builder: b, gate: &b.closing, name: name, service: name, method: "Do"}}
	s := &g.site
	err = s.configure(&field, name)
	if err := b.register(err, []service.Use{field.Use}, []Description{s.describe(&field, false)}); err != nil {
		return nil, err
	}
	s.frames.New = func() any {
		f := new(frame)
		f.init(s)
		return f
	}
	return g, nil
}

// Do runs body under the lock for key, or for each element if key is a slice.
// The key is a value, spelled as a field's would be; it is never parsed.
func (g *Guard) Do(ctx context.Context, key any, body func(ctx context.Context) error) error {
	f := g.frame()
	return g.run(ctx, f, service.AppendValue(g.site.key, &f.keys, key), body)
}

// Call is [Guard.Do] for a body with a result. A guard with busy=skip is refused.
func Call[R, K any](ctx context.Context, g *Guard, key K, body func(ctx context.Context) (R, error)) (result R, err error) {
	s := &g.site
	if s.skip {
		return result, &Error{Method: s.name, Key: s.key.Template(), Err: errSkipResult}
	}
	f := g.frame()
	err = g.run(ctx, f, service.AppendValue(s.key, &f.keys, key), func(ctx context.Context) (err error) {
		result, err = body(ctx)
		return err
	})
	return result, err
}

func (g *Guard) frame() *frame { return g.site.frames.Get().(*frame) }

func (g *Guard) run(ctx context.Context, f *frame, keyErr error, body func(context.Context) error) error {
	err := f.run(ctx, keyErr, body)
	if f.reset() {
		g.site.frames.Put(f)
	}
	return err
}
