package keyexpr

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/taglock/taglock/internal/shape"
	"github.com/taglock/taglock/internal/suggest"
)

// An Env is what the expressions of one function can refer to.
type Env struct {
	// Params are the parameters after the context.
	Params []shape.Type
	// Args are the names from args=: none, or one for each parameter.
	Args []string
	// Recorded are the names declared in the source, if they are known.
	Recorded []string
	// Funcs are the user's functions, each of which has passed [CheckFunc].
	Funcs map[string]shape.Signature
	// OpenFuncs accepts calls of functions that are not in Funcs, for a caller
	// that cannot see what the program registers.
	OpenFuncs bool
}

// A class is what is known of a value before the call.
type class string

const (
	classAny    class = "a value of any type"
	classText   class = "text"
	classNumber class = "a number"
	classBool   class = "true or false"
)

func (f form) class() class {
	switch f {
	case formInt, formUint, formFloat:
		return classNumber
	case formBool:
		return classBool
	case formNone, formDynamic:
		return classAny
	}
	return classText
}

// CheckFunc reports why a user's function cannot be called from a key, if so.
func CheckFunc(name string, sig shape.Signature) error {
	lower := strings.ToLower(name)
	switch {
	case !IsName(name) || lower == "true" || lower == "false":
		return errors.New("that is not a name: use letters, digits and underscores")
	case builtins[lower].params != nil:
		return errors.New("a built-in function has that name: choose another")
	case !sig.ReturnsValue():
		return fmt.Errorf("it is a %s: make it return T or (T, error)", sig)
	}
	return (&route{end: sig.Results[0]}).finish()
}

// Check binds the names in the expressions of one key and checks their types.
// It returns the bindings in order of first use, and every mistake.
func Check(exprs []*Expr, env Env) ([]Binding, []error) {
	var names []string
	bare := map[string]bool{}
	for _, e := range exprs {
		e.root.walk(func(n *node) {
			if n.op != opPath {
				return
			}
			if _, seen := bare[n.text]; !seen {
				names = append(names, n.text)
			}
			bare[n.text] = bare[n.text] || len(n.selectors) == 0
		})
	}
	c := checker{Env: env, bound: map[string]Binding{}}
	var bindings []Binding
	for _, name := range names {
		b, err := env.bind(name, bare[name], len(names) == 1)
		if err != nil {
			c.errs = append(c.errs, err)
			continue
		}
		c.bound[name], bindings = b, append(bindings, b)
	}
	for _, c.expr = range exprs {
		c.check(c.expr.root)
	}
	return bindings, c.errs
}

type checker struct {
	Env
	bound map[string]Binding
	expr  *Expr
	calls int
	errs  []error
}

func (c *checker) failf(format string, args ...any) {
	c.errs = append(c.errs, fmt.Errorf("key %q: %w", c.expr.source, fmt.Errorf(format, args...)))
}

func (c *checker) check(n *node) class {
	switch n.op {
	case opLiteral:
		return n.value.class()
	case opPath:
		if !c.follow(n) {
			return classAny
		}
		return c.finish(n)
	case opCall:
		return c.call(n)
	case "+":
		return c.sum(c.check(n.operands[0]), c.check(n.operands[1]))
	case opChoice:
		c.want(classBool, `"?"`, n.operands[0])
		return either(c.check(n.operands[1]), c.check(n.operands[2]))
	case "??":
		return either(c.check(n.operands[0]), c.check(n.operands[1]))
	case "==", "!=", opIn:
		c.want(classAny, "", n.operands...)
	case "<", "<=", ">", ">=":
		c.want(c.check(n.operands[0]), strconv.Quote(n.op), n.operands[1])
	case "&&", "||", "!":
		c.want(classBool, strconv.Quote(n.op), n.operands...)
	case "=~", "!~":
		c.check(n.operands[0])
		var err error
		if !n.operands[1].isText() {
			c.failf("%q needs a pattern in quotes on its right", n.op)
		} else if n.pattern, err = regexp.Compile(n.operands[1].text); err != nil {
			c.failf("%q", err.Error())
		}
	default:
		c.want(classNumber, strconv.Quote(n.op), n.operands...)
		if (n.op == "/" || n.op == "%") && n.operands[1].op == opLiteral && n.operands[1].value == unsigned(0) {
			c.failf("it divides by zero")
		}
		return classNumber
	}
	return classBool
}

