package gen

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"go/build/constraint"
	"go/format"
	"go/types"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/tools/go/packages"
)

// An output is one generated file.
type output struct {
	path     string
	when     constraint.Expr // nil if it is always built
	pkg      *packages.Package
	declared map[string]int
	targets  []*target

	body    bytes.Buffer
	notes   []string
	names   map[string]string // of imports, by path
	renamed map[string]bool   // the paths whose name is not the package's own
	taken   map[string]bool   // by imports and type parameters
	imports map[string]bool   // the paths that body uses
}

func (o *output) printf(format string, args ...any) { fmt.Fprintf(&o.body, format+"\n", args...) }

func (o *output) render() ([]byte, error) {
	o.names, o.renamed, o.taken, o.imports = map[string]string{}, map[string]bool{}, map[string]bool{}, map[string]bool{}
	slices.SortFunc(o.targets, func(a, b *target) int { return cmp.Compare(a.typ.Obj().Name(), b.typ.Obj().Name()) })
	for _, t := range o.targets {
		maps.Copy(o.taken, o.speller(t).params)
	}
	// These two come first, to keep their usual names.
	o.importName("context", "context")
	o.importName(proxyPath, "proxy")

	var errs []error
	for _, t := range o.targets {
		if err := o.service(t); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", o.where(t), err))
		}
	}
	if errs != nil {
		return nil, errors.Join(errs...)
	}

	var file bytes.Buffer
	fmt.Fprintf(&file, "%s\n\n", header)
	if o.when != nil {
		fmt.Fprintf(&file, "//go:build %s\n\n", o.when)
	}
	fmt.Fprintf(&file, "package %s\n\n%s%s", o.pkg.Name, o.importBlock(), o.body.Bytes())
	content, err := format.Source(file.Bytes())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", o.path, err)
	}
	return content, nil
}

func (o *output) where(t *target) string {
	return fmt.Sprintf("%s: %s", o.pkg.Fset.Position(t.typ.Obj().Pos()), t.typ.Obj().Name())
}

func (o *output) service(t *target) error {
	if !t.reflect {
		if err := o.wrappers(t); err != nil {
			return err
		}
	}
	for _, a := range t.adapters {
		if err := o.adapter(t, a); err != nil {
			return err
		}
	}
	return nil
}

// importName returns the name by which the file knows a package.
func (o *output) importName(pkgPath, pkgName string) string {
	if name, ok := o.names[pkgPath]; ok {
		return name
	}
	name := pkgName
	for n := 2; o.taken[name] || o.declared[name] > 0 || types.Universe.Lookup(name) != nil; n++ {
		name = pkgName + strconv.Itoa(n)
	}
	o.names[pkgPath], o.renamed[pkgPath], o.taken[name] = name, name != pkgName, true
	return name
}

// canImport applies the go command's rule for internal packages.
func (o *output) canImport(pkgPath string) bool {
	i := strings.LastIndex("/"+pkgPath+"/", "/internal/")
	return i < 0 || i > 0 && strings.HasPrefix(cmp.Or(o.pkg.ForTest, o.pkg.PkgPath)+"/", pkgPath[:i])
}

func (o *output) importBlock() string {
	if len(o.imports) == 0 {
		return ""
	}
	var standard, others string
	for _, pkgPath := range slices.Sorted(maps.Keys(o.imports)) {
		line := strconv.Quote(pkgPath) + "\n"
		if name := o.names[pkgPath]; name != path.Base(pkgPath) || o.renamed[pkgPath] {
			line = name + " " + line
		}
		if root, _, _ := strings.Cut(pkgPath, "/"); strings.Contains(root, ".") {
			others += line
		} else {
			standard += line
		}
	}
	return "import (\n" + standard + "\n" + others + ")\n"
}

// typeParams names the type parameters of a service, the blank ones too.
func (s *speller) typeParams(t *target) (names []string) {
	for p := range t.typ.TypeParams().TypeParams() {
		name := p.Obj().Name()
		if name == "_" {
			name = s.local("T" + strconv.Itoa(p.Index()+1))
		}
		names = append(names, name)
	}
	return names
}
