package keyexpr

import (
	"bytes"
	"slices"
	"strings"
)

// A compiler turns checked nodes into closures. It has the user's functions.
type compiler struct{ funcs map[string]any }

func (c compiler) compile(n *node) evaluator {
	switch n.op {
	case opLiteral:
		return literal(n.value, n.text)
	case opPath:
		return n.route.evaluator(parameter(n.param), n.source)
	case opCall:
		if fn, ok := c.funcs[n.text]; ok {
			return n.route.evaluator(c.call(fn, n.operands), n.String())
		}
	}
	args := make([]evaluator, len(n.operands))
	for i, o := range n.operands {
		args[i] = c.compile(o)
	}
	yes, no := literal(boolean(true), ""), literal(boolean(false), "")
	switch n.op {
	case opCall:
		return builtins[strings.ToLower(n.text)].compile(args)
	case "+":
		return plus(args[0], args[1])
	case opChoice:
		return choose(args[0], args[1], args[2])
	case "&&":
		return choose(args[0], choose(args[1], yes, no), no)
	case "||":
		return choose(args[0], yes, choose(args[1], yes, no))
	case "!":
		return choose(args[0], no, yes)
	case "??":
		return coalesce(args[0], args[1])
	case "==", opIn:
		return among(args[0], args[1:])
	case "!=":
		return choose(among(args[0], args[1:]), no, yes)
	case "<", "<=", ">", ">=":
		return compare(n.op, args[0], args[1])
	case "=~", "!~":
		return digest(args[0], func(text []byte) scalar { return boolean(n.pattern.Match(text) == (n.op == "=~")) })
	case "~":
		return arithmetic("^", args[0], literal(signed(-1), ""))
	}
	if len(args) == 1 {
		return arithmetic("-", literal(signed(0), ""), args[0])
	}
	return arithmetic(n.op, args[0], args[1])
}

func literal(value scalar, text string) evaluator {
	return func(b *Buffer) scalar {
		b.data = append(b.data, text...)
		return value
	}
}

// plus joins its operands if either is text, and otherwise adds them.
func plus(left, right evaluator) evaluator {
	sum := operators["+"]
	return func(b *Buffer) scalar {
		start := len(b.data)
		x := left(b)
		if x.absent() {
			return x
		}
		// Until right is known, x may be the start of a text.
		b.data = x.appendTo(b.data)
		y := right(b)
		switch {
		case y.absent() || y.kind == kindText:
			return y
		case x.kind == kindText:
			b.data = y.appendTo(b.data)
			return x
		}
		b.data = b.data[:start]
		return b.calculate("+", sum, x, y)
	}
}

func arithmetic(symbol string, left, right evaluator) evaluator {
	op := operators[symbol]
	return func(b *Buffer) scalar {
		x := left(b)
		if x.absent() {
			return x
		}
		y := right(b)
		if y.absent() {
			return y
		}
		return b.calculate(symbol, op, x, y)
	}
}

func (b *Buffer) calculate(symbol string, op operator, x, y scalar) scalar {
	if !x.isNumber() || !y.isNumber() {
		return b.failf("%q needs numbers, but is given %s and %s", symbol, x.class(), y.class())
	}
	s, ok := op.apply(x, y)
	if !ok {
		return b.failf("%s %s %s has no exact result in 64 bits", x.appendTo(nil), symbol, y.appendTo(nil))
	}
	return s
}

func choose(condition, yes, no evaluator) evaluator {
	return func(b *Buffer) scalar {
		switch s := condition(b); {
		case s.absent():
			return s
		case s.kind != kindBool:
			return b.failf("a condition needs %s, but is given %s", classBool, s.class())
		case s.bits != 0:
			return yes(b)
		}
		return no(b)
	}
}

func coalesce(first, second evaluator) evaluator {
	return func(b *Buffer) scalar {
		start := len(b.data)
		if s := first(b); s.kind != kindNil {
			return s
		}
		b.data = b.data[:start]
		return second(b)
	}
}

// among compares spellings, so values are equal exactly when their keys are.
func among(value evaluator, options []evaluator) evaluator {
	return func(b *Buffer) scalar {
		start := len(b.data)
		if s := b.spell(value); s.absent() {
			return s
		}
		end, found := len(b.data), false
		for i := 0; i < len(options) && !found; i++ {
			s := b.spell(options[i])
			if s.absent() && s.kind != kindEmpty {
				return s
			}
			found = !s.absent() && bytes.Equal(b.data[start:end], b.data[end:])
			b.data = b.data[:end]
		}
		b.data = b.data[:start]
		return boolean(found)
	}
}

var orders = map[string][]int{"<": {-1}, "<=": {-1, 0}, ">": {1}, ">=": {0, 1}}

func compare(symbol string, left, right evaluator) evaluator {
	accepted := orders[symbol]
	return func(b *Buffer) scalar {
		start := len(b.data)
		x := left(b)
		if x.absent() {
			return x
		}
		end := len(b.data)
		y := right(b)
		var order int
		switch {
		case y.absent():
			return y
		case x.class() != y.class():
			return b.failf("%q cannot compare %s with %s", symbol, x.class(), y.class())
		case x.kind == kindText:
			order = bytes.Compare(b.data[start:end], b.data[end:])
		default:
			order = compareNumbers(x, y)
		}
		b.data = b.data[:start]
		return boolean(slices.Contains(accepted, order))
	}
}
