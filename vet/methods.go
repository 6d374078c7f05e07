package vet

import (
	"encoding/json"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/types/typeutil"
)

// A methodsFact says how the methods of a type call each other. Any type may turn
// out to be an implementation, in a package that imports this one.
type methodsFact struct {
	Methods map[string]*method // those that call any
	// Checked lists the services that the type's own package has checked it against.
	Checked []string
}

func (*methodsFact) AFact() {}

// GobEncode uses JSON, as a fact must always encode alike and gob does not sort maps.
func (f *methodsFact) GobEncode() ([]byte, error)  { return json.Marshal(f) }
func (f *methodsFact) GobDecode(data []byte) error { return json.Unmarshal(data, f) }

// matters reports whether any call could lead to a guarded method. Every
// dependency has facts, so the others are not worth carrying.
func (f *methodsFact) matters() bool {
	for _, m := range f.Methods {
		if slices.ContainsFunc(m.Calls, func(c call) bool { return c.Via != "" || token.IsExported(c.Name) }) {
			return true
		}
	}
	return false
}

type method struct {
	// Helper is true if nothing but its siblings calls the method.
	Helper bool
	Calls  []call
}

// A call is a use of a method of the receiver.
type call struct {
	// Via leads to the embedded field that has the method, as in ".base".
	Via, Name string
	Args      flow
	// Detached is true if it may run on another goroutine, or after the caller returns.
	Detached bool
	Position string
}

// summarize fills c.methods.
func (c *checker) summarize() {
	bySibling := map[*ast.Ident]bool{}
	summaries := map[*types.Func]*method{}
	for fn, decl := range c.funcs {
		recv := fn.Signature().Recv()
		if recv == nil || typeName(recv.Type()) == nil {
			continue
		}
		calls := c.siblingCalls(fn, decl, bySibling)
		if calls == nil {
			continue
		}
		name := typeName(recv.Type())
		if c.methods[name] == nil {
			c.methods[name] = &methodsFact{Methods: map[string]*method{}}
		}
		summaries[fn] = &method{Calls: calls}
		c.methods[name].Methods[fn.Name()] = summaries[fn]
	}

	entered := map[*types.Func]bool{}
	for id, obj := range c.TypesInfo.Uses {
		fn, ok := obj.(*types.Func)
		if !ok || fn.Exported() || summaries[fn.Origin()] == nil {
			continue
		}
		fn = fn.Origin()
		switch {
		case !bySibling[id]:
			entered[fn] = entered[fn] || !c.inTest(id.Pos())
		case id.Pos() < c.funcs[fn].Pos() || c.funcs[fn].End() < id.Pos(): // not by itself
			summaries[fn].Helper = true
		}
	}
	for fn, fromOutside := range entered {
		summaries[fn].Helper = summaries[fn].Helper && !fromOutside
	}
}

// siblingCalls lists the calls that a method makes on its receiver, and marks
// their names in bySibling.
func (c *checker) siblingCalls(fn *types.Func, decl *ast.FuncDecl, bySibling map[*ast.Ident]bool) (calls []call) {
	var values *places // most methods never need it
	owner := typeName(fn.Signature().Recv().Type())
	ast.PreorderStack(decl.Body, nil, func(node ast.Node, stack []ast.Node) bool {
		expr, _ := node.(*ast.SelectorExpr)
		sel := c.TypesInfo.Selections[expr]
		if sel == nil || sel.Kind() != types.MethodVal || typeName(sel.Recv()) != owner && !c.isEmbedded(expr.X) {
			return true
		}
		if values == nil {
			values = newPlaces(c.TypesInfo, fn.Signature(), decl.Body)
		}
		via, onReceiver := strings.CutPrefix(values.of(expr.X), receiver)
		if !onReceiver || via != "" && !c.isEmbedded(expr.X) {
			return true
		}
		if bySibling[expr.Sel] = true; c.silenced(expr) {
			return true
		}
		use := call{
			Via: via + selectors(sel.Recv(), sel.Index()[:len(sel.Index())-1]), Name: expr.Sel.Name,
			Detached: !c.runsHere(expr, stack, 0), Position: c.Fset.Position(expr.Pos()).String(),
		}
		if parent, ok := stack[len(stack)-1].(*ast.CallExpr); ok && parent.Fun == expr {
			use.Args = values.into(parent, sel.Type().(*types.Signature))
		}
		calls, c.calls[use.Position] = append(calls, use), expr
		return true
	})
	return calls
}

