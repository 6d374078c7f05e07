package gen

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/build"
	"go/build/constraint"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"

	"github.com/taglock/taglock/internal/service"
	"github.com/taglock/taglock/internal/shape"
	"github.com/taglock/taglock/internal/shape/gotypes"
)

// A target is a service struct to write code for.
type target struct {
	directives
	typ   *types.Named
	funcs []service.Func
	// open names the fields that are functions or not, as a type argument decides.
	open []string
}

// A scanner finds the services of one package.
type scanner struct {
	pkg      *packages.Package
	universe gotypes.Universe
	declared map[string]int // how often each package-level name is
	outputs  map[string]*output
}

// scan returns the files that pkg needs.
func scan(pkg *packages.Package) ([]*output, error) {
	for _, err := range pkg.Errors {
		if err.Kind == packages.ParseError { // a service may be in the part that was not read
			return nil, err
		}
	}
	s := &scanner{pkg: pkg, declared: map[string]int{}, outputs: map[string]*output{}}
	for _, file := range pkg.Syntax {
		if file.Name.Name != pkg.Name {
			return nil, fmt.Errorf("%s holds both package %s and package %s: keep one", pkg.Dir, pkg.Name, file.Name.Name)
		}
		countNames(s.declared, file)
	}
	var errs []error
	for _, file := range pkg.Syntax {
		errs = append(errs, s.file(file)...)
	}
	if len(s.outputs) == 0 {
		return nil, errors.Join(errs...)
	}
	// An import must not take a name that the package declares in another build.
	for _, path := range pkg.IgnoredFiles {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err == nil && file.Name.Name == pkg.Name {
			countNames(s.declared, file)
		}
	}
	return slices.SortedFunc(maps.Values(s.outputs), func(a, b *output) int { return cmp.Compare(a.path, b.path) }), errors.Join(errs...)
}

func (s *scanner) file(file *ast.File) (errs []error) {
	var out *output
	placed := map[*ast.Comment]bool{}
	for spec, doc := range typeSpecs(file) {
		t, err := s.target(spec, doc)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s: %s: %w", s.pkg.Fset.Position(spec.Pos()), spec.Name, err))
		} else if t == nil {
			continue
		}
		for _, c := range doc {
			placed[c] = true
		}
		if t != nil && (!t.reflect || t.adapters != nil) {
			if out == nil {
				out = s.output(file)
			}
			out.targets = append(out.targets, t)
		}
	}
	for _, group := range file.Comments {
		for _, c := range group.List {
			if verb, _, ok := directive(c); ok && !placed[c] {
				errs = append(errs, fmt.Errorf("%s: //taglock:%s belongs directly above a package-level struct with a lock tag on a function field",
					s.pkg.Fset.Position(c.Pos()), verb))
			}
		}
	}
	return errs
}

// target returns nil for a type that is no service.
func (s *scanner) target(spec *ast.TypeSpec, doc []*ast.Comment) (*target, error) {
	obj, ok := s.pkg.Types.Scope().Lookup(spec.Name.Name).(*types.TypeName)
	if !ok || obj.Pos() != spec.Pos() {
		return nil, nil
	}
	named, ok := obj.Type().(*types.Named)
	if _, isStruct := obj.Type().Underlying().(*types.Struct); !ok || !isStruct {
		return nil, nil
	}
	typ := s.universe.Of(named)
	var tagged bool
	var broken error
	var open []string
	for _, m := range shape.Members(typ) {
		under := gotypes.Type(m.Type).Underlying()
		_, isFunc := under.(*types.Signature)
		_, locked := m.Tag.Lookup("lock")
		tagged = tagged || locked && !m.Hidden && (isFunc || !valid(under))
		if _, isParam := gotypes.Type(m.Type).(*types.TypeParam); isParam && m.Exported() && !m.Hidden {
			open = append(open, m.Name)
		}
		if broken == nil && (m.Exported() || m.Embedded) && !valid(under) {
			broken = unresolved(s.pkg, m.Name)
		}
	}
	if !tagged {
		return nil, nil
	}
	if broken != nil {
		return nil, broken
	}
	d, err := parseDirectives(obj.Name(), doc)
	if err != nil {
		return nil, err
	}
	if _, index, _ := types.LookupFieldOrMethod(named, true, nil, wrappersMethod); len(index) == 1 && !d.reflect {
		return nil, fmt.Errorf("it declares %s, which generated code needs: rename or remove that", wrappersMethod)
	}
	for _, a := range d.adapters {
		for _, name := range []string{a.name, a.constructor()} {
			if s.declared[name] > 1 { // one is the stand-in
				return nil, fmt.Errorf("the package already declares %s: write //taglock:adapter name=ANOTHER", name)
			}
		}
	}
	// Mistakes in tags are left to vet and start-up: the code does not depend on them.
	return &target{d, named, service.Check(typ, nil, service.Rules{OpenFuncs: true}).Funcs, open}, nil
}

func valid(t types.Type) bool { return t != types.Typ[types.Invalid] }

// unresolved explains a field whose type has an error.
func unresolved(pkg *packages.Package, field string) error {
	cause := "mend the package that declares it"
	// Soft errors, such as unused imports, come of dropping the function bodies.
	if i := slices.IndexFunc(pkg.TypeErrors, func(e types.Error) bool { return !e.Soft }); i >= 0 {
		cause = pkg.TypeErrors[i].Error()
	}
	return fmt.Errorf("the type of field %s does not compile: %s", field, cause)
}

// output returns the generated file that is built whenever file is.
func (s *scanner) output(file *ast.File) *output {
	source := s.pkg.Fset.File(file.Pos()).Name()
	when := buildConstraint(file)
	if !slices.Contains(s.pkg.GoFiles, source) { // cgo's rewriting of it
		source = s.pkg.Fset.Position(file.Package).Filename
		if cgo := (&constraint.TagExpr{Tag: "cgo"}); when == nil {
			when = cgo
		} else {
			when = &constraint.AndExpr{X: when, Y: cgo}
		}
	}
	name := mainFile
	switch base := filepath.Base(source); {
	case when != nil || namesPlatform(base):
		name = constrainedPrefix + base
	case s.pkg.ForTest != "" && s.pkg.ForTest != s.pkg.PkgPath:
		name = externalTestFile
	case strings.HasSuffix(base, "_test.go"):
		name = testFile
	}
	if s.outputs[name] == nil {
		s.outputs[name] = &output{path: filepath.Join(s.pkg.Dir, name), when: when, pkg: s.pkg, declared: s.declared}
	}
	return s.outputs[name]
}

func buildConstraint(file *ast.File) constraint.Expr {
	for _, group := range file.Comments {
		for _, c := range group.List {
			if c.Pos() < file.Package && constraint.IsGoBuild(c.Text) {
				expr, _ := constraint.Parse(c.Text) // the go command has accepted it
				return expr
			}
		}
	}
	return nil
}

// namesPlatform reports whether a file's name ends in a GOOS or GOARCH.
func namesPlatform(name string) bool {
	nowhere := build.Context{GOOS: "none", GOARCH: "none", OpenFile: func(string) (io.ReadCloser, error) {
		return io.NopCloser(strings.NewReader("package p")), nil
	}}
	match, _ := nowhere.MatchFile("", name)
	return !match
}
