package vet

import (
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/analysis"

	"github.com/taglock/taglock/internal/service"
	"github.com/taglock/taglock/internal/shape"
	"github.com/taglock/taglock/internal/shape/gotypes"
)

// maxFlows is how many different arguments a helper is followed with from one
// method. Beyond it they count as unknown, so recursion ends.
const maxFlows = 16

// A pair is a service and its implementation, being searched for direct calls.
type pair struct {
	*checker
	svc, impl types.Type
	at        ast.Node // where to report a call that is in another package
	self      [][]int
	guarded   map[string]service.Func
	// parts are the implementation and the structs embedded in it, by call.Via.
	parts map[string]part
	// homes has the part that each exported method of the implementation is from.
	homes map[string]string
}

type part struct {
	*methodsFact
	typ types.Type
}

// An entry is a method that is called from outside, and so the start of a search.
type entry struct {
	name    string
	lock    service.Func // not Locked if it has none
	keys    []string
	visited map[string][]flow
}

func (c *checker) methodsOf(t types.Type) *methodsFact {
	name, fact := typeName(t), new(methodsFact)
	if local := c.methods[name]; local != nil {
		return local
	}
	if name != nil && name.Pkg() != nil && name.Pkg() != c.Pkg {
		c.ImportObjectFact(name, fact)
	}
	return fact
}

// siblings reports where an implementation calls a guarded method of its own
// without holding that method's lock.
func (c *checker) siblings(svc, impl types.Type, at ast.Node) {
	id, fact := svc.String(), c.methodsOf(impl)
	if name := typeName(svc); name != nil && name.Pkg() != nil {
		id = name.Pkg().Path() + "." + name.Name()
	}
	if slices.Contains(fact.Checked, id) || c.silenced(at) {
		return
	}
	if typeName(impl) != nil && typeName(impl).Pkg() == c.Pkg {
		fact.Checked = append(fact.Checked, id)
	}

	p := pair{
		checker: c, svc: svc, impl: impl, at: at, self: c.check(svc, impl).Self,
		guarded: map[string]service.Func{}, parts: map[string]part{"": {fact, impl}}, homes: map[string]string{},
	}
	for _, fn := range c.check(svc, nil).Funcs {
		if fn.Locked {
			p.guarded[fn.Name] = fn
		}
	}
	if s := c.universe.Of(indirect(impl)); s.Kind() == reflect.Struct {
		for _, m := range shape.Members(s) {
			if t := gotypes.Type(m.Type); m.Embedded {
				p.parts[selectors(impl, m.Index)] = part{c.methodsOf(t), t}
			}
		}
	}
	for sel := range types.NewMethodSet(types.NewPointer(indirect(impl))).Methods() {
		if sel.Obj().Exported() {
			p.homes[sel.Obj().Name()] = selectors(impl, sel.Index()[:len(sel.Index())-1])
		}
	}
	for _, via := range slices.Sorted(maps.Keys(p.parts)) {
		methods := p.parts[via].Methods
		for _, name := range slices.Sorted(maps.Keys(methods)) {
			if p.exposes(via, name) || !token.IsExported(name) && !methods[name].Helper {
				p.search(via, name)
			}
		}
	}
}

// exposes reports whether that method of a part is an exported method of the whole.
func (p *pair) exposes(via, name string) bool {
	home, ok := p.homes[name]
	return ok && home == via
}

func (p *pair) search(via, name string) {
	e := &entry{name: name, lock: p.guarded[name], visited: map[string][]flow{}}
	if e.lock.Broken { // it is not known what it was meant to hold
		return
	}
	own := flow{}
	if e.lock.Locked {
		for i := range e.lock.Type.Signature().Params {
			own[strconv.Itoa(i)] = strconv.Itoa(i)
		}
		e.keys = keys(e.lock, own)
	}
	p.follow(e, via, name, own, false)
}

// keys spells the keys of a call in terms of the entry's parameters. One that
// depends on anything else is spelt "".
func keys(fn service.Func, args flow) []string {
	return fn.KeyIdentities(func(param int, path string) string {
		if fn.HasContext {
			param++
		}
		return args.source(strconv.Itoa(param) + path)
	})
}

