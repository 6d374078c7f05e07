package service

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/keyexpr"
	"github.com/taglock/taglock/internal/shape"
)

type (
	ctx     = context.Context
	request struct {
		ProductId int64
		To        string
	}
	inventory struct {
		Whole   func(ctx, int64) error `lock:""`
		Deduct  func(ctx, int64) error `lock:"key=productID"`
		Method  func(ctx, int64) error `lock:"key=productID;scope=method"`
		Named   func(ctx, int64) error `lock:"name=stock;key=productID"`
		Report  func(ctx, int64) error `lock:"name=report"`
		Literal func(ctx, int64) error `lock:"key='stock:' + productID"`
		Mixed   func(ctx, int64) error `lock:"key='a:' + id + ':' + id % 5, id"`
		Search  func(string, ctx) (int, bool)
	}
	// Base is exported so that a pointer to it can be embedded.
	Base[T any] struct {
		Deduct func(ctx, T) error `lock:"key=id"`
	}
	derived struct{ *Base[int64] }
	store   struct {
		Self  *inventory `lock:"self"`
		Other *derived   `lock:"self"`
	}
)

func (*store) Whole(ctx, int64) error         { return nil }
func (*store) Deduct(ctx, int64) error        { return nil }
func (*store) Method(ctx, int64) error        { return nil }
func (*store) Named(ctx, int64) error         { return nil }
func (*store) Report(ctx, int64) error        { return nil }
func (*store) Literal(ctx, int64) error       { return nil }
func (*store) Mixed(ctx, int64) error         { return nil }
func (*store) Search(string, ctx) (int, bool) { return 0, false }

func inspect[S, I any]() (*Service, error) {
	return Inspect(reflect.TypeFor[S](), reflect.TypeFor[I](), Options{Prefix: "lock:"})
}

func problem[S, I any]() error {
	_, err := inspect[S, I]()
	return err
}

func uses[S any](t *testing.T) (all []Use) {
	s, err := inspect[S, *store]()
	require.NoError(t, err)
	for _, f := range s.Fields {
		all = append(all, f.Use)
	}
	return all
}

// tagged is a named service with one field, Do, whose type and tag a test chooses.
type tagged struct {
	shape.Type
	field shape.Field
}

func (s tagged) Fields() []shape.Field { return []shape.Field{s.field} }

func check[F any](tag reflect.StructTag, declared ...string) Report {
	s := tagged{shape.Of(reflect.TypeFor[inventory]()), shape.Field{Name: "Do", Type: shape.Of(reflect.TypeFor[F]()), Tag: tag}}
	return Check(s, nil, Rules{Middleware: []string{"tx"}, ParamNames: map[string][]string{"Do": declared}})
}

func TestLockNamesAreFixed(t *testing.T) {
	s, err := inspect[inventory, *store]()
	require.NoError(t, err)
	assert.Equal(t, [][]int{{0}}, s.Self)
	var got []string
	for _, f := range s.Fields[:7] {
		var b Buffer
		require.NoError(t, f.Key.Append(&b, []reflect.Value{reflect.ValueOf(int64(42))}))
		got = append(got, fmt.Sprintf("%s %s", b.Keys(), f.Key.Template()))
	}
	assert.Equal(t, []string{
		"[lock:service.inventory.Whole] lock:service.inventory.Whole",
		"[lock:service.inventory:42] lock:service.inventory:{productID}",
		"[lock:service.inventory.Method:42] lock:service.inventory.Method:{productID}",
		"[lock:stock:42] lock:stock:{productID}",
		"[lock:report] lock:report",
		"[lock:stock:42] lock:stock:{productID}",
		"[lock:a:42:2 lock:service.inventory:42] lock:a:{id}:{id % 5}, lock:service.inventory:{id}",
	}, got)
	assert.False(t, s.Fields[7].Locked)

	s, err = inspect[derived, *store]()
	require.NoError(t, err)
	assert.Equal(t, []int{0, 0}, s.Fields[0].Index)
	assert.Equal(t, "lock:service.derived:{id}", s.Fields[0].Key.Template())
}

