package keyexpr

import (
	"cmp"
	"math"
	"math/big"
	"math/bits"
	"strconv"
)

type kind uint8

const (
	kindText kind = iota // its bytes are at the end of the Buffer's data
	kindInt
	kindFloat // never one that an integer could hold
	kindBool

	// The kinds from here on are no value, and pass through operators.
	kindNil    // a nil or a missing entry, which ?? replaces
	kindEmpty  // an empty list: this expression gives no key
	kindFailed // the Buffer has the error
)

// A scalar is the result of an expression. An integer is a sign and a magnitude,
// so that every int64 and every uint64 has exactly one form.
type scalar struct {
	kind     kind
	negative bool
	bits     uint64
}

func (s scalar) absent() bool   { return s.kind >= kindNil }
func (s scalar) isNumber() bool { return s.kind == kindInt || s.kind == kindFloat }
func (s scalar) isCount() bool  { return s.kind == kindInt && !s.negative && s.bits > 0 }

func (s scalar) class() class {
	switch s.kind {
	case kindText:
		return classText
	case kindBool:
		return classBool
	}
	return classNumber
}

func integer(negative bool, magnitude uint64) scalar {
	return scalar{kind: kindInt, negative: negative && magnitude != 0, bits: magnitude}
}

func unsigned(u uint64) scalar { return scalar{kind: kindInt, bits: u} }

func signed(i int64) scalar {
	if i < 0 {
		return scalar{kind: kindInt, negative: true, bits: -uint64(i)}
	}
	return unsigned(uint64(i))
}

// float takes a finite number.
func float(f float64) scalar {
	if abs := math.Abs(f); abs < 1<<64 && abs == math.Trunc(abs) {
		return integer(f < 0, uint64(abs))
	}
	return scalar{kind: kindFloat, bits: math.Float64bits(f)}
}

func boolean(b bool) scalar {
	if b {
		return scalar{kind: kindBool, bits: 1}
	}
	return scalar{kind: kindBool}
}

// appendTo spells s, unless it is text, which is there already.
func (s scalar) appendTo(data []byte) []byte {
	switch s.kind {
	case kindInt:
		if s.negative {
			data = append(data, '-')
		}
		return strconv.AppendUint(data, s.bits, 10)
	case kindFloat:
		f, digits := math.Float64frombits(s.bits), -1
		if f == math.Trunc(f) {
			digits = 0 // every digit, as for an integer
		}
		return strconv.AppendFloat(data, f, 'f', digits, 64)
	case kindBool:
		return strconv.AppendBool(data, s.bits != 0)
	}
	return data
}

func (s scalar) rat() *big.Rat {
	if s.kind == kindFloat {
		return new(big.Rat).SetFloat64(math.Float64frombits(s.bits))
	}
	r := new(big.Rat).SetUint64(s.bits)
	if s.negative {
		r.Neg(r)
	}
	return r
}

func compareNumbers(x, y scalar) int {
	if x.kind == kindInt && y.kind == kindInt && !x.negative && !y.negative {
		return cmp.Compare(x.bits, y.bits)
	}
	return x.rat().Cmp(y.rat())
}

// An operator is exact arithmetic on two numbers.
type operator struct {
	// quick handles the usual integers without allocating, or returns false.
	quick func(x, y scalar) (scalar, bool)
	// exact handles all numbers. It may change them, and returns nil if there is no result.
	exact func(x, y *big.Rat) *big.Rat
}

func (o operator) apply(x, y scalar) (scalar, bool) {
	if x.kind == kindInt && y.kind == kindInt && o.quick != nil {
		if s, ok := o.quick(x, y); ok {
			return s, true
		}
	}
	r := o.exact(x.rat(), y.rat())
	if r == nil {
		return scalar{}, false
	}
	if r.IsInt() && r.Num().BitLen() <= 64 {
		return integer(r.Sign() < 0, new(big.Int).Abs(r.Num()).Uint64()), true
	}
	f, exact := r.Float64()
	return float(f), exact
}

