package gen

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
)

func (c Config) packages(mode packages.LoadMode) *packages.Config {
	cfg := &packages.Config{Mode: mode | packages.NeedName | packages.NeedFiles, Dir: c.Dir}
	if c.Tags != "" {
		cfg.BuildFlags = []string{"-tags=" + c.Tags}
	}
	return cfg
}

// directories finds the packages that match patterns, whether they compile or not.
func (c Config) directories(patterns []string) ([]string, error) {
	pkgs, err := packages.Load(c.packages(0), patterns...)
	if err != nil {
		return nil, err
	}
	dirs := map[string]bool{}
	for _, pkg := range pkgs {
		if pkg.Dir != "" && exists(pkg.Dir) {
			dirs[pkg.Dir] = true
		} else if len(pkg.Errors) > 0 {
			return nil, errors.New(pkg.Errors[0].Msg)
		}
	}
	if len(dirs) == 0 {
		return nil, fmt.Errorf("no package matches %s: name packages of a Go module, such as ./... for all", strings.Join(patterns, " "))
	}
	return slices.Sorted(maps.Keys(dirs)), nil
}

// load type-checks the declarations in dirs, test files included, as if the
// hidden files were not there. Dependencies are read from source too, so nothing
// is compiled and nothing needs to compile.
func (c Config) load(dirs []string, hidden map[string][]byte) ([]*packages.Package, error) {
	cfg := c.packages(packages.NeedImports | packages.NeedDeps | packages.NeedTypes | packages.NeedSyntax | packages.NeedForTest)
	cfg.Tests, cfg.ParseFile, cfg.Overlay = true, parseDeclarations, map[string][]byte{}
	for path := range hidden {
		cfg.Overlay[path] = []byte("//go:build ignore && !ignore\n\npackage hidden\n")
	}
	pkgs, err := packages.Load(cfg, dirs...)
	if err != nil {
		return nil, err
	}
	// A package that has tests comes twice. The variant with them has every file.
	widest := map[string]*packages.Package{}
	for _, pkg := range pkgs {
		testMain := pkg.Name == "main" && strings.HasSuffix(pkg.ID, ".test")
		if !testMain && len(pkg.GoFiles) > 0 && (pkg.ForTest != "" || widest[pkg.PkgPath] == nil) {
			widest[pkg.PkgPath] = pkg
		}
	}
	return slices.SortedFunc(maps.Values(widest), func(a, b *packages.Package) int { return strings.Compare(a.ID, b.ID) }), nil
}

// parseDeclarations parses a file without its function bodies, and with empty
// stand-ins for its adapters, which signatures may mention before they exist.
func parseDeclarations(fset *token.FileSet, name string, src []byte) (*ast.File, error) {
	const mode = parser.ParseComments | parser.SkipObjectResolution
	file, err := parser.ParseFile(fset, name, src, mode)
	if err != nil {
		return file, err
	}
	if stubs := adapterStubs(fset.File(file.Pos()), file, src); stubs != "" {
		file, err = parser.ParseFile(fset, name, string(src)+stubs, mode)
	}
	for _, decl := range file.Decls {
		if fn, ok := decl.(*ast.FuncDecl); ok {
			fn.Body = nil
		}
	}
	return file, err
}

// countNames adds the names that file declares in its package's scope.
func countNames(counts map[string]int, file *ast.File) {
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			if decl.Recv == nil {
				counts[decl.Name.Name]++
			}
		case *ast.GenDecl:
			for _, spec := range decl.Specs {
				switch spec := spec.(type) {
				case *ast.TypeSpec:
					counts[spec.Name.Name]++
				case *ast.ValueSpec:
					for _, name := range spec.Names {
						counts[name.Name]++
					}
				}
			}
		}
	}
}
