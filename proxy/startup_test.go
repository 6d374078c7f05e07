package proxy_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/proxy"
)

// plainOnly is a backend with no modes and no server.
type plainOnly struct{ lockers.Locker }

func (plainOnly) Supports(spec *lockers.Spec) error {
	if spec.Fair {
		return errors.New("fair is not supported")
	}
	return nil
}

func (plainOnly) Ping(context.Context) error { return lockers.ErrUnavailable }

func TestAllMistakesAreReportedAtOnce(t *testing.T) {
	type Broken struct {
		Write   Op `lock:"key=arg1;wiat=1s"`
		Also    Op `lock:"key=productID"`
		Try     Op `locks:"key=arg1"`
		Fair    Op `lock:"key=arg1;fair"`
		Far     Op `lock:"key=arg1;name=far;backend=mars"`
		Tx      Op `lock:"key=arg1" tx:"sideways"`
		Missing Op `lock:"key=arg1"`
		Read    Op `lock:"mode=read"`
		Pool    Op `lock:"key=arg1;name=pool;permits=2"`
		Own     Op `lock:"key=arg1;name=pool;permits=3"`
	}
	b, err := proxy.NewBuilder(plainOnly{memlocker.New()}, proxy.WithMiddleware("tx", func(string) (proxy.Middleware, error) {
		return nil, errors.New("no such isolation level")
	}))
	require.NoError(t, err)
	impl := new(runner)
	service, err := proxy.New[Broken](b, impl)
	assert.Nil(t, service)
	for _, field := range strings.Fields("Write Also Try Fair Far Tx Missing Read Own") {
		assert.ErrorContains(t, err, "taglock: proxy_test.Broken."+field+": ")
	}
	assert.Empty(t, b.Describe(), "a failed proxy leaves nothing behind")
	assert.ErrorIs(t, b.Check(t.Context()), lockers.ErrUnavailable)
}

func TestBadOptions(t *testing.T) {
	tx := proxy.WithMiddleware("tx", func(string) (proxy.Middleware, error) { return nil, nil })
	for want, opts := range map[string][]proxy.Option{
		`backend "x" is nil`:          {proxy.WithBackend("x", (*memlocker.Locker)(nil))},
		`"default" is given twice`:    {proxy.WithBackend("default", memlocker.New())},
		"default timing":              {proxy.WithDefaultLease(30)},
		`override for "a.B.C"`:        {proxy.WithOverride("a.B.C", proxy.Timing{Wait: new(-time.Second)})},
		"the observer is nil":         {proxy.WithObserver(nil)},
		"the tag is registered twice": {tx, tx},
		"shout":                       {proxy.WithKeyFunc("shout", 42)},
	} {
		_, err := proxy.NewBuilder(memlocker.New(), opts...)
		assert.ErrorContains(t, err, want)
	}
	_, err := proxy.NewBuilder(nil)
	assert.ErrorContains(t, err, "no backend is configured")
}

func TestBadArgumentsToNew(t *testing.T) {
	b := newBuilder(t)
	_, err := proxy.New[Shapes](b, (*shapes)(nil))
	assert.ErrorContains(t, err, "the implementation is nil")
	_, err = proxy.New[Shapes](nil, shapes{})
	assert.ErrorContains(t, err, "the builder is nil")
	_, err = proxy.New[*Shapes](b, shapes{})
	assert.ErrorContains(t, err, "struct")

	named, err := proxy.NewBuilder(nil, proxy.WithBackend("far", memlocker.New()))
	require.NoError(t, err)
	_, err = proxy.New[Shapes](named, shapes{})
	assert.ErrorContains(t, err, "there is no default backend: add backend= with one of far")
}

func TestOverrideMustMatchAField(t *testing.T) {
	second := proxy.Timing{Wait: new(time.Second)}
	_, err := proxy.New[Shapes](newBuilder(t, proxy.WithOverride("proxy_test.Shapes.Nome", second)), shapes{})
	assert.ErrorContains(t, err, `override for "proxy_test.Shapes.Nome"`)

	b := newBuilder(t, proxy.WithOverride("Shapez.None", second), proxy.WithOverride("stock", second))
	_, err = proxy.New[Shapes](b, shapes{})
	require.NoError(t, err)
	_, err = b.Guard("name=stock")
	require.NoError(t, err)
	err = b.Check(t.Context())
	assert.ErrorContains(t, err, "Shapez.None")
	assert.NotContains(t, err.Error(), "stock")
}

func TestKeyFunc(t *testing.T) {
	type Service struct {
		Named Handler `lock:"key=shout(text);name=user"`
	}
	fake := lockertest.NewFake()
	b, err := proxy.NewBuilder(fake, proxy.WithKeyFunc("shout", strings.ToUpper))
	require.NoError(t, err)
	s, err := proxy.New[Service](b, shapes{})
	require.NoError(t, err)
	_, err = s.Named(t.Context(), "ada")
	require.NoError(t, err)
	assert.Equal(t, []string{"lock:user:ADA"}, fake.Keys())
}

func TestDescribe(t *testing.T) {
	suite(t, func(t *testing.T, e *env) {
		build[Locks](e, new(runner))
		var lines []string
		for _, d := range e.builder.Describe() {
			assert.Equal(t, e.generated, d.Generated)
			lines = append(lines, strings.ReplaceAll(d.String(), "proxy_test.", ""))
		}
		assert.Len(t, lines, 19)
		assert.Subset(t, lines, []string{
			"Locks.Divert lock:Locks:{arg1} wait=0s;lease=10s;busy=Elsewhere",
			"Locks.Far lock:far:{arg1} wait=5s;lease=10s;backend=far",
			"Locks.Job lock:Locks:{arg1} wait=0s;lease=10s;hold=1m0s",
			"Locks.Limited lock:Locks:{arg1} wait=5s;lease=1s;renew=false",
			"Locks.Patient lock:Locks:{arg1} wait=forever;lease=10s",
			"Locks.Pool lock:pool:{arg1} wait=5s;lease=10s;permits=2",
		})
	}, proxy.WithDefaultLease(10*time.Second))
}

type requestContext interface{ context.Context }

type handlers struct{}

func (handlers) Serve(requestContext, int) error { return nil }

func TestOwnContextTypeIsRefused(t *testing.T) {
	type Handlers struct {
		Serve func(requestContext, int) error `lock:"key=arg2"`
	}
	_, err := proxy.New[Handlers](newBuilder(t), handlers{})
	assert.ErrorContains(t, err, "take a plain context.Context as the first parameter")
}
