package keyexpr

import (
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"math/big"
	"net"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/shape"
)

type (
	productID int64
	label     string
	uuid      [4]byte
	stringer  struct{ s string }
	stamp     struct{ time.Time }
	message   struct{ id int64 }
	item      struct {
		SKU  string
		Bin  int
		Tags []string
	}
	base  struct{ Tenant string }
	order struct {
		*base
		OrderId int64
		Items   []*item
		Meta    map[string]any
		ByBin   map[int8]string
		Next    *order
	}
)

func (productID) String() string            { return "not the key" }
func (u uuid) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, u[:]), nil }
func (s *stringer) String() string          { return s.s[:1] }
func (*message) ProtoReflect()              {}
func (*message) String() string             { return "unstable" }
func (m *message) GetUserId() int64         { return m.id }
func (order) GetOrderId() int64             { return -1 }
func (order) Fails() (int, error)           { return 0, errors.New("no luck") }

var testFuncs = map[string]any{
	"first": func(o *order) string { return o.Items[0].SKU },
	"small": func(n int8) int8 { return n },
	"split": strings.Fields,
	"join":  func(parts ...string) string { return strings.Join(parts, "/") },
	"size":  func(ids []int) int { return len(ids) },
	"show":  func(v any) string { return fmt.Sprintf("%T", v) },
}

// boxed passes a value as a parameter of type any.
type boxed struct{ value any }

// build compiles expressions, separated by ";", over arguments named a, b and c.
func build(source string, values ...any) (*Key, []reflect.Value, error) {
	env := Env{Args: []string{"a", "b", "c"}[:len(values)], Funcs: map[string]shape.Signature{}}
	for name, fn := range testFuncs {
		env.Funcs[name] = shape.Of(reflect.TypeOf(fn)).Signature()
	}
	var args []reflect.Value
	for _, value := range values {
		v := reflect.ValueOf(value)
		if b, ok := value.(boxed); ok {
			v = reflect.ValueOf(&b.value).Elem()
		}
		args, env.Params = append(args, v), append(env.Params, shape.Of(v.Type()))
	}
	var exprs []*Expr
	for part := range strings.SplitSeq(source, ";") {
		e, err := Parse(part)
		if err != nil {
			return nil, nil, err
		}
		exprs = append(exprs, e)
	}
	if _, errs := Check(exprs, env); errs != nil {
		return nil, nil, errors.Join(errs...)
	}
	key, err := Compile(exprs, "", "", testFuncs)
	return key, args, err
}

func joined(b *Buffer) string {
	var keys []string
	for _, k := range b.Keys() {
		keys = append(keys, string(k))
	}
	return strings.Join(keys, " ")
}

func keysOf(t *testing.T, source string, values ...any) (string, error) {
	t.Helper()
	key, args, err := build(source, values...)
	require.NoError(t, err, source)
	var b Buffer
	err = key.Append(&b, args)
	require.Nil(t, b.args)
	require.Empty(t, b.loops)
	return joined(&b), err
}

type row struct {
	source, want string
	args         []any
}

func of(args ...any) []any { return args }

func sample() *order {
	return &order{
		base: &base{"acme"}, OrderId: 7, ByBin: map[int8]string{-1: "x"},
		Items: []*item{{"b", 2, []string{"x", "y"}}, {"a", 1, nil}, {"b", 2, []string{"z"}}},
		Meta:  map[string]any{"region": "eu", "user": map[string]any{"ids": []any{1, "2", []int{3}}}},
	}
}

func count(n int) []int {
	ids := make([]int, n)
	for i := range ids {
		ids[i] = i
	}
	return ids
}

// The spellings are a stored format: a change here splits locks in a rolling deploy.
func TestSpellingsAreFixed(t *testing.T) {
	noon := time.Date(2024, 1, 2, 13, 0, 0, 500e6, time.FixedZone("", 3600))
	for _, c := range []struct {
		value any
		want  string
	}{
		{int64(9007199254740992), "9007199254740992"}, {int64(9007199254740993), "9007199254740993"},
		{int64(math.MinInt64), "-9223372036854775808"}, {uint64(math.MaxUint64), "18446744073709551615"},
		{productID(42), "42"}, {new(new(42)), "42"}, {label("x y"), "x y"}, {"", ""}, {true, "true"},
		{1e6, "1000000"}, {math.Copysign(0, -1), "0"}, {0.1, "0.1"}, {float32(1.5), "1.5"},
		{float64(1 << 70), "1180591620717411303424"}, {time.Second, "1000000000"},
		{[]byte("ab"), "ab"}, {[2]byte{'a', 'b'}, "ab"}, {uuid{1, 2, 3, 255}, "010203ff"},
		{net.IPv4(10, 0, 0, 1), "10.0.0.1"}, {big.NewInt(42), "42"}, {stringer{"st"}, "s"},
		{noon, "2024-01-02T12:00:00.5Z"}, {&noon, "2024-01-02T12:00:00.5Z"}, {stamp{noon}, "2024-01-02T12:00:00.5Z"},
		{[]int{9, 10, 9}, "10 9"}, {[][]string{{"b"}, nil, {"a"}}, "a b"}, {[]any{1, "1", uint8(1), 1.0}, "1"},
	} {
		for _, value := range of(c.value, boxed{c.value}) {
			got, err := keysOf(t, "a", value)
			require.NoError(t, err)
			assert.Equal(t, c.want, got, "%T", c.value)
		}
		var b Buffer
		guard, _ := ForValue("")
		require.NoError(t, AppendValue(guard, &b, c.value))
		assert.Equal(t, c.want, joined(&b), "%T", c.value)
	}
}

