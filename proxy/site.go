package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/taglock/taglock/internal/service"
	"github.com/taglock/taglock/lockers"
)

// A site is one guarded function: a field or a guard, with its settings resolved.
type site struct {
	builder  *Builder
	gate     *gate
	backend  *backend
	key      *service.Key // nil for a field that has only middleware
	observed bool
	frames   sync.Pool

	name            string // shop.Inventory.Deduct
	service, method string

	spec         lockers.Spec
	retry, queue int
	skip         bool
	hasError     bool
	middleware   []Middleware
}

// configure resolves the site's lock. Its names are set, and aliases are those
// that an override may know it by.
func (s *site) configure(field *service.Field, aliases ...string) error {
	b, tag := s.builder, &field.Spec
	s.key, s.retry, s.queue, s.skip = field.Key, tag.Retry, tag.Queue, tag.Skip
	s.observed = len(b.observers) > 0 || b.log.out != nil
	s.spec = b.resolve(s.name, tag, b.overrideFor(aliases...))

	name := cmp.Or(tag.Backend, defaultBackend)
	if name == defaultBackend {
		field.Use.Backend = ""
	}
	if s.backend = b.backends[name]; s.backend == nil {
		known := strings.Join(slices.Sorted(maps.Keys(b.backends)), ", ")
		if tag.Backend == "" {
			return s.mistake(fmt.Errorf("there is no default backend: add backend= with one of %s", known))
		}
		return s.mistake(fmt.Errorf("unknown backend %q: register it with WithBackend, or use one of %s", name, known))
	}
	if err := s.backend.locker.Supports(&s.spec); err != nil {
		return s.mistake(fmt.Errorf("backend %q: %w", name, err))
	}
	if s.queue >= 0 || s.spec.Read {
		b.waits.counting.Store(true)
	}
	return nil
}

// buildMiddleware makes the middleware that the field's tags ask for.
func (s *site) buildMiddleware(field *service.Field) error {
	var errs []error
	for i, tag := range s.builder.inspect.Middleware {
		value, tagged := field.Tag.Lookup(tag)
		if !tagged {
			continue
		}
		middleware, err := s.builder.middleware[i](strings.TrimSpace(value))
		if err == nil && middleware == nil {
			err = errors.New("the function given to WithMiddleware returned nil")
		}
		if err != nil {
			errs = append(errs, s.mistake(fmt.Errorf("%s:%q: %w", tag, value, err)))
		}
		s.middleware = append(s.middleware, middleware)
	}
	return errors.Join(errs...)
}

func (s *site) mistake(err error) error { return fmt.Errorf("taglock: %s: %w", s.name, err) }

func (f *frame) init(s *site) { f.site, f.req.Spec = s, &s.spec }

// wrap puts the site's middleware around body.
func (s *site) wrap(body func(context.Context) error) func(context.Context) error {
	for _, middleware := range slices.Backward(s.middleware) {
		next := body
		body = func(ctx context.Context) error { return middleware(ctx, next) }
	}
	return body
}