func TestNamesBindByTheFirstRuleThatFits(t *testing.T) {
	type two = func(ctx, int64, int) error
	for i, c := range []struct {
		report Report
		param  int
		rule   keyexpr.Rule
	}{
		{check[two](`lock:"key=qty;args=id,qty"`, "qty", "id"), 1, keyexpr.ByArgs},
		{check[two](`lock:"key=productId;args=productID,_"`), 0, keyexpr.ByArgs},
		{check[two](`lock:"key=arg2"`), 1, keyexpr.ByPosition},
		{check[func(*request) error](`lock:"key=product_id"`), 0, keyexpr.ByField},
		{check[func(request) error](`lock:"key=to"`, "to"), 0, keyexpr.ByField},
		{check[func(ctx, *request) error](`lock:"key=in.To,in.productID"`), 0, keyexpr.ByOnlyParam},
		{check[func(ctx, ...int) error](`lock:"key=#ids"`, "other"), 0, keyexpr.ByOnlyParam},
		{check[two](`lock:"key=qty"`, "id", "qty"), 1, keyexpr.ByRecorded},
	} {
		require.NoError(t, join(c.report.Problems), i)
		b := c.report.Funcs[0].Bindings[0]
		assert.Equal(t, []any{c.param, c.rule}, []any{b.Param, b.Rule}, i)
	}
}

func TestFieldMistakes(t *testing.T) {
	type one = func(ctx, int64) error
	for _, c := range []struct {
		report  Report
		message string
		fix     reflect.StructTag
	}{
		{check[func(ctx, int64, int) error](`lock:"key=productID"`), `taglock: service.inventory.Do: key uses "productID", but the function has 2 unnamed arguments (int64, int): add args=productID,<name> to the tag, or run taglock gen`, ""},
		{check[func(request) error](`lock:"key=prodctID"`), `did you mean "ProductId"`, ""},
		{check[func(fmt.Stringer) error](`lock:"key=id"`), "add args=id", ""},
		{check[func(ctx) error](`lock:"key=report"`), "name=report", ""},
		{check[one](`lock:"key=arg2"`), "arg1 to arg1", ""},
		{check[one](`lock:"key=sku;args=id"`), "names only id", ""},
		{check[one](`lock:"key=id;args=ctx,id"`), "leaving out the context", ""},
		{check[func(int, ctx) error](`lock:""`), "first parameter", ""},
		{check[func()](`lock:""`), "last result of type error", ""},
		{check[func()](`tx:""`), "last result of type error", ""},
		{check[func() (int, error)](`lock:"busy=skip"`), "invent results", ""},
		{check[one](`lock:"busy=Do"`), "without its lock", ""},
		{check[one](`lock:"mode=read"`), "exclude nothing", ""},
		{check[int](`lock:""`), "function field", ""},
		{check[Base[int]](``), "embed the struct", ""},
		{check[one](`a:"b" lock:"wait=2" c:"d"`), "no unit", `a:"b" lock:"wait=2s" c:"d"`},
		{check[one](`lock: "key=id"`), "malformed", `lock:"key=id"`},
		{check[one](`a:"b" lock="key=id"`), "malformed", `a:"b" lock:"key=id"`},
		{check[one](`lock:key=id`), "malformed", `lock:"key=id"`},
		{check[one](`lock:'key=id'`), "malformed", `lock:"key=id"`},
		{check[one](`lock:"key=id`), "malformed", `lock:"key=id"`},
		{check[one](`key=id`), "malformed", `lock:"key=id"`},
		{check[one](`lock:"key=id";wait=2s`), "malformed", ""},
		{check[one](`json:- lock:"key=id"`), "malformed", ""},
		{check[one](`json:"-",lock:"key=id"`), "did you mean", `json:"-" lock:"key=id"`},
		{check[one](`locks:"key=id"`), "did you mean", `lock:"key=id"`},
		{check[one](`Lock:""`), "did you mean", `lock:""`},
		{check[one](`lcok:""`), "did you mean", `lock:""`},
		{check[one](`taglock:"key=id"`), "did you mean", `lock:"key=id"`},
		{check[one](`txn:"serializable"`), "did you mean", `tx:"serializable"`},
		{check[one](`tx: "serializable"`), "malformed", `tx:"serializable"`},
		{check[one](`lock:"" lock:"key=id"`), "twice", ""},
		{check[one](`lock:"" key:"id"`), "inside the lock tag", ""},
	} {
		if assert.Len(t, c.report.Problems, 1, c.message) {
			assert.ErrorContains(t, c.report.Problems[0], c.message)
			assert.Equal(t, c.fix, c.report.Problems[0].Fix, c.message)
		}
	}
	assert.Empty(t, check[one](`mock:"yes" log:"debug" json:"lock" block:"1"`).Problems)
	type ring struct{ Next *struct{ Ring ring } }
	assert.NoError(t, problem[struct {
		Ring   ring
		Deduct func(ctx, int64) error
	}, *store]())
	assert.Empty(t, check[func()](`lock:"busy=skip"`).Problems)
	assert.Len(t, check[func(int, int)](`lock:"key=id;wiat=1s;lease=1"`).Problems, 4)
}