func (p *pair) follow(e *entry, via, name string, args flow, detached bool) {
	m := p.parts[via].Methods[name]
	if m == nil {
		return
	}
	id := fmt.Sprint(via, ".", name, detached)
	if len(e.visited[id]) >= maxFlows {
		args = nil
	}
	if slices.ContainsFunc(e.visited[id], func(f flow) bool { return maps.Equal(f, args) }) {
		return
	}
	e.visited[id] = append(e.visited[id], args)

	for _, call := range m.Calls {
		to := via + call.Via
		_, known := p.parts[to]
		switch callee := p.guarded[call.Name]; {
		case !known:
		case !p.exposes(to, call.Name):
			p.follow(e, to, call.Name, args.then(call.Args), detached || call.Detached)
		case callee.Locked && !callee.Broken:
			if why, mendable := e.lacks(callee, args.then(call.Args), detached || call.Detached); why != "" {
				p.bypass(p.parts[via], call, why, mendable)
			}
		}
	}
}

// lacks says why the entry's lock does not do for a call of callee, if it does
// not, and whether a call through the proxy could succeed.
func (e *entry) lacks(callee service.Func, args flow, detached bool) (why string, mendable bool) {
	held, wanted := e.lock.Spec, callee.Spec
	needed := keys(callee, args)
	isHeld := func(key string) bool {
		return key != "" && slices.Contains(e.keys, key) && onBuilder(e.lock.Use).Backend == onBuilder(callee.Use).Backend
	}
	shared := func(read bool, permits int) bool { return read || permits > 1 }
	switch {
	case !e.lock.Locked:
		return e.name + " holds no lock", true
	case detached:
		return "it may run on another goroutine than " + e.name + ", or after it", true
	case slices.ContainsFunc(needed, isHeld) && shared(held.Read, held.Permits) && (!shared(wanted.Read, wanted.Permits) || held.Read != wanted.Read):
		return e.name + " holds only a share of that lock", false
	case slices.ContainsFunc(needed, func(key string) bool { return !isHeld(key) }):
		return e.name + " may hold another key", true
	}
	return "", false
}

// bypass reports a call in a method of from.
func (p *pair) bypass(from part, call call, why string, mendable bool) {
	name := p.universe.Of(p.svc).String()
	expr, self := p.calls[call.Position], p.selfField(from)
	var fixes []analysis.SuggestedFix
	var mend string
	switch {
	case !mendable:
		mend = "give the caller the same mode as " + call.Name
	case self == "":
		mend = fmt.Sprintf("add a field Self *%s `lock:\"self\"`, and call Self.%s", strings.TrimPrefix(name, from.pkgName()+"."), call.Name)
	default:
		mend = "call " + self + "." + call.Name
		if expr != nil && !p.isEmbedded(expr.X) {
			fixes = []analysis.SuggestedFix{{
				Message:   "Call " + call.Name + " through " + self,
				TextEdits: []analysis.TextEdit{{Pos: expr.Sel.Pos(), End: expr.Sel.Pos(), NewText: []byte(self + ".")}},
			}}
		}
	}
	switch {
	case expr == nil && p.first(p.at.Pos(), call.Position):
		p.report(p.at, fmt.Sprintf("%s.%s: the direct call at %s bypasses its lock, and %s: %s", name, call.Name, call.Position, why, mend))
	case expr != nil && p.first(expr.Pos(), name):
		p.report(expr, fmt.Sprintf("%s.%s: this direct call bypasses its lock, and %s: %s", name, call.Name, why, mend), fixes...)
	}
}

func (p part) pkgName() string { return typeName(p.typ).Pkg().Name() }

// selfField names the lock:"self" field, if the methods of from can reach one.
func (p *pair) selfField(from part) string {
	for _, index := range p.self {
		field := fieldsOn(p.impl, index)[len(index)-1]
		found, _, _ := types.LookupFieldOrMethod(from.typ, true, nil, field.Name())
		if v, ok := found.(*types.Var); ok && v.Origin() == field {
			return field.Name()
		}
	}
	return ""
}
