package proxy

import (
	"context"
	"reflect"
)

// A fieldFrame is the frame of a field's call. Reflected and generated fields
// each add their own way to carry arguments and results.
type fieldFrame struct {
	frame
	// body calls the method, inside the middleware, with this frame's arguments.
	body func(context.Context) error
}

func (f *fieldFrame) init(s *site, invoke, fallback func(context.Context) error) {
	f.frame.init(s)
	f.body, f.fallback = s.wrap(invoke), fallback
}

// call makes the field's call. args are the arguments after the context.
func (f *fieldFrame) call(ctx context.Context, args []reflect.Value) error {
	s := f.site
	if s.key == nil {
		return ownError(f.body(ctx))
	}
	err := f.run(ctx, s.key.Append(&f.keys, args), f.body)
	if err != nil && !s.hasError {
		s.builder.log.limited(context.Background(), s, logUnreported, "error", err)
	}
	return err
}

// reset is frame.reset, except that a frame that middleware has seen is never
// reused: a next that was wrongly kept must not run on another call's arguments.
func (f *fieldFrame) reset() bool { return f.site.middleware == nil && f.frame.reset() }
