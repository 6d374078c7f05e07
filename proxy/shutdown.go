package proxy

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync/atomic"

	"github.com/taglock/taglock/internal/drain"
	"github.com/taglock/taglock/lockers"
)

// Close refuses new calls with [lockers.ErrClosed], wakes those that are
// waiting, waits for running bodies, whose nested calls still work, and then
// closes the backends. It may be called again.
//
// If ctx ends first, Close cancels the bodies' contexts and returns an error.
// Their locks stay held until they return, and the backends close after that.
func (b *Builder) Close(ctx context.Context) error {
	all := func(*site) bool { return true }
	if err := b.drain(ctx, &b.closing, all); err != nil {
		b.closeLater.Do(func() {
			go func() {
				ctx := context.WithoutCancel(ctx)
				_ = b.drain(ctx, &b.closing, all) // it cannot fail: this context has no end
				if err := b.closeBackends(ctx); err != nil {
					b.log.get().ErrorContext(ctx, "lock backend did not close", "error", err)
				}
			}()
		})
		return err
	}
	return b.closeBackends(ctx)
}

// Drain is [Builder.Close] for the proxies of type S alone, and leaves the
// backends open. Call it before stopping what S's implementation depends on:
// once it has returned nil, even nested calls of S are refused.
func Drain[S any](ctx context.Context, b *Builder) error {
	gate := b.gate(reflect.TypeFor[S]())
	return b.drain(ctx, gate, func(s *site) bool { return s.gate == gate })
}

// A gate closes a builder, or its proxies of one type.
type gate struct {
	closed  atomic.Bool
	drained bool // not even nested calls pass; guarded by Builder.scan
}

func (b *Builder) gate(service reflect.Type) *gate {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.gates[service] == nil {
		b.gates[service] = new(gate)
	}
	return b.gates[service]
}

func (s *site) closed() bool { return s.builder.closing.closed.Load() || s.gate.closed.Load() }

// admitLate reports whether c may go ahead during shutdown. The mutex keeps a
// scan from missing both c, which it has passed, and the body that c was
// admitted for, which then ends before the scan reaches it.
func (b *Builder) admitLate(c *call) bool {
	b.scan.Lock()
	defer b.scan.Unlock()
	return !c.frame.site.gate.drained && c.Nested()
}

func (b *Builder) drain(ctx context.Context, gate *gate, covers func(*site) bool) error {
	// A call registers before it reads the gate, so it is refused or found.
	gate.closed.Store(true)
	calls := func(yield func(*call) bool) {
		for c := range b.goroutines.calls {
			if covers(c.frame.site) && !yield(c) {
				return
			}
		}
	}
	idle := func() bool {
		b.scan.Lock()
		defer b.scan.Unlock()
		idle := true
		for c := range calls {
			idle = false
			// One that has not had to wait yet will run, or be found by a later scan.
			if c.state.Load() == stateWaiting && !c.Nested() && c.claim(stateRefused, stateGranted) {
				c.Interrupt(lockers.ErrClosed)
			}
		}
		gate.drained = gate.drained || idle
		return idle
	}
	if drain.Until(ctx, idle) {
		return nil
	}
	running, example := 0, ""
	for c := range calls {
		running, example = running+1, c.frame.site.name
		c.Interrupt(lockers.ErrClosed)
	}
	if running == 0 {
		return nil
	}
	return fmt.Errorf("taglock: shutdown cancelled %d running calls, such as %s: %w", running, example, ctx.Err())
}

func (b *Builder) closeBackends(ctx context.Context) error {
	var errs []error
	for _, be := range b.stores {
		if err := be.locker.Close(ctx); err != nil {
			errs = append(errs, fmt.Errorf("taglock: closing backend %q: %w", be.name, err))
		}
	}
	return errors.Join(errs...)
}
