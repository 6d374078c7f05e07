package service

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/taglock/taglock/internal/keyexpr"
	"github.com/taglock/taglock/internal/shape"
	"github.com/taglock/taglock/tags"
)

// Rules are what [Check] needs to know of a builder's [Options].
type Rules struct {
	Funcs map[string]shape.Signature
	// OpenFuncs accepts calls of functions that are not in Funcs.
	OpenFuncs  bool
	Middleware []string
	ParamNames map[string][]string
}

// A Report is what [Check] found.
type Report struct {
	Funcs    []Func
	Self     [][]int
	Problems []*Problem
}

// A Func is an exported function field that the service declares or promotes.
type Func struct {
	shape.Member
	HasContext, HasError, Locked bool
	Spec                         tags.Spec
	Use                          Use
	// Bindings say what each name in the key means.
	Bindings []keyexpr.Binding
	// Broken is true if the field has a Problem.
	Broken bool

	exprs  []*keyexpr.Expr
	family string // of the keys that do not name their own
}

// Check finds the mistakes in a service struct, and in its implementation unless
// impl is nil.
func Check(service, impl shape.Type, rules Rules) Report {
	c := checker{Rules: rules, service: service, impl: impl}
	if service.Kind() != reflect.Struct {
		c.failf("a service is a struct of function fields, and this is a %s: name the struct type itself", service.Kind())
		return c.Report
	}
	for _, m := range shape.Members(service) {
		c.member = m
		c.field()
	}
	c.member = shape.Member{}
	if len(c.Report.Funcs) == 0 && len(c.Problems) == 0 {
		c.failf("the struct has no exported function fields to fill: name the service, not its implementation")
	}
	c.fallbacks()
	if impl != nil {
		c.selfFields()
	}
	return c.Report
}

type checker struct {
	Rules
	Report
	service, impl shape.Type
	member        shape.Member // the field being checked
	inImpl        bool
}

func (c *checker) failf(format string, args ...any) {
	p := &Problem{Type: c.service.String(), Field: c.member.Name, Index: c.member.Index, InImpl: c.inImpl, Message: fmt.Sprintf(format, args...)}
	if c.inImpl {
		p.Type = shape.Indirect(c.impl).String()
	}
	c.Problems = append(c.Problems, p)
}

// last returns the problem that failf has just added.
func (c *checker) last() *Problem { return c.Problems[len(c.Problems)-1] }

func (c *checker) field() {
	m, before := c.member, len(c.Problems)
	c.structTag(append([]string{lockTag}, c.Middleware...))
	tagged := c.tagOf(m.Field)
	isFunc := m.Type.Kind() == reflect.Func
	sealed := slices.IndexFunc(m.Via, func(f shape.Field) bool { return !f.Exported() && f.Type.Kind() == reflect.Pointer })
	switch {
	case isFunc && m.Exported() && !m.Hidden && sealed >= 0:
		c.failf("it is promoted through %s, an unexported pointer that cannot be set: embed the struct by value, or export it", m.Via[sealed].Type)
	case isFunc && m.Exported() && !m.Hidden:
		fn := c.function(tagged != "")
		fn.Broken = len(c.Problems) > before
		c.Report.Funcs = append(c.Report.Funcs, fn)
	case tagged == "":
		if name := c.nestedTag(m.Type); name != "" && !m.Embedded {
			c.failf("the tag on its field %s would be ignored: embed the struct, or give it a proxy of its own", name)
		}
	case !isFunc:
		c.failf("a %s tag belongs on a function field, and this is a %s: move or drop the tag", tagged, m.Type)
	case !m.Exported():
		c.failf("an unexported field cannot be filled: export it, or drop its %s tag", tagged)
	default:
		c.failf("the field in embedded %s is not promoted, as its name is used twice, so its %s tag would be ignored: rename one",
			m.Via[len(m.Via)-1].Type, tagged)
	}
}

// tagOf returns the name of a lock or middleware tag that f has.
func (c *checker) tagOf(f shape.Field) string {
	for _, name := range append([]string{lockTag}, c.Middleware...) {
		if _, ok := f.Tag.Lookup(name); ok {
			return name
		}
	}
	return ""
}

// nestedTag names a tagged function inside a field of type t. A pointer is
// left alone: it may be another service, with its own proxy.
func (c *checker) nestedTag(t shape.Type) string {
	if t.Kind() != reflect.Struct {
		return ""
	}
	for _, f := range t.Fields() {
		if f.Type.Kind() == reflect.Func && c.tagOf(f) != "" {
			return f.Name
		}
		if name := c.nestedTag(f.Type); name != "" {
			return f.Name + "." + name
		}
	}
	return ""
}

func isContext(t shape.Type) bool { return shape.Is(t, "context", "Context") }

// actsAsContext is true of a framework's own context type, which cannot be replaced
// by one that ends with the lock.
func actsAsContext(t shape.Type) bool {
	return !slices.ContainsFunc([]string{"Deadline", "Done", "Err", "Value"}, func(name string) bool {
		_, has := t.Method(name)
		return !has
	})
}

