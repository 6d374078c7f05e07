package keyexpr

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"slices"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"

	"github.com/taglock/taglock/internal/shape"
)

type builtin struct {
	usage   string
	params  []class
	result  class
	compile func(args []evaluator) evaluator
}

// The results of hash and shard are a stored format: XXH64, with seed 0, of the
// value's spelling.
var builtins = map[string]builtin{
	"lower": {"lower(value)", []class{classAny}, classText, rewrite(changeCase('A', bytes.ToLower))},
	"upper": {"upper(value)", []class{classAny}, classText, rewrite(changeCase('a', bytes.ToUpper))},
	"trim":  {"trim(value)", []class{classAny}, classText, rewrite(bytes.TrimSpace)},
	"hash":  {"hash(value)", []class{classAny}, classNumber, hash},
	"shard": {"shard(value, n)", []class{classAny, classNumber}, classNumber, shard},
}

var errShards = errors.New("shard(value, n) needs a whole number n of at least 1")

// rewrite replaces a value's spelling. change may work in place.
func rewrite(change func([]byte) []byte) func([]evaluator) evaluator {
	return func(args []evaluator) evaluator {
		return func(b *Buffer) scalar {
			start := len(b.data)
			s := b.spell(args[0])
			if !s.absent() {
				b.data = append(b.data[:start], change(b.data[start:])...)
			}
			return s
		}
	}
}

// changeCase flips the 26 ASCII letters from first on in place, and leaves other
// text to general, which allocates.
func changeCase(first byte, general func([]byte) []byte) func([]byte) []byte {
	return func(text []byte) []byte {
		for i, c := range text {
			if c >= utf8.RuneSelf {
				return general(text)
			}
			if c-first < 26 {
				text[i] = c ^ ('a' - 'A')
			}
		}
		return text
	}
}

// digest reduces a value's spelling to a scalar that is not text.
func digest(value evaluator, reduce func([]byte) scalar) evaluator {
	return func(b *Buffer) scalar {
		start := len(b.data)
		if s := b.spell(value); s.absent() {
			return s
		}
		text := b.data[start:]
		b.data = b.data[:start]
		return reduce(text)
	}
}

func hash(args []evaluator) evaluator {
	return digest(args[0], func(text []byte) scalar { return unsigned(xxhash.Sum64(text)) })
}

func shard(args []evaluator) evaluator {
	sum, count := hash(args), args[1]
	return func(b *Buffer) scalar {
		s := sum(b)
		if s.absent() {
			return s
		}
		switch n := count(b); {
		case n.absent():
			return n
		case n.isCount():
			return unsigned(s.bits % n.bits)
		}
		return b.failf("%w", errShards)
	}
}

// call fetches the result of a user's function.
func (c compiler) call(function any, operands []*node) access {
	fn := reflect.ValueOf(function)
	sig := shape.Of(fn.Type()).Signature()
	args := make([]access, len(operands))
	for i, n := range operands {
		if n.whole {
			args[i] = then(walk(parameter(n.param), n.route.steps, n.source), func(b *Buffer, v reflect.Value) reflect.Value {
				if isNil(v) {
					return b.foundNil(n.source)
				}
				return v
			})
		} else {
			args[i] = convert(c.compile(n), shape.Reflect(paramType(sig, i)))
		}
	}
	return func(b *Buffer) reflect.Value {
		in := make([]reflect.Value, 0, 4)
		for _, arg := range args {
			v := arg(b)
			if !v.IsValid() {
				return v
			}
			in = append(in, v)
		}
		return b.result(fn.Call(in))
	}
}

// convert makes a value of type t that is exactly the result of value.
func convert(value evaluator, t reflect.Type) access {
	target := formOf(shape.Of(t))
	return func(b *Buffer) reflect.Value {
		start := len(b.data)
		s := value(b)
		if s.absent() {
			b.stop = s.kind
			return reflect.Value{}
		}
		text := s.appendTo(b.data)[start:]
		b.data = b.data[:start]
		switch target {
		case formString:
			return reflect.ValueOf(string(text)).Convert(t)
		case formBytes:
			return reflect.ValueOf(slices.Clone(text)).Convert(t)
		}
		v := reflect.ValueOf(s.native(text))
		if target == formDynamic {
			return v
		}
		if s.class() == target.class() {
			v = v.Convert(t)
			back := s
			if target == formInt {
				back = signed(v.Int())
			} else if target != formBool {
				back = b.read(target, v, "")
			}
			if back == s {
				return v
			}
		}
		b.failf("%q does not fit a function's %s parameter", text, t)
		return reflect.Value{}
	}
}

// native returns s as a string, bool, int64, uint64 or float64.
func (s scalar) native(text []byte) any {
	switch {
	case s.kind == kindText:
		return string(text)
	case s.kind == kindBool:
		return s.bits != 0
	case s.kind == kindFloat:
		return math.Float64frombits(s.bits)
	case s.negative && s.bits > 1<<63:
		return -float64(s.bits)
	case s.negative:
		return -int64(s.bits)
	case s.bits > math.MaxInt64:
		return s.bits
	}
	return int64(s.bits)
}
