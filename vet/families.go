package vet

import (
	"go/ast"
	"go/types"
	"strings"

	"github.com/taglock/taglock/internal/service"
)

// A familiesFact has the first use of each family by the proxies and guards that
// a package makes, or those that it imports.
type familiesFact struct{ Claims []claim }

func (*familiesFact) AFact() {}

// A claim is what one use asks of one family.
type claim struct {
	Where   string
	Family  service.Family
	Backend string
	Permits int
}

func (c claim) use() service.Use {
	return service.Use{Type: c.Where, Families: []service.Family{c.Family}, Backend: c.Backend, Permits: c.Permits}
}

// families finds conflicts. A program has one builder, and each test its own.
type families struct {
	program service.Families
	tests   map[ast.Node]*service.Families
	wired   []claim
	claimed map[string]bool // the families in wired
}

// builder returns the families that a use within a declaration joins.
func (c *checker) builder(decl ast.Node) *service.Families {
	f := &c.families
	if !c.inTest(decl.Pos()) {
		return &f.program
	}
	if f.tests[decl] == nil {
		f.tests[decl] = new(service.Families)
	}
	return f.tests[decl]
}

func (f *families) pass(c claim) {
	if !f.claimed[c.Family.Name] {
		f.claimed[c.Family.Name], f.wired = true, append(f.wired, c)
	}
}

// importFamilies reports conflicts between packages at the import that brings
// the two together.
func (c *checker) importFamilies() {
	c.families = families{tests: map[ast.Node]*service.Families{}, claimed: map[string]bool{}}
	seen := map[*types.Package]bool{}
	for _, file := range c.Files {
		for _, spec := range file.Imports {
			name := c.TypesInfo.PkgNameOf(spec)
			if name == nil || seen[name.Imported()] || c.inTest(spec.Pos()) {
				continue
			}
			seen[name.Imported()] = true
			var fact familiesFact
			c.ImportPackageFact(name.Imported(), &fact)
			for _, claim := range fact.Claims {
				for _, p := range c.families.program.Check(claim.use()) {
					c.report(spec, describe(p))
				}
				c.families.pass(claim)
			}
		}
	}
}

// onBuilder gives the default backend one name, as a builder does.
func onBuilder(u service.Use) service.Use {
	if u.Backend == "default" {
		u.Backend = ""
	}
	return u
}

// declareFamilies checks a service against the others of its package.
func (c *checker) declareFamilies(t types.Type, report service.Report, at ast.Node) {
	for _, fn := range report.Funcs {
		if !fn.Locked || fn.Broken {
			continue
		}
		// The copy leaves out the claim to be proxied: the struct may only be embedded.
		u := service.Use{Type: fn.Use.Type, Field: fn.Name, Index: fn.Index, Families: fn.Use.Families, Backend: fn.Use.Backend, Permits: fn.Use.Permits}
		for _, p := range c.builder(at).Check(onBuilder(u)) {
			c.problem(p, t, at)
		}
	}
}

// wireFamilies adds a guard, or a field of a service that is proxied.
func (c *checker) wireFamilies(at apiUse, u service.Use, svc types.Type) {
	u = onBuilder(u)
	problems := c.builder(at.decl).Check(u)
	for _, p := range problems {
		c.problem(p, svc, at.ident)
	}
	if problems != nil || c.inTest(at.decl.Pos()) {
		return
	}
	for _, family := range u.Families {
		c.families.pass(claim{strings.TrimSuffix(u.Type+"."+u.Field, "."), family, u.Backend, u.Permits})
	}
}