func (c *checker) function(tagged bool) Func {
	sig := c.member.Type.Signature()
	fn := Func{Member: c.member, HasContext: len(sig.Params) > 0 && isContext(sig.Params[0]), HasError: sig.ReturnsError()}
	c.method(fn.Name, sig, "")
	params := sig.Params
	if fn.HasContext {
		params = params[1:]
	}
	if tagged && slices.ContainsFunc(params, isContext) {
		c.failf("a context.Context must be the first parameter, and the only one: move it there")
	}
	if i := slices.IndexFunc(params, actsAsContext); tagged && !fn.HasContext && i >= 0 && !slices.ContainsFunc(params, isContext) {
		c.failf("its %s would not hear of a lost lock: take a plain context.Context as the first parameter", params[i])
	}
	for _, name := range c.Middleware {
		if _, ok := fn.Tag.Lookup(name); ok && !fn.HasError {
			c.failf("its %s middleware has no way to report a failure: add a last result of type error", name)
		}
	}
	var tag string
	if tag, fn.Locked = fn.Tag.Lookup(lockTag); !fn.Locked {
		return fn
	}

	var mistakes tags.Mistakes
	fn.Spec, mistakes = parse(tag)
	for _, m := range mistakes {
		c.failf("%s", m.Message)
		if m.Fix != "" {
			c.last().Fix = WithLockTag(fn.Tag, m.Fix)
		}
	}
	c.results(&fn, sig)
	c.key(&fn, params)
	if mistakes == nil { // a misspelt key= or name= would cause these too
		c.families(&fn)
	}
	return fn
}

func (c *checker) results(fn *Func, sig shape.Signature) {
	switch {
	case fn.Spec.Skip && len(sig.Results) > 0 && (len(sig.Results) > 1 || !fn.HasError):
		c.failf("busy=skip would have to invent results (%s): use busy=error, or busy=<Method> to supply them", shape.List(sig.Results))
	case !fn.Spec.Skip && !fn.HasError:
		c.failf("it has no way to report that the lock was not taken: add a last result of type error, or busy=skip if it returns nothing")
	}
	if fn.Spec.Fallback != "" {
		c.method(fn.Spec.Fallback, sig, "busy="+fn.Spec.Fallback+": ")
	}
}

func (c *checker) key(fn *Func, params []shape.Type) {
	args := fn.Spec.Args
	if args != nil && len(args) != len(params) {
		c.failf("args= has %d names, but the function has %d arguments (%s): name each one, leaving out the context",
			len(args), len(params), shape.List(params))
		return
	}
	for _, source := range fn.Spec.Keys {
		if e, err := keyexpr.Parse(source); err == nil { // tags.Parse has reported the others
			fn.exprs = append(fn.exprs, e)
		}
	}
	var errs []error
	declared := c.ParamNames[fn.Name]
	fn.Bindings, errs = keyexpr.Check(fn.exprs, keyexpr.Env{
		Params: params, Args: args, Recorded: declared, Funcs: c.Rules.Funcs, OpenFuncs: c.OpenFuncs,
	})
	for _, err := range errs {
		c.failf("%v", err)
		if unbound, ok := errors.AsType[*keyexpr.UnboundError](err); ok {
			c.last().Unbound = unbound.Name
		}
	}
}

func (c *checker) families(fn *Func) {
	spec := fn.Spec
	if spec.Read && spec.Keys == nil && spec.Name == "" {
		c.failf("mode=read on a lock of its own would exclude nothing: add the key= or name= that the writers use")
	}
	if fn.family = spec.Name; spec.Name == "" {
		fn.family = c.service.String()
	}
	if spec.MethodScope || spec.Keys == nil && spec.Name == "" {
		fn.family += "." + fn.Name
	}

	fn.Use = Use{Type: c.service.String(), Field: fn.Name, Index: fn.Index, Backend: spec.Backend, Permits: spec.Permits}
	common := spec.Keys == nil
	for _, e := range fn.exprs {
		if literal, keyed, ok := e.Family(); ok {
			fn.Use.Families = append(fn.Use.Families, literalFamily(literal, keyed))
		} else {
			common = true
		}
	}
	if !common {
		return
	}
	fn.Use.Families = append(fn.Use.Families, Family{Name: fn.family, Keyed: spec.Keys != nil})
	if spec.Name != "" {
		return
	}
	if _, name := c.service.Name(); name == "" {
		c.failf("the struct has no type name to call the lock by: add name=<family>, or declare the type")
	}
	fn.Use.owner = c.service
	for _, f := range fn.Via {
		fn.Use.via = append(fn.Use.via, shape.Indirect(f.Type))
	}
}

// literalFamily gives 'stock:' + id the family of name=stock;key=id.
func literalFamily(literal string, keyed bool) Family {
	if !keyed {
		return Family{Name: literal}
	}
	name, ok := strings.CutSuffix(literal, ":")
	if !ok {
		name += "*"
	}
	return Family{Name: name, Keyed: true}
}

// fallbacks refuses a busy=Method that would run a guarded body without its lock.
func (c *checker) fallbacks() {
	locked := map[string]bool{}
	for _, fn := range c.Report.Funcs {
		locked[fn.Name] = fn.Locked
	}
	for i, fn := range c.Report.Funcs {
		if locked[fn.Spec.Fallback] {
			c.member, c.Report.Funcs[i].Broken = fn.Member, true
			c.failf("busy=%s would run that guarded method without its lock: name a method that needs none", fn.Spec.Fallback)
		}
	}
}