func add(x, y scalar) (scalar, bool) {
	switch {
	case x.negative == y.negative:
		sum, carry := bits.Add64(x.bits, y.bits, 0)
		return integer(x.negative, sum), carry == 0
	case x.bits >= y.bits:
		return integer(x.negative, x.bits-y.bits), true
	}
	return integer(y.negative, y.bits-x.bits), true
}

var operators = map[string]operator{
	"+": {add, func(x, y *big.Rat) *big.Rat { return x.Add(x, y) }},
	"-": {
		func(x, y scalar) (scalar, bool) { return add(x, integer(!y.negative, y.bits)) },
		func(x, y *big.Rat) *big.Rat { return x.Sub(x, y) },
	},
	"*": {
		func(x, y scalar) (scalar, bool) {
			high, low := bits.Mul64(x.bits, y.bits)
			return integer(x.negative != y.negative, low), high == 0
		},
		func(x, y *big.Rat) *big.Rat { return x.Mul(x, y) },
	},
	"/": {
		func(x, y scalar) (scalar, bool) {
			if y.bits == 0 {
				return scalar{}, false
			}
			return integer(x.negative != y.negative, x.bits/y.bits), x.bits%y.bits == 0
		},
		quotient,
	},
	"%": {
		func(x, y scalar) (scalar, bool) {
			if y.bits == 0 {
				return scalar{}, false
			}
			return integer(x.negative, x.bits%y.bits), true
		},
		remainder,
	},
	"**": {nil, power},
	"&":  bitwise(func(x, y uint64) (uint64, bool) { return x & y, true }, (*big.Int).And),
	"|":  bitwise(func(x, y uint64) (uint64, bool) { return x | y, true }, (*big.Int).Or),
	"^":  bitwise(func(x, y uint64) (uint64, bool) { return x ^ y, true }, (*big.Int).Xor),
	"<<": bitwise(func(x, y uint64) (uint64, bool) { return x << y, x<<y>>y == x }, shift((*big.Int).Lsh)),
	">>": bitwise(func(x, y uint64) (uint64, bool) { return x >> y, true }, shift((*big.Int).Rsh)),
}

func quotient(x, y *big.Rat) *big.Rat {
	if y.Sign() == 0 {
		return nil
	}
	return new(big.Rat).Quo(x, y)
}

func remainder(x, y *big.Rat) *big.Rat {
	q := quotient(x, y)
	if q == nil {
		return nil
	}
	q.SetInt(new(big.Int).Quo(q.Num(), q.Denom()))
	return x.Sub(x, q.Mul(q, y))
}

// maxExponentBits keeps a caller's argument from costing unbounded time.
const maxExponentBits = 7

func power(x, y *big.Rat) *big.Rat {
	if !y.IsInt() || y.Num().BitLen() > maxExponentBits {
		return nil
	}
	e := new(big.Int).Abs(y.Num())
	r := new(big.Rat).SetFrac(new(big.Int).Exp(x.Num(), e, nil), new(big.Int).Exp(x.Denom(), e, nil))
	if y.Sign() < 0 {
		return quotient(big.NewRat(1, 1), r)
	}
	return r
}

func shift(by func(z, x *big.Int, n uint) *big.Int) func(z, x, y *big.Int) *big.Int {
	return func(z, x, y *big.Int) *big.Int {
		if y.Sign() < 0 || y.BitLen() > maxExponentBits {
			return nil
		}
		return by(z, x, uint(y.Uint64()))
	}
}

func bitwise(quick func(x, y uint64) (uint64, bool), exact func(z, x, y *big.Int) *big.Int) operator {
	return operator{
		func(x, y scalar) (scalar, bool) {
			u, ok := quick(x.bits, y.bits)
			return unsigned(u), ok && !x.negative && !y.negative
		},
		func(x, y *big.Rat) *big.Rat {
			if !x.IsInt() || !y.IsInt() {
				return nil
			}
			if z := exact(new(big.Int), x.Num(), y.Num()); z != nil {
				return x.SetInt(z)
			}
			return nil
		},
	}
}
