package proxy

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/taglock/taglock/lockers"
)

// An Option configures a [Builder]. [NewBuilder] reports any mistake in it.
type Option func(*Builder)

// WithPrefix replaces "lock:" at the start of every key. Processes exclude each
// other only if their prefixes are the same.
func WithPrefix(prefix string) Option {
	return func(b *Builder) { b.inspect.Prefix = prefix }
}

// WithBackend registers a backend for the fields that are tagged backend=name.
// The builder closes it.
func WithBackend(name string, locker lockers.Locker) Option {
	return func(b *Builder) { b.addBackend(strings.TrimSpace(name), locker) }
}

// WithDefaultWait sets the wait of tags that give none, in place of 5s. It may
// be 0 or [lockers.Forever]. Fields with hold= still default to 0.
func WithDefaultWait(wait time.Duration) Option {
	return func(b *Builder) { b.defaults.Wait = &wait }
}

// WithDefaultLease sets the lease of tags that give none, in place of 30s.
func WithDefaultLease(lease time.Duration) Option {
	return func(b *Builder) { b.defaults.Lease = &lease }
}

// WithOverride replaces the timing in one field's tag. The field is named as
// "shop.Inventory.Deduct" or "Inventory.Deduct", in any letter case, and a guard
// by its name. [Builder.Check] reports an override that matched nothing.
func WithOverride(field string, timing Timing) Option {
	return func(b *Builder) { b.addOverride(field, timing) }
}

// WithKeyFunc makes fn callable by name in key expressions. It is an ordinary
// function that returns a value, or a value and an error.
func WithKeyFunc(name string, fn any) Option {
	return func(b *Builder) { b.inspect.Funcs[name] = fn }
}

// WithObserver adds an observer. With none, calls do not even read the clock.
func WithObserver(observer Observer) Option {
	return func(b *Builder) {
		if observer == nil {
			b.complain("WithObserver: the observer is nil")
		}
		b.observers = append(b.observers, observer)
	}
}

// WithLogger logs grants and releases at debug level, and warns of slow waits,
// long holds, deadlocks, losses and failed releases, at a limited rate. Without
// it only the last two are logged, to [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(b *Builder) { b.log.out = logger }
}

// WithLogThresholds sets when [WithLogger] calls a wait slow and a hold long,
// in place of 1s and 10s.
func WithLogThresholds(slowWait, longHold time.Duration) Option {
	return func(b *Builder) {
		if slowWait <= 0 || longHold <= 0 {
			b.complain("WithLogThresholds: both must be positive")
		}
		b.log.slowWait, b.log.longHold = slowWait, longHold
	}
}

// Middleware runs around a body, inside its lock. It calls next on its own
// goroutine, before it returns, and its error becomes the call's. It may call
// next again, as when a transaction has to be repeated.
type Middleware func(ctx context.Context, next func(context.Context) error) error

// WithMiddleware gives meaning to a struct tag of your own, such as "tx" for
// tx:"serializable". At start-up, build is given the tag's value for each field
// that has it, and may refuse it. Middleware registered first is outermost.
func WithMiddleware(tag string, build func(value string) (Middleware, error)) Option {
	return func(b *Builder) {
		switch {
		case build == nil:
			b.complain("WithMiddleware(%q): the function is nil", tag)
		case tag == "" || tag == "lock" || strings.ContainsAny(tag, " :\""):
			b.complain("WithMiddleware(%q): choose a plain tag name other than lock, such as tx", tag)
		case slices.Contains(b.inspect.Middleware, tag):
			b.complain("WithMiddleware(%q): the tag is registered twice", tag)
		}
		b.inspect.Middleware = append(b.inspect.Middleware, tag)
		b.middleware = append(b.middleware, build)
	}
}