func TestExpressions(t *testing.T) {
	o := sample()
	for _, c := range []row{
		{"'p:' + a", "p:102900008", of(102900008)},
		{"'p:' + a", "p:102900008", of(productID(102900008))},
		{"'p:' + #a", "p:102900008", of("102900008")},
		{"'2024-01-02' + a", "2024-01-027", of(7)},
		{"'p:' + a + b", "p:12", of(1, 2)},
		{"'p:' + (a + b)", "p:3", of(1, 2)},
		{"a + b + ':' + a", "3:1", of(1, 2)},
		{`a + "'\""`, `1'"`, of(1)},
		{"a + 1", "9007199254740994", of(int64(9007199254740993))},
		{"a - 9007199254740993", "-9007199254740992", of(1)},
		{"a % 16; a*-1; a / 2", "-1 -8.5 17", of(-17)},
		{"2 ** a; 1 << a; ~a; a & 6 | 1", "-11 1024 3", of(10)},
		{"hash(a)", "17241709254077376921", of("")},   // XXH64's published vectors
		{"hash(a)", "4952883123889572249", of("abc")}, // 0x44bc2cf5ad770999
		{"shard(a, 16)", "9", of([]byte("abc"))},
		{"lower(TRIM(a)); upper(b)", "ab@z ÉA", of(" Ab@Z\n", "éa")},
		{"a > b ? a : b", "9007199254740993", of(int64(9007199254740993), float64(9007199254740992))},
		{"a in (1, '2') && b =~ '^x' ? 'y' : 'n'", "y", of(2, "xy")},
		{"a.order_id; a.tenant", "7 acme", of(o)},
		{"a.GetOrderId()", "-1", of(*o)},
		{"a.userID", "5", of(&message{5})},
		{"a.Items.SKU", "a b", of(o)},
		{"a.Items.SKU + ':' + a.Items.Bin", "a:1 b:2", of(o)},
		{"a.Items.SKU + a.Items.Tags", "bx by bz", of(o)},
		{"a + b", "ax ay bx by", of([]string{"a", "b"}, []string{"x", "y"})},
		{"a.Items[1].SKU; a.Meta['region']; a.ByBin[-1]", "a eu x", of(o)},
		{"a.Meta.user.ids", "1 2 3", of(o)},
		{"a.OrderId", "7", of(boxed{o})},
		{"'n:' + (lower(a.Next.Tenant) ?? a.Meta.gone ?? 'none')", "n:none", of(o)},
		{"a; b", "1", of(1, []int{})},
		{"a ? b : c", "3", of(false, []int{}, 3)},
		{"a % 2", "0 1", of(count(50_000))},
		{"first(a); small(b + 1); join(b, 'x')", "1/x 2 b", of(o, 1)},
		{"split(a)", "w x y", of([]string{"x y", "w"})},
		{"size(a); show(a); show(1 + 1)", "2 int int64", of([]int{7, 8})},
	} {
		got, err := keysOf(t, c.source, c.args...)
		if assert.NoError(t, err, c.source) {
			assert.Equal(t, c.want, got, c.source)
		}
	}
}

