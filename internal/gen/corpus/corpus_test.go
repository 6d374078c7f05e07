package corpus

import (
	stdctx "context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/gen/corpus/other"
	twin "github.com/taglock/taglock/internal/gen/corpus/twin/other"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	taglock "github.com/taglock/taglock/proxy"
)

type impl struct {
	other.Impl
	Proxy *Signatures `lock:"self"`
	stack string
}

func (i *impl) Nothing() {
	buf := make([]byte, 1<<14)
	i.stack = string(buf[:runtime.Stack(buf, false)])
}

func (*impl) NoError(stdctx.Context, int)               {}
func (*impl) NoCtx(qty, id int) (int, error)            { return qty - id, nil }
func (*impl) Named(stdctx.Context, int, int) error      { return io.EOF }
func (*impl) Aliases(stdctx.Context, []int, int) error  { return nil }
func (*impl) Unnamed(stdctx.Context, int, string) error { return nil }
func (*impl) Errors(int) (error, error)                 { return io.EOF, nil }
func (i *impl) Self(*SignaturesAdapter) *Signatures     { return i.Proxy }
func (*impl) Run(stdctx.Context, int) error             { return io.EOF }
func (*impl) Extra() int                                { return 7 }
func (*impl) Take(F, int) error                         { return nil }

func (*impl) Imported(*other.Item, twin.Pair[twin.Thing, *other.Item]) error { return nil }

func (*impl) Variadic(_ stdctx.Context, sep string, ids ...int) (string, error) {
	return fmt.Sprint(sep, ids), nil
}

func (*impl) Clash(c ctx, i in, o out, _ a1, _ proxy, _ context, _ wrappers) (F, In, Out, error) {
	return F(c), In(i), Out(o), nil
}

func (*impl) Literals(chan (<-chan int), chan<- [2]byte, map[rune]any, func(...int), struct {
	io.Reader
	*other.Item
	n int `tag:"x"`
}, interface {
	fmt.Stringer
	size() int
},
) (int, bool) {
	return 1, true
}

func (*impl) Put(_ stdctx.Context, value string, key int) (twin.Pair[int, string], error) {
	return twin.Pair[int, string]{Key: key, Value: value}, nil
}

type shop struct{}

func (shop) Put(c stdctx.Context, item *other.Item) (*other.Item, error) {
	if !taglock.Held(c) {
		return nil, errors.New("not held")
	}
	return item, nil
}

func build[S any](t *testing.T, impl any) (*S, *lockertest.Fake) {
	t.Helper()
	fake := lockertest.NewFake()
	b, err := taglock.NewBuilder(fake)
	require.NoError(t, err)
	service, err := taglock.New[S](b, impl)
	require.NoError(t, err)
	return service, fake
}

// values are the keys that were locked, less their family.
func values(fake *lockertest.Fake) (values []string) {
	for _, key := range fake.Keys() {
		values = append(values, key[strings.LastIndex(key, ":")+1:])
	}
	return values
}

func all(results ...any) []any { return results }

func TestEverySignatureCarriesItsArgumentsAndResults(t *testing.T) {
	i, c := new(impl), t.Context()
	service, fake := build[Signatures](t, i)
	s := NewSignaturesAdapter(service)

	s.Nothing()
	assert.NotContains(t, i.stack, "reflect.")
	assert.Contains(t, i.stack, "taglock_gen_test.go")
	s.NoError(nil, 1) //nolint:staticcheck // reflection accepts a nil context too
	assert.Equal(t, all(8, nil), all(s.NoCtx(10, 2)))
	assert.Equal(t, all("+[3 4]", nil), all(s.Variadic(c, "+", 3, 4)))
	assert.Equal(t, io.EOF, s.Named(c, 0, 5))
	assert.NoError(t, s.Aliases(c, nil, 6))
	assert.NoError(t, s.Unnamed(c, 0, "7"))
	assert.Equal(t, all(F(1), In(2), Out(3), nil), all(s.Clash(1, 2, 3, 8, 0, 0, 0)))
	assert.NoError(t, s.Imported(nil, twin.Pair[twin.Thing, *other.Item]{Key: "9"}))
	assert.Equal(t, all(io.EOF, nil), all(s.Errors(10)))
	assert.Same(t, service, s.Self(s))
	assert.Equal(t, strings.Fields("corpus.Signatures.Nothing 1 2 3 4 5 6 7 8 9 10"), values(fake))
}

func TestGenericServiceAndAdapter(t *testing.T) {
	service, fake := build[Generic[int, string, bool]](t, new(impl))
	assert.Equal(t, all(twin.Pair[int, string]{Key: 1, Value: "v"}, nil), all(newStore(service).Put(t.Context(), "v", 1)))
	assert.Equal(t, []string{"1"}, values(fake))
}

func TestTypeArgumentsThatChangeAFieldsShape(t *testing.T) {
	service, fake := build[Open[stdctx.Context, error, func() int]](t, new(impl))
	assert.Equal(t, io.EOF, service.Run(t.Context(), 1))
	assert.Equal(t, 7, service.Extra())
	assert.Equal(t, []string{"1"}, values(fake))
	require.NoError(t, fake.Close(t.Context()))
	assert.ErrorIs(t, service.Run(t.Context(), 1), lockers.ErrClosed)

	build[Open[stdctx.Context, error, int]](t, new(impl))
}

func TestFieldsLeftToReflectionKeepTheirParameterNames(t *testing.T) {
	service, fake := build[Embedding](t, new(impl))
	c := t.Context()
	assert.Equal(t, all(other.Visible(42), nil), all(service.Hidden(c, 21, 1)))
	assert.NoError(t, service.Internal(c, 0, 2))
	assert.NoError(t, service.Aliased(c, 0, "3"))
	_, err := service.Put(c, "v", 4)
	assert.NoError(t, err)
	assert.Equal(t, []string{"1", "2", "3", "4"}, values(fake))

	hiding, fake := build[Hiding[string]](t, new(impl))
	assert.NoError(t, hiding.Take(0, 5))
	assert.Equal(t, []string{"5"}, values(fake))
}

func TestAdapterEmbedsWhatAServerMust(t *testing.T) {
	service, _ := build[Shop](t, shop{})
	var server other.Server = NewShopAdapter(service)
	item := &other.Item{SKU: "a"}
	assert.Equal(t, all(item, nil), all(server.Put(t.Context(), item)))
	assert.Equal(t, "unimplemented", server.Ping())
}

// outdated has by hand what gen wrote for an earlier version of it.
//
//taglock:reflect
type outdated struct {
	Take  func(f F, id int) error `lock:"key=arg2"`
	Extra func() int
}

func (*outdated) TaglockWrappers(*outdated) []taglock.Wrapper {
	return append((*Shop).TaglockWrappers(nil, nil), (*UsesF).TaglockWrappers(nil, nil)...)
}

func TestOutputThatNoLongerFitsFailsAtStartUp(t *testing.T) {
	b, err := taglock.NewBuilder(lockertest.NewFake())
	require.NoError(t, err)
	_, err = taglock.New[outdated](b, new(impl))
	assert.EqualError(t, err, "taglock: corpus.outdated.Extra: the generated code does not fit this field: run taglock gen\n"+
		"taglock: corpus.outdated.Put: the generated code does not fit this field: run taglock gen")
}