func (c *checker) isEmbedded(expr ast.Expr) bool {
	sel, ok := ast.Unparen(expr).(*ast.SelectorExpr)
	if !ok {
		return false
	}
	field, ok := c.TypesInfo.Uses[sel.Sel].(*types.Var)
	return ok && field.Embedded()
}

// maxHandovers bounds how many variables and parameters a function is followed through.
const maxHandovers = 3

// runsHere reports whether a function value is certain to be called only on this
// goroutine, before the enclosing function returns. stack leads from the body of
// that function to the value.
func (c *checker) runsHere(value ast.Node, stack []ast.Node, handovers int) bool {
	if !c.calledHere(value, stack, handovers) {
		return false
	}
	for i, node := range slices.Backward(stack) {
		if _, ok := node.(*ast.FuncLit); ok {
			return c.runsHere(node, stack[:i], handovers)
		}
	}
	return true
}

// calledHere is runsHere within the innermost function literal.
func (c *checker) calledHere(value ast.Node, stack []ast.Node, handovers int) bool {
	is := func(expr ast.Expr) bool { return expr == value }
	switch parent := stack[len(stack)-1].(type) {
	case *ast.ParenExpr:
		return c.calledHere(parent, stack[:len(stack)-1], handovers)
	case *ast.BinaryExpr: // compared with nil
		return true
	case *ast.AssignStmt:
		if i := slices.IndexFunc(parent.Rhs, is); i >= 0 {
			id, _ := parent.Lhs[i].(*ast.Ident)
			return c.onlyCalled(c.TypesInfo.Defs[id], stack[0], handovers)
		}
	case *ast.CallExpr:
		if _, ok := stack[len(stack)-2].(*ast.GoStmt); ok {
			return false
		}
		if is(parent.Fun) {
			return true
		}
		callee := typeutil.StaticCallee(c.TypesInfo, parent)
		if callee == nil {
			return false
		}
		callee = callee.Origin()
		if i, params := slices.IndexFunc(parent.Args, is), callee.Signature().Params(); c.funcs[callee] != nil {
			return i < params.Len() && c.onlyCalled(params.At(i), c.funcs[callee].Body, handovers)
		}
		return callsAtOnce(callee)
	}
	return false
}

// onlyCalled reports whether runsHere holds for each use of a variable in body.
func (c *checker) onlyCalled(variable types.Object, body ast.Node, handovers int) bool {
	ok := variable != nil && handovers < maxHandovers
	ast.PreorderStack(body, nil, func(node ast.Node, stack []ast.Node) bool {
		if id, isIdent := node.(*ast.Ident); ok && isIdent && c.TypesInfo.Uses[id] == variable {
			ok = c.runsHere(id, stack, handovers+1)
		}
		return ok
	})
	return ok
}

// callsAtOnce knows the library functions that are done with a callback when they return.
func callsAtOnce(fn *types.Func) bool {
	if fn.Pkg() == nil {
		return false
	}
	switch path, name := fn.Pkg().Path(), fn.Name(); path {
	case "slices", "maps", "sort":
		return true
	case "sync":
		return name == "Do" || name == "Range"
	case proxyPackage:
		return name == "Do" || name == "Call"
	case "gorm.io/gorm":
		return name == "Transaction"
	default:
		return strings.HasPrefix(path, "github.com/jackc/pgx") && (name == "BeginFunc" || name == "BeginTxFunc" || name == "ForEachRow")
	}
}
