// Package vet finds mistakes in the use of taglock before the program runs.
//
// [Analyzer] is what `taglock vet` runs. It can join any other driver of
// go/analysis. See docs/vet.md for what it reports.
package vet

import (
	"go/ast"
	"go/build"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/tools/go/analysis"

	"github.com/taglock/taglock/internal/service"
	"github.com/taglock/taglock/internal/shape/gotypes"
)

const (
	module       = "github.com/taglock/taglock"
	proxyPackage = module + "/proxy"
	fxPackage    = module + "/fxmodule"
	lockTag      = "lock"
)

// Analyzer reports what start-up would refuse, and the mistakes that start-up
// cannot see: misleading names, calls that bypass the proxy, and work that
// outlives its lock.
var Analyzer = &analysis.Analyzer{
	Name: "taglock",
	Doc: `check lock tags, and the code that uses them

It reports what start-up would refuse, names in a tag that disagree with the
function's parameters, direct calls of a guarded method from outside its lock,
and transactions, rows and iterators that would outlive a lock.

A comment //taglock:ignore silences the reports on its line or, if it stands
alone, on the next.`,
	URL:       "https://" + module + "/blob/main/docs/vet.md",
	Run:       run,
	FactTypes: []analysis.Fact{new(reportedFact), new(familiesFact), new(methodsFact)},
}

// A checker is the state of one package's analysis.
type checker struct {
	*analysis.Pass
	universe gotypes.Universe
	rules    service.Rules
	wired    bool // the package imports taglock

	structs []*ast.TypeSpec
	fields  map[*types.Var]*ast.Field
	funcs   map[*types.Func]*ast.FuncDecl

	ignored  map[line]bool
	reported map[report]bool
	byField  map[*types.Var][]string // the messages about each field of this package

	families families
	methods  map[*types.TypeName]*methodsFact
	calls    map[string]*ast.SelectorExpr // by call.Position
}

func run(pass *analysis.Pass) (any, error) {
	if isStandard(pass) {
		return nil, nil
	}
	c := &checker{
		Pass:     pass,
		wired:    slices.ContainsFunc(pass.Pkg.Imports(), func(p *types.Package) bool { return p.Path() == proxyPackage || p.Path() == fxPackage }),
		fields:   map[*types.Var]*ast.Field{},
		funcs:    map[*types.Func]*ast.FuncDecl{},
		ignored:  map[line]bool{},
		reported: map[report]bool{},
		byField:  map[*types.Var][]string{},
		methods:  map[*types.TypeName]*methodsFact{},
		calls:    map[string]*ast.SelectorExpr{},
	}
	for _, file := range pass.Files {
		c.index(file)
		c.readDirectives(file)
	}
	c.summarize()
	c.importFamilies()
	uses := c.apiUses()
	c.readOptions(uses)
	for _, spec := range c.structs {
		c.declaration(spec)
	}
	for _, use := range uses {
		c.wiring(use)
	}

	for field, messages := range c.byField {
		pass.ExportObjectFact(field, &reportedFact{messages})
	}
	for name, fact := range c.methods {
		if fact.matters() {
			pass.ExportObjectFact(name, fact)
		}
	}
	if len(c.families.wired) > 0 {
		pass.ExportPackageFact(&familiesFact{c.families.wired})
	}
	return nil, nil
}

// isStandard spots the standard library, which has no services. It only saves time.
func isStandard(pass *analysis.Pass) bool {
	root := filepath.Join(build.Default.GOROOT, "src") + string(filepath.Separator)
	return len(pass.Files) == 0 || build.Default.GOROOT != "" && strings.HasPrefix(pass.Fset.File(pass.Files[0].FileStart).Name(), root)
}

// index finds the syntax of a file's structs, fields and functions.
func (c *checker) index(file *ast.File) {
	for node := range ast.Preorder(file) {
		switch node := node.(type) {
		case *ast.FuncDecl:
			if fn, ok := c.TypesInfo.Defs[node.Name].(*types.Func); ok && node.Body != nil {
				c.funcs[fn] = node
			}
		case *ast.TypeSpec:
			if _, ok := node.Type.(*ast.StructType); ok {
				c.structs = append(c.structs, node)
			}
		case *ast.StructType:
			t, ok := c.TypesInfo.TypeOf(node).(*types.Struct)
			if !ok {
				continue
			}
			i := 0
			for _, field := range node.Fields.List {
				for range max(1, len(field.Names)) {
					c.fields[t.Field(i)] = field
					i++
				}
			}
		}
	}
}

func (c *checker) inTest(pos token.Pos) bool {
	return strings.HasSuffix(c.Fset.File(pos).Name(), "_test.go")
}

// indirect returns what t points to, or else t, without aliases.
func indirect(t types.Type) types.Type {
	if p, ok := t.Underlying().(*types.Pointer); ok {
		t = p.Elem()
	}
	return types.Unalias(t)
}

// typeName returns the declaration of t or of what it points to, if it has one.
func typeName(t types.Type) *types.TypeName {
	if named, ok := indirect(t).(*types.Named); ok {
		return named.Origin().Obj()
	}
	return nil
}

// fieldsOn lists the fields that an index path leads through.
func fieldsOn(t types.Type, index []int) []*types.Var {
	fields := make([]*types.Var, len(index))
	for i, at := range index {
		field := indirect(t).Underlying().(*types.Struct).Field(at)
		fields[i], t = field.Origin(), field.Type()
	}
	return fields
}
