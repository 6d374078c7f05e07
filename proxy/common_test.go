package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/proxy"
)

// Common has a field for each form of signature with a built-in wrapper.
type Common[A, B any] struct {
	Zero   func(ctx context.Context) error                `lock:"name=zero"`
	One    func(ctx context.Context, a A) error           `lock:"name=k;key=arg1"`
	OneFor func(ctx context.Context, a A) (B, error)      `lock:"name=k;key=arg1;busy=Spare"`
	Two    func(ctx context.Context, a A, b B) error      `lock:"name=k;key=arg2"`
	TwoFor func(ctx context.Context, a A, b B) (B, error) `lock:"name=k;key=arg1"`
}

type echo[A, B any] struct{ result B }

func said(ctx context.Context, args ...any) error {
	return errors.New(fmt.Sprint(proxy.Held(ctx), args))
}

func (echo[A, B]) Zero(ctx context.Context) error               { return said(ctx) }
func (echo[A, B]) One(ctx context.Context, a A) error           { return said(ctx, a) }
func (e echo[A, B]) OneFor(ctx context.Context, a A) (B, error) { return e.result, said(ctx, a) }
func (e echo[A, B]) Spare(ctx context.Context, a A) (B, error) {
	return e.result, said(ctx, "spare", a)
}
func (echo[A, B]) Two(ctx context.Context, a A, b B) error         { return said(ctx, a, b) }
func (echo[A, B]) TwoFor(ctx context.Context, a A, b B) (B, error) { return b, said(ctx, a, b) }

// checkCommon takes 1 and 2, each in any type.
func checkCommon[A, B any](e *env, a A, b B) {
	e.fake.Reset()
	t, s := e.t, build[Common[A, B]](e, echo[A, B]{b})
	assert.EqualError(t, s.Zero(e.ctx), "true []")
	assert.EqualError(t, s.One(e.ctx, a), "true [1]")
	assert.Equal(t, "2 true [1]", fmt.Sprintf("%v %v", pair(s.OneFor(e.ctx, a))...))
	assert.EqualError(t, s.Two(e.ctx, a, b), "true [1 2]")
	assert.Equal(t, "2 true [1 2]", fmt.Sprintf("%v %v", pair(s.TwoFor(e.ctx, a, b))...))
	assert.Equal(t, []string{"lock:zero", "lock:k:1", "lock:k:1", "lock:k:2", "lock:k:1"}, e.fake.Keys())

	e.fake.ForceBusy()
	assert.Equal(t, "2 false [spare 1]", fmt.Sprintf("%v %v", pair(s.OneFor(e.ctx, a))...))
	result, err := s.TwoFor(e.ctx, a, b)
	assert.Zero(t, result)
	assert.ErrorIs(t, err, lockers.ErrBusy)
}

func pair(result any, err error) []any { return []any{result, err} }

func TestCommonSignaturesBehaveLikeTheRest(t *testing.T) {
	suite(t, func(_ *testing.T, e *env) {
		checkCommon(e, 1, int64(2))
		checkCommon(e, int64(1), "2")
		checkCommon(e, "1", 2)
		checkCommon(e, uint8(1), 2.0) // no built-in wrapper has these
	})
}
