package vet

import (
	"go/ast"
	"go/token"
	"go/types"
	"strconv"
	"strings"
)

// A place names a value by the way to it from a method's parameters, as keyexpr
// does: "1.Items[].SKU" is the SKU of any item of the second parameter. The
// receiver is "r", and "" is a value that is not known.
const receiver = "r"

// A flow says where values come from: it maps places in a callee to places in
// its caller. The entry for the longest prefix of a place decides.
type flow map[string]string

func (f flow) source(place string) string {
	for end := len(place); end > 0; end = strings.LastIndexAny(place[:end], ".[") {
		if from, ok := f[place[:end]]; ok {
			return extend(from, place[end:])
		}
	}
	return ""
}

// then returns the flow from f's caller into a call that f's callee makes.
func (f flow) then(next flow) flow {
	joined := flow{}
	for to, via := range next {
		joined[to] = f.source(via)
		for part, from := range f {
			rest, ok := strings.CutPrefix(part, via)
			if ok && via != "" && rest != "" && strings.ContainsAny(rest[:1], ".[") && next.source(to+rest) == part {
				joined[to+rest] = from
			}
		}
	}
	return joined
}

func extend(place, suffix string) string {
	if place == "" {
		return ""
	}
	return place + suffix
}

// selectors spells the fields that an index path leads through.
func selectors(t types.Type, index []int) string {
	var path strings.Builder
	for _, field := range fieldsOn(t, index) {
		path.WriteString("." + field.Name())
	}
	return path.String()
}

// places knows what the variables of one method stand for.
type places struct {
	info *types.Info
	vars map[types.Object]string
	// intact maps each parameter to itself, and what the method changes to "".
	intact flow
}

func newPlaces(info *types.Info, sig *types.Signature, body *ast.BlockStmt) *places {
	p := &places{info: info, vars: map[types.Object]string{sig.Recv(): receiver}, intact: flow{}}
	for i := range sig.Params().Len() {
		place := strconv.Itoa(i)
		p.vars[sig.Params().At(i)], p.intact[place] = place, place
	}
	// A variable that is assigned anywhere is not known anywhere, loops included.
	var changed []ast.Expr
	for node := range ast.Preorder(body) {
		changed = append(changed, p.changes(node)...)
	}
	for _, target := range changed {
		if id, ok := ast.Unparen(target).(*ast.Ident); ok && info.Uses[id] != nil && info.Uses[id] != sig.Recv() {
			p.vars[info.Uses[id]] = ""
		}
	}
	for node := range ast.Preorder(body) {
		p.define(node)
	}
	for _, target := range changed {
		if _, whole := ast.Unparen(target).(*ast.Ident); !whole && p.of(target) != "" {
			p.intact[p.of(target)] = ""
		}
	}
	return p
}

// changes lists what a node may write to.
func (p *places) changes(node ast.Node) []ast.Expr {
	switch node := node.(type) {
	case *ast.AssignStmt:
		return node.Lhs
	case *ast.IncDecStmt:
		return []ast.Expr{node.X}
	case *ast.RangeStmt:
		if node.Tok == token.ASSIGN {
			return []ast.Expr{node.Key, node.Value}
		}
	case *ast.UnaryExpr:
		// A request is commonly passed on by its address, and a number to be set.
		if _, isStruct := p.info.TypeOf(node.X).Underlying().(*types.Struct); node.Op == token.AND && !isStruct {
			return []ast.Expr{node.X}
		}
	}
	return nil
}

// define learns the variables that a node declares.
func (p *places) define(node ast.Node) {
	bind := func(target ast.Expr, place string) {
		if id, ok := target.(*ast.Ident); ok && p.info.Defs[id] != nil {
			if _, assigned := p.vars[p.info.Defs[id]]; !assigned {
				p.vars[p.info.Defs[id]] = place
			}
		}
	}
	switch node := node.(type) {
	case *ast.AssignStmt:
		if len(node.Lhs) == len(node.Rhs) {
			for i, target := range node.Lhs {
				bind(target, p.of(node.Rhs[i]))
			}
		}
	case *ast.ValueSpec:
		if len(node.Names) == len(node.Values) {
			for i, target := range node.Names {
				bind(target, p.of(node.Values[i]))
			}
		}
	case *ast.RangeStmt:
		bind(node.Value, p.element(node.X))
	}
}

func (p *places) element(list ast.Expr) string {
	if t := p.info.TypeOf(list); t != nil {
		switch indirect(t).Underlying().(type) {
		case *types.Slice, *types.Array:
			return extend(p.of(list), "[]")
		}
	}
	return ""
}

// of returns the place of an expression's value.
func (p *places) of(expr ast.Expr) string {
	switch expr := ast.Unparen(expr).(type) {
	case *ast.Ident:
		return p.vars[p.info.Uses[expr]]
	case *ast.StarExpr:
		return p.of(expr.X)
	case *ast.UnaryExpr:
		if expr.Op == token.AND {
			return p.of(expr.X)
		}
	case *ast.IndexExpr:
		return p.element(expr.X)
	case *ast.SelectorExpr:
		if sel := p.info.Selections[expr]; sel != nil && sel.Kind() == types.FieldVal {
			return extend(p.of(expr.X), selectors(sel.Recv(), sel.Index()))
		}
	case *ast.CallExpr:
		return p.ofCall(expr)
	}
	return ""
}

// ofCall sees through getters, and conversions that keep a key's spelling.
func (p *places) ofCall(call *ast.CallExpr) string {
	if fun := p.info.Types[call.Fun]; fun.IsType() {
		if to, ok := fun.Type.Underlying().(*types.Basic); ok && types.Identical(to, p.info.TypeOf(call.Args[0]).Underlying()) {
			return p.of(call.Args[0])
		}
	} else if getter, ok := call.Fun.(*ast.SelectorExpr); ok && len(call.Args) == 0 && p.of(getter.X) != receiver {
		return extend(p.of(getter.X), "."+strings.TrimPrefix(getter.Sel.Name, "Get"))
	}
	return ""
}

// into returns the flow from the method's parameters into a call.
func (p *places) into(call *ast.CallExpr, callee *types.Signature) flow {
	args, last := flow{}, callee.Params().Len()-1
	for i, arg := range call.Args {
		switch {
		case i < last || !callee.Variadic() || call.Ellipsis.IsValid():
			p.pass(args, strconv.Itoa(i), arg)
		case len(call.Args) == last+1:
			p.pass(args, strconv.Itoa(i)+"[]", arg)
		}
	}
	return p.intact.then(args)
}

// pass records that a value goes to a place, field by field if it is a literal.
func (p *places) pass(args flow, to string, value ast.Expr) {
	if address, ok := value.(*ast.UnaryExpr); ok && address.Op == token.AND {
		value = address.X
	}
	literal, ok := value.(*ast.CompositeLit)
	if !ok {
		if from := p.of(value); from != "" {
			args[to] = from
		}
		return
	}
	switch t := indirect(p.info.TypeOf(literal)).Underlying().(type) {
	case *types.Slice:
		if len(literal.Elts) == 1 {
			p.pass(args, to+"[]", literal.Elts[0])
		}
	case *types.Struct:
		for i, element := range literal.Elts {
			if pair, ok := element.(*ast.KeyValueExpr); ok {
				p.pass(args, to+"."+types.ExprString(pair.Key), pair.Value)
			} else {
				p.pass(args, to+"."+t.Field(i).Name(), element)
			}
		}
	}
}