func TestBadValuesAreErrKey(t *testing.T) {
	cycle := []any{nil}
	cycle[0] = cycle
	for _, c := range []row{
		{"a", "nil", of((*int)(nil))},
		{"a", "nil", of(boxed{})},
		{"a", "nil", of(boxed{(*stringer)(nil)})},
		{"a", "nil", of(net.IP(nil))},
		{"a", "nil", of([]*int{new(1), nil})},
		{"a.userID", "nil", of((*message)(nil))},
		{"a.Tenant", "a.Tenant is nil", of(order{})},
		{"a.Meta.gone", "missing", of(sample())},
		{"a.Items[3].SKU", "missing", of(sample())},
		{"first(a)", "nil", of((*order)(nil))},
		{"a", "empty", of([]int{})},
		{"a", "NaN", of(math.NaN())},
		{"a", "panicked", of(stringer{})},
		{"a.Fails", "no luck", of(order{})},
		{"a", "protobuf", of(boxed{&message{}})},
		{"a", "cannot be a key", of(boxed{order{}})},
		{"a", "nested", of(cycle)},
		{"a + 2", "exact", of(uint64(math.MaxUint64))},
		{"a / 3", "exact", of(1)},
		{"1 % a", "exact", of(0)},
		{"a + 0.2", "exact", of(0.1)},
		{"2 ** a", "exact", of(1 << 30)},
		{"a % 2", "needs numbers", of(boxed{"x"})},
		{"shard(1, a)", "at least 1", of(0)},
		{"small(a)", "does not fit", of(200)},
		{"a", "limit of 4096", of(strings.Repeat("x", MaxKeySize+1))},
		{"a + a", "limit of 4096", of(strings.Repeat("x", MaxKeySize))},
		{"a", "more than 10000 keys", of(count(MaxKeys + 1))},
		{"a * 0 + b * 0", "elements", of(count(5000), count(5000))},
	} {
		got, err := keysOf(t, c.source, c.args...)
		assert.ErrorIs(t, err, ErrKey, c.source)
		assert.ErrorContains(t, err, c.want, c.source)
		assert.Empty(t, got, c.source)
	}
	for _, atLimit := range of(count(MaxKeys), strings.Repeat("x", MaxKeySize)) {
		_, err := keysOf(t, "a", atLimit)
		assert.NoError(t, err)
	}
}

func TestMistakesAreFoundBeforeAnyCall(t *testing.T) {
	type endless []endless
	for _, c := range []row{
		{"a.Itmes.SKU", `did you mean "Items"`, of(order{})},
		{"a.Items", "cannot be a key", of(order{})},
		{"a.ByBin[300]", "cannot be a key of", of(order{})},
		{"a", "protobuf", of(&message{})},
		{"a", "cannot be a key", of(map[string]int{})},
		{"a", "cannot be a key", of(endless{})},
		{"a.id", "could be field", of(struct{ ID, I_D int }{})},
		{"a % 2", "needs a number", of("x")},
		{"a % 0", "zero", of(1)},
		{"a ? 1 : 2", "true or false", of(1)},
		{"shard(a)", "shard(value, n)", of(1)},
		{"shard(a, 0)", "at least 1", of(1)},
		{"lowre(a)", `did you mean "lower"`, of("x")},
		{"first(a)", "needs a *keyexpr.order", of(1)},
		{"small(a, a)", "2 arguments", of(1)},
		{"a =~ '('", "regexp", of("x")},
	} {
		_, _, err := build(c.source, c.args...)
		assert.ErrorContains(t, err, c.want, c.source)
	}
}

var usualKeys = []row{
	{"a", "int", of(102900008)},
	{"a", "string", of("sku-102900008")},
	{"a.OrderId", "path", of(sample())},
	{"'p:' + a + ':' + b", "concatenation", of(42, "eu")},
	{"shard(a, 16)", "shard", of(102900008)},
	{"a % 16", "remainder", of(102900008)},
	{"lower(trim(a))", "functions", of(" Ann@Example.com ")},
	{"a", "time", of(time.Unix(1e9, 0))},
	{"a", "100", of(count(100))},
}

func TestWarmKeysAllocateNothing(t *testing.T) {
	var b Buffer
	check := func(name string, call func() error) {
		require.NoError(t, call())
		assert.Zero(t, testing.AllocsPerRun(20, func() { _ = call() }), name)
	}
	for _, c := range usualKeys {
		key, args, err := build(c.source, c.args...)
		require.NoError(t, err)
		check(c.want, func() error { return key.Append(&b, args) })
	}
	guard, _ := ForValue("lock:stock:")
	id, text := productID(time.Now().Unix()), time.Now().String()
	check("named value", func() error { return AppendValue(guard, &b, id) })
	check("uint64 value", func() error { return AppendValue(guard, &b, uint64(id)) })
	check("string value", func() error { return AppendValue(guard, &b, text) })
}

func TestTrimDropsOnlyHugeStorage(t *testing.T) {
	var b Buffer
	guard, _ := ForValue("")
	for n, kept := range map[int]bool{100: true, MaxKeys: false} {
		require.NoError(t, AppendValue(guard, &b, count(n)))
		b.Trim()
		assert.Equal(t, kept, b.keys != nil)
	}
}

func BenchmarkAppend(b *testing.B) {
	var buf Buffer
	for _, c := range usualKeys {
		key, args, err := build(c.source, c.args...)
		require.NoError(b, err)
		b.Run(c.want, func(b *testing.B) {
			for b.Loop() {
				_ = key.Append(&buf, args)
			}
		})
	}
	guard, _ := ForValue("lock:stock:")
	b.Run("value", func(b *testing.B) {
		for b.Loop() {
			_ = AppendValue(guard, &buf, int64(102900008))
		}
	})
}
