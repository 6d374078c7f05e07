package keyexpr

import (
	"fmt"
	"math/big"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/Knetic/govaluate"
	"github.com/stretchr/testify/require"
)

func TestEqualValuesGiveEqualKeys(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		n := int64(r.Uint64()) >> r.IntN(64)
		text := strconv.FormatInt(n, 10)
		values := of(productID(n), &n, boxed{n}, []int64{n, n}, text, label(text), []byte(text), big.NewInt(n))
		if n >= 0 {
			values = append(values, uint64(n))
		}
		if n == int64(int16(n)) {
			values = append(values, int16(n), float32(n))
		}
		if -1<<53 <= n && n <= 1<<53 {
			values = append(values, float64(n))
		}
		for _, source := range []string{"a", "'p:' + a + ':'", "shard(a, 1000)"} {
			want, err := keysOf(t, source, n)
			require.NoError(t, err)
			for _, value := range values {
				got, err := keysOf(t, source, value)
				require.NoError(t, err)
				require.Equal(t, want, got, "%s of %T", source, value)
			}
		}
	}
}

// The operands are small, so that govaluate's float64 is exact.
func TestKeysAgreeWithGovaluate(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 4))
	pick := func(options ...string) string { return options[r.IntN(len(options))] }
	var number func(depth int) string
	number = func(depth int) string {
		if depth == 0 {
			return pick("a", "b", "-a", "~b", "3", "10")
		}
		x, y := number(depth-1), number(r.IntN(depth))
		return pick(
			x+pick(" + ", " - ", " * ", " & ", " | ", " ^ ")+y,
			"("+x+pick(" + ", " - ", " * ")+y+")",
			x+" % 7",
			"("+x+pick(" < ", " >= ", " == ", " != ")+y+pick("", " && a > b", " || !(a > 0)")+" ? a : "+y+")",
		)
	}
	for range 2000 {
		source := fmt.Sprintf(pick("%s", "(%s) / 4", "(%s) * 0.5"), number(3))
		a, b := r.IntN(41)-20, r.IntN(41)-20
		reference, err := govaluate.NewEvaluableExpression(source)
		require.NoError(t, err, source)
		want, err := reference.Evaluate(map[string]any{"a": a, "b": b})
		require.NoError(t, err, source)
		got, err := keysOf(t, source, a, b)
		require.NoError(t, err, source)
		require.Equal(t, strconv.FormatFloat(want.(float64)+0, 'f', -1, 64), got, "%s with %d, %d", source, a, b)
	}
}

func TestQuickArithmeticIsExact(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 6))
	for symbol, op := range operators {
		for range 2000 {
			x, y := integer(r.IntN(2) == 0, r.Uint64()>>r.IntN(65)), integer(r.IntN(2) == 0, r.Uint64()>>r.IntN(65))
			got, ok := op.apply(x, y)
			if want := op.exact(x.rat(), y.rat()); ok && want != nil {
				require.Zero(t, want.Cmp(got.rat()), "%v %s %v", x, symbol, y)
			}
		}
	}
}

func FuzzExpression(f *testing.F) {
	for _, seed := range []string{"a + 1", "'x' + c.Items.SKU + b", "a in (1,2) ? hash(b) : -a ** 2", "c.Meta.user['ids'] ?? small(a)", "b =~ 'x';split(b)"} {
		f.Add(seed, int64(3), "x y")
	}
	f.Fuzz(func(t *testing.T, source string, a int64, b string) {
		key, args, err := build(source, a, b, sample())
		if err != nil {
			return
		}
		var buf Buffer
		if err := key.Append(&buf, args); err != nil {
			require.ErrorIs(t, err, ErrKey)
			require.NotContains(t, err.Error(), "panicked")
			return
		}
		first := joined(&buf)
		require.NotEmpty(t, buf.Keys())
		require.NoError(t, key.Append(&buf, args))
		require.Equal(t, first, joined(&buf))
	})
}
