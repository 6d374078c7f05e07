package vet

import (
	"errors"
	"fmt"
	"go/ast"
	"go/types"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/taglock/taglock/internal/service"
	"github.com/taglock/taglock/internal/shape"
	"github.com/taglock/taglock/internal/shape/gotypes"
	"github.com/taglock/taglock/internal/suggest"
	"github.com/taglock/taglock/tags"
)

// declaration checks a struct where it is declared, if it is a service, or an
// implementation that names its service in a lock:"self" field.
func (c *checker) declaration(spec *ast.TypeSpec) {
	name := c.TypesInfo.Defs[spec.Name]
	if name == nil {
		return
	}
	t := name.Type()
	fields := t.Underlying().(*types.Struct)
	candidate := false
	for i := range fields.NumFields() {
		tag, field := reflect.StructTag(fields.Tag(i)), fields.Field(i).Type()
		if tag == "" {
			continue
		}
		value, tagged := tag.Lookup(lockTag)
		switch field.Underlying().(type) {
		case *types.Signature:
			candidate = candidate || service.MentionsLock(tag)
			continue
		case *types.Pointer:
			if impl := types.NewPointer(t); tagged && len(c.check(indirect(field), impl).Self) > 0 {
				c.siblings(indirect(field), impl, spec.Name)
			}
		}
		candidate = candidate || c.wired && value != "" && recognized(value)
	}
	if !candidate {
		return
	}
	if report := c.check(t, nil); c.wired || isOurs(report) {
		c.service(t, report, spec.Name)
		c.staleWrappers(t, report, spec.Name)
		c.declareFamilies(t, report, spec.Name)
	}
}

// isOurs tells a service from a struct that uses the lock tag for something else.
// The package that declares a service need not import taglock.
func isOurs(report service.Report) bool {
	has := func(tag reflect.StructTag) bool {
		value, ok := tag.Lookup(lockTag)
		return ok && recognized(value)
	}
	return slices.ContainsFunc(report.Funcs, func(fn service.Func) bool {
		return has(fn.Tag) || fn.HasContext && service.MentionsLock(fn.Tag)
	}) || slices.ContainsFunc(report.Problems, func(p *service.Problem) bool {
		value := p.Fix.Get(lockTag)
		return strings.Contains(value, "key=") && recognized(value)
	})
}

// recognized reports whether a tag's value is, or tries to be, in our grammar.
func recognized(value string) bool {
	spec, err := tags.Parse(value)
	if err == nil {
		return true
	}
	blank, _ := tags.Parse("")
	mistakes, _ := errors.AsType[tags.Mistakes](err)
	return strings.Contains(value, "=") &&
		(!reflect.DeepEqual(spec, blank) || slices.ContainsFunc(mistakes, func(m tags.Mistake) bool { return m.Fix != "" }))
}

// check runs the checks of start-up, as if the service had generated code. The
// implementation is nil if it is not known.
func (c *checker) check(svc, impl types.Type) service.Report {
	s, rules := c.universe.Of(svc), c.rules
	rules.ParamNames = gotypes.ParamNames(s)
	rules.Middleware = slices.Concat(rules.Middleware, presumedMiddleware(s))
	if impl == nil {
		return service.Check(s, nil, rules)
	}
	return service.Check(s, c.universe.Of(impl), rules)
}

var lockPrefixed = regexp.MustCompile(`(?i)(?:^| )(lock[^\s:"]+):"`)

// presumedMiddleware finds tags such as lockstats:"on". Start-up takes them for
// a misspelt lock tag unless they are registered, which may happen out of sight.
func presumedMiddleware(s shape.Type) (names []string) {
	if s.Kind() != reflect.Struct {
		return nil
	}
	for _, m := range shape.Members(s) {
		for _, match := range lockPrefixed.FindAllStringSubmatch(string(m.Tag), -1) {
			name := match[1]
			value := m.Tag.Get(name)
			if m.Type.Kind() == reflect.Func && suggest.Distance(name, lockTag) > 1 && (value == "" || !recognized(value)) && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// A guarded is a function with a lock tag, and what only the source says of it.
type guarded struct {
	service.Func
	service  string
	params   []shape.Type // after the context
	declared []string     // their names, which may be blank
	problems []*service.Problem
}

// failf adds a problem. fix is the mended struct tag, if the mend is plain.
func (g *guarded) failf(fix reflect.StructTag, format string, args ...any) {
	p := &service.Problem{Type: g.service, Field: g.Name, Index: g.Index, Message: fmt.Sprintf(format, args...), Fix: fix}
	g.problems = append(g.problems, p)
}

// service reports the problems of a service's own fields: those of start-up, and
// those that need the source.
func (c *checker) service(t types.Type, report service.Report, at ast.Node) {
	s := c.universe.Of(t)
	name, declared, generated := s.String(), gotypes.ParamNames(s), wrappersMethod(t) != nil
	byName := map[string]*guarded{}
	var problems []*service.Problem
	for _, fn := range report.Funcs {
		if !fn.Locked {
			continue
		}
		g := &guarded{Func: fn, service: name, params: fn.Type.Signature().Params, declared: declared[fn.Name]}
		if fn.HasContext {
			g.params = g.params[1:]
		}
		g.checkArgs()
		g.checkBindings(generated)
		g.checkLifetimes()
		byName[fn.Name], problems = g, append(problems, g.problems...)
	}
	for _, p := range report.Problems {
		if p.InImpl {
			continue
		}
		if g := byName[p.Field]; g != nil && p.Unbound != "" {
			p.Fix = g.mendUnbound(p.Unbound)
		} else if g != nil && strings.HasPrefix(p.Message, "args= has") {
			p.Fix = g.withDeclaredArgs()
		}
		c.problem(p, t, at)
	}
	for _, p := range problems {
		c.problem(p, t, at)
	}
}