func either(a, b class) class {
	if a == b {
		return a
	}
	return classAny
}

func (c *checker) sum(a, b class) class {
	switch {
	case a == classText || b == classText:
		return classText
	case a != classAny && b != classAny && (a == classBool || b == classBool):
		c.failf(`"+" cannot add %s: put text between the values, as in a + ':' + b`, classBool)
	}
	return either(a, b)
}

func (c *checker) want(want class, user string, operands ...*node) {
	for _, n := range operands {
		c.match(want, c.check(n), user)
	}
}

func (c *checker) match(want, got class, user string) {
	if want != classAny && got != classAny && got != want {
		c.failf("%s needs %s, but is given %s", user, want, got)
	}
}

// follow routes a path up to its last selector.
func (c *checker) follow(n *node) bool {
	b, ok := c.bound[n.text]
	if !ok {
		return false
	}
	selectors := n.selectors
	if b.Member != "" {
		selectors = append([]selector{{text: b.Member}}, selectors...)
	}
	n.param, n.route = b.Param, route{end: c.Params[b.Param], place: strconv.Itoa(b.Param)}
	err := n.route.follow(selectors)
	if err != nil {
		c.failf("%w", err)
	}
	return err == nil
}

func (c *checker) finish(n *node) class {
	if err := n.route.finish(); err != nil {
		c.failf("%w", err)
		return classAny
	}
	return n.route.form.class()
}

func (c *checker) call(n *node) class {
	if b, ok := builtins[strings.ToLower(n.text)]; ok {
		if len(n.operands) != len(b.params) {
			c.failf("%s is given %d arguments: write %s", n.text, len(n.operands), b.usage)
			return b.result
		}
		for i, o := range n.operands {
			c.want(b.params[i], b.usage, o)
			if b.params[i] == classNumber && o.op == opLiteral && o.value.class() == classNumber && !o.value.isCount() {
				c.failf("%w", errShards)
			}
		}
		return b.result
	}
	sig, ok := c.Funcs[n.text]
	switch {
	case !ok:
		if !c.OpenFuncs {
			known := slices.Concat(slices.Sorted(maps.Keys(builtins)), slices.Sorted(maps.Keys(c.Funcs)))
			c.failf("unknown function %q: %s", n.text, suggest.Hint(n.text, known, "register it, or use one of "+strings.Join(known, ", ")))
		}
		for _, o := range n.operands {
			c.argument(o, nil, "")
		}
		return classAny
	case len(n.operands) != len(sig.Params) && (!sig.Variadic || len(n.operands) < len(sig.Params)-1):
		c.failf("%s is given %d arguments, but is a %s", n.text, len(n.operands), sig)
		return classAny
	}
	for i, o := range n.operands {
		c.argument(o, paramType(sig, i), n.text)
	}
	c.calls++
	n.route = route{end: sig.Results[0], place: "call" + strconv.Itoa(c.calls)}
	return c.finish(n)
}

func paramType(sig shape.Signature, i int) shape.Type {
	if last := len(sig.Params) - 1; sig.Variadic && i >= last {
		return sig.Params[last].Elem()
	}
	return sig.Params[i]
}

// argument checks n as an argument of type want, which is nil if unknown. A path
// is passed as it is if the types allow, and anything else is converted.
func (c *checker) argument(n *node, want shape.Type, function string) {
	var got class
	if n.op == opPath {
		if !c.follow(n) || want == nil {
			return
		}
		if n.whole = n.route.reach(want); n.whole {
			return
		}
		got = c.finish(n)
	} else if got = c.check(n); want == nil {
		return
	}
	switch f := formOf(want); {
	case f == formString, f == formBytes && want.Kind() == reflect.Slice, f == formDynamic && len(want.Methods()) == 0:
	case f.class() == classNumber, f == formBool:
		c.match(f.class(), got, function)
	default:
		c.failf("%s needs a %s, but is given %s", function, want, got)
	}
}

// reach extends the route to the first value that can be passed as a want.
func (r *route) reach(want shape.Type) bool {
	for r.rest == nil {
		// A function of any value applies to each element, like the built-in ones.
		each := isList(r.end) && formOf(r.end) == formNone && want.Kind() == reflect.Interface && len(want.Methods()) == 0
		if !each && r.end.AssignableTo(want) {
			return true
		}
		if !r.open() {
			break
		}
	}
	return false
}