func TestStructAndImplementationMistakes(t *testing.T) {
	type (
		inner struct {
			Deduct func(ctx, int64) error `lock:"name=a"`
		}
		shadowed struct {
			inner
			Deduct func(ctx, int64) error
		}
		ambiguous struct {
			inner
			Base[int64]
		}
		sealed  struct{ *inner }
		several struct {
			Whole  func(ctx, int64) error
			Dedcut func(ctx, int64) error
			Named  func(ctx, int) error
			Report func(ctx, int64) error `lock:"busy=Later"`
			hidden func() error           `lock:""` //nolint:unused // it is the mistake
		}
		badImpl struct {
			*store
			A func() error `lock:"key=id"`
			B inventory    `lock:"self"`
			C *inventory   `locks:"self"`
			d *inventory   `lock:"self"` //nolint:unused // it is the mistake
		}
	)
	assert.ErrorContains(t, problem[shadowed, *store](), "not promoted")
	assert.ErrorContains(t, problem[ambiguous, *store](), "not promoted")
	assert.ErrorContains(t, problem[sealed, *store](), "unexported pointer")
	assert.ErrorContains(t, problem[*inventory, *store](), "struct type itself")
	assert.ErrorContains(t, problem[request, *store](), "no exported function")
	assert.ErrorContains(t, problem[struct{ Base[int64] }, *store](), "no type name")
	assert.ErrorContains(t, problem[derived, store](), "pointer receiver")
	assert.ErrorContains(t, problem[derived, store](), "in a copy")
	assert.NoError(t, problem[struct{ inner }, interface{ Deduct(ctx, int64) error }]())

	lines := func(err error, want ...string) {
		require.Error(t, err)
		got := strings.Split(err.Error(), "\n")
		require.Len(t, got, len(want))
		for i := range want {
			assert.Contains(t, got[i], want[i])
		}
	}
	s, err := inspect[several, *store]()
	lines(err, `did you mean "Deduct"`, "make them the same", "busy=Later", "unexported")
	assert.Len(t, s.Fields, 1)
	lines(problem[inventory, *badImpl](), "badImpl.A: only", "make it a *service.inventory", "did you mean", "export it")
}

func TestFamiliesMustAgree(t *testing.T) {
	guard := func(tag string) Use {
		f, err := InspectGuard(tag, Options{})
		require.NoError(t, err)
		return f.Use
	}
	var f Families
	require.NoError(t, f.Add(uses[inventory](t)...))
	require.NoError(t, f.Add(uses[inventory](t)...))
	assert.NoError(t, f.Add(guard("name=stock;mode=read")))
	assert.ErrorContains(t, f.Add(guard("name=stock;permits=2")), "permits=1 in service.inventory.Named")
	assert.ErrorContains(t, f.Add(guard("name=a;backend=pg")), "default backend in service.inventory.Mixed")
	assert.ErrorContains(t, f.Add(guard("name=new"), guard("name=report")), "without one")
	assert.NoError(t, f.Add(guard("name=new;permits=2")), "a refused Add records nothing")

	require.NoError(t, f.Add(uses[derived](t)...))
	assert.ErrorContains(t, f.Add(uses[Base[int64]](t)...), "both proxied itself and embedded")
}

func TestGuard(t *testing.T) {
	f, err := InspectGuard("name=stock;wait=2s", Options{Prefix: "lock:"})
	require.NoError(t, err)
	var b Buffer
	require.NoError(t, AppendValue(f.Key, &b, "a + 'b'"))
	assert.Equal(t, [][]byte{[]byte("lock:stock:a + 'b'")}, b.Keys())
	assert.ErrorIs(t, AppendValue[any](f.Key, &b, nil), ErrKey)

	_, _, problems := CheckGuard("key=id;scope=service;busy=Later")
	assert.Len(t, problems, 4)
}

func TestCheckFuncs(t *testing.T) {
	assert.NoError(t, CheckFuncs(map[string]any{"fields": strings.Fields, "id": func(request) (int, error) { return 0, nil }}))
	for name, fn := range map[string]any{
		"lower": strings.ToLower, "a b": strings.ToLower, "none": nil, "number": 1, "null": (func() int)(nil),
		"cut": strings.Cut, "whole": func() request { return request{} },
	} {
		assert.ErrorContains(t, CheckFuncs(map[string]any{name: fn}), name)
	}
}

func FuzzStructTag(f *testing.F) {
	for _, seed := range []string{`lock:"key=id"`, `a:"b" lock: "wait=2"`, `txn:'x'`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, tag string) {
		report := check[func(ctx, int64) error](reflect.StructTag(tag))
		if strings.HasPrefix(tag, "lock:") {
			require.True(t, report.Funcs[0].Locked || report.Funcs[0].Broken, "ignored in silence")
		}
	})
}

func BenchmarkInspect(b *testing.B) {
	for b.Loop() {
		_, _ = inspect[inventory, *store]()
	}
}
