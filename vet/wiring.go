package vet

import (
	"go/ast"
	"go/constant"
	"go/types"
	"slices"

	"golang.org/x/tools/go/types/typeutil"

	"github.com/taglock/taglock/internal/keyexpr"
	"github.com/taglock/taglock/internal/service"
	"github.com/taglock/taglock/internal/shape"
)

// An apiUse is a mention of one of taglock's functions.
type apiUse struct {
	name     string // as in proxy.New or Builder.Guard
	ident    *ast.Ident
	typeArgs *types.TypeList
	args     []ast.Expr // nil unless it is called on the spot
	decl     ast.Decl   // that it is in
}

func apiName(obj types.Object) string {
	fn, ok := obj.(*types.Func)
	if !ok || fn.Pkg() == nil || fn.Pkg().Path() != proxyPackage && fn.Pkg().Path() != fxPackage {
		return ""
	}
	if recv := fn.Signature().Recv(); recv != nil && typeName(recv.Type()) != nil {
		return typeName(recv.Type()).Name() + "." + fn.Name()
	}
	return fn.Pkg().Name() + "." + fn.Name()
}

// apiUses lists them in the order of the source. A package can call Guard on a
// builder that it was handed without importing proxy, so all are searched.
func (c *checker) apiUses() (uses []apiUse) {
	for _, file := range c.Files {
		for _, decl := range file.Decls {
			var pending []ast.Expr // a call is visited just before the name of its function
			for node := range ast.Preorder(decl) {
				switch node := node.(type) {
				case *ast.CallExpr:
					if apiName(typeutil.Callee(c.TypesInfo, node)) != "" {
						pending = node.Args
					}
				case *ast.Ident:
					if name := apiName(c.TypesInfo.Uses[node]); name != "" {
						uses = append(uses, apiUse{name, node, c.TypesInfo.Instances[node].TypeArgs, pending, decl})
						pending = nil
					}
				}
			}
		}
	}
	return uses
}

func (c *checker) constant(expr ast.Expr) (string, bool) {
	if value := c.TypesInfo.Types[expr].Value; value != nil && value.Kind() == constant.String {
		return constant.StringVal(value), true
	}
	return "", false
}

// readOptions learns the key functions and middleware that this package
// registers. Any other package may register more.
func (c *checker) readOptions(uses []apiUse) {
	c.rules = service.Rules{OpenFuncs: true, Funcs: map[string]shape.Signature{}}
	var ambiguous []string
	for _, use := range uses {
		if len(use.args) != 2 {
			continue
		}
		name, known := c.constant(use.args[0])
		t := c.TypesInfo.TypeOf(use.args[1])
		if _, isFunc := t.Underlying().(*types.Signature); !known || !isFunc {
			continue
		}
		program := !c.inTest(use.ident.Pos()) // a test's builder is its own
		switch use.name {
		case "proxy.WithMiddleware":
			if program && name != lockTag && !slices.Contains(c.rules.Middleware, name) {
				c.rules.Middleware = append(c.rules.Middleware, name)
			}
		case "proxy.WithKeyFunc":
			sig := c.universe.Of(t).Signature()
			if err := keyexpr.CheckFunc(name, sig); err != nil {
				c.report(use.ident, "key function "+types.ExprString(use.args[0])+": "+err.Error())
			} else if other, ok := c.rules.Funcs[name]; !program || ok && !other.Identical(sig) {
				ambiguous = append(ambiguous, name)
			} else {
				c.rules.Funcs[name] = sig
			}
		}
	}
	for _, name := range ambiguous {
		delete(c.rules.Funcs, name)
	}
}

// wiring checks a call that makes a proxy or a guard, or runs under one.
func (c *checker) wiring(use apiUse) {
	switch use.name {
	case "proxy.New":
		var impl types.Type
		if len(use.args) == 2 {
			impl = c.TypesInfo.TypeOf(use.args[1])
		}
		c.pairing(use, use.typeArgs.At(0), impl)
	case "fxmodule.Proxy":
		c.pairing(use, use.typeArgs.At(0), use.typeArgs.At(1))
	case "Builder.Guard":
		if len(use.args) > 0 {
			c.guard(use, ast.Unparen(use.args[len(use.args)-1]))
		}
	case "proxy.Call":
		if message := outlives(c.universe.Of(use.typeArgs.At(0))); message != "" {
			c.report(use.ident, "proxy.Call: "+message)
		}
	}
}

// pairing checks a service against its implementation, which may be nil.
func (c *checker) pairing(use apiUse, svc, impl types.Type) {
	if _, generic := types.Unalias(svc).(*types.TypeParam); generic {
		return
	}
	if impl == types.Typ[types.UntypedNil] {
		c.report(use.ident, c.universe.Of(svc).String()+": the implementation is nil")
		impl = nil
	}
	if impl != nil && types.IsInterface(indirect(impl)) { // the value inside may have any methods
		impl = nil
	}
	report := c.check(svc, impl)
	c.service(svc, report, use.ident)
	for _, p := range report.Problems {
		if p.InImpl {
			c.problem(p, impl, use.ident)
		}
	}
	for _, fn := range report.Funcs {
		if fn.Locked && !fn.Broken {
			c.wireFamilies(use, fn.Use, svc)
		}
	}
	if impl != nil {
		c.siblings(svc, impl, use.ident)
	}
}

func (c *checker) guard(use apiUse, arg ast.Expr) {
	tag, known := c.constant(arg)
	if !known || c.silenced(use.ident) {
		return
	}
	_, families, problems := service.CheckGuard(tag)
	for _, p := range problems {
		c.report(arg, describe(p), rewrite(arg, string(p.Fix))...)
	}
	if problems == nil {
		c.wireFamilies(use, families, nil)
	}
}
