package vet

import (
	"go/ast"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/types/typeutil"

	"github.com/taglock/taglock/internal/service"
	"github.com/taglock/taglock/internal/shape/gotypes"
)

// wrappersMethod returns the method that taglock gen wrote for t itself, if any.
func wrappersMethod(t types.Type) *types.Func {
	found, index, _ := types.LookupFieldOrMethod(t, true, nil, "TaglockWrappers")
	if method, ok := found.(*types.Func); ok && len(index) == 1 {
		return method.Origin()
	}
	return nil
}

// staleWrappers reports fields that were added or had their parameters renamed
// since taglock gen ran. Other changes keep its output from compiling.
func (c *checker) staleWrappers(t types.Type, report service.Report, at ast.Node) {
	decl := c.funcs[wrappersMethod(t)]
	if decl == nil {
		return
	}
	recorded := map[string][]string{}
	for node := range ast.Preorder(decl.Body) {
		call, ok := node.(*ast.CallExpr)
		if !ok || !strings.HasPrefix(apiName(typeutil.Callee(c.TypesInfo, call)), "proxy.Wrap") {
			continue
		}
		params := call.Args[1:] // of WrapReflected; Wrap has them in a slice
		if len(params) > 0 {
			if list, ok := params[0].(*ast.CompositeLit); ok {
				params = list.Elts
			}
		}
		names := make([]string, len(params))
		for i, param := range params {
			names[i], _ = c.constant(param)
		}
		field, _ := c.constant(call.Args[0])
		recorded[field] = names
	}
	s := c.universe.Of(t)
	declared := gotypes.ParamNames(s)
	same := func(a, b string) bool { return a == b || isBlank(a) && isBlank(b) }
	for _, fn := range report.Funcs {
		if names, ok := recorded[fn.Name]; !ok || !slices.EqualFunc(names, declared[fn.Name], same) {
			c.problem(&service.Problem{
				Type: s.String(), Field: fn.Name, Index: fn.Index, Message: "the generated code does not fit this field: run taglock gen",
			}, t, at)
		}
	}
}
