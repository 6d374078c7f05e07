package gen

import (
	"errors"
	"fmt"
	"go/types"
	"maps"
	"path"
	"strconv"
	"strings"
)

var errInvalid = errors.New("invalid type")

// A speller writes types as one declaration of a generated file must.
type speller struct {
	out     *output
	params  map[string]bool // the service's type parameters
	idents  map[string]bool // what local names must not shadow
	imports map[string]bool
	// err is the first reason why what was spelled would not compile.
	err error
}

func (o *output) speller(t *target) *speller {
	s := &speller{out: o, params: map[string]bool{}, imports: map[string]bool{}}
	for p := range t.typ.TypeParams().TypeParams() {
		s.params[p.Obj().Name()] = true
	}
	s.idents = maps.Clone(s.params)
	return s
}

// try runs spell, and forgets its imports if it fails.
func (s *speller) try(spell func()) error {
	kept := s.imports
	s.imports, s.err = map[string]bool{}, nil
	spell()
	err := s.err
	if err == nil {
		maps.Copy(kept, s.imports)
	}
	s.imports, s.err = kept, nil
	return err
}

func (s *speller) fail(err error) {
	if s.err == nil || errors.Is(err, errInvalid) {
		s.err = err
	}
}

// local returns a new name that shadows nothing spelled so far.
func (s *speller) local(name string) string {
	for s.idents[name] {
		name += "_"
	}
	return name
}

// qualified spells a package-level name, and imports its package.
func (s *speller) qualified(pkgPath, pkgName, name string) string {
	if pkgPath == s.out.pkg.PkgPath {
		s.idents[name] = true
		return name
	}
	as := s.out.importName(pkgPath, pkgName)
	s.imports[pkgPath], s.idents[as] = true, true
	return as + "." + name
}

// unreachable says why the generated file cannot name obj, or returns nil.
func (s *speller) unreachable(obj types.Object) error {
	here, name := s.out.pkg.Types, obj.Name()
	switch pkg := obj.Pkg(); {
	case strings.HasPrefix(name, "_Ctype_"):
		return fmt.Errorf("type C.%s comes from cgo", strings.TrimPrefix(name, "_Ctype_"))
	case (pkg == nil || pkg == here) && s.params[name]:
		return fmt.Errorf("a type parameter hides %s", name)
	case pkg == nil:
		if own := here.Scope().Lookup(name); own != nil && !types.Identical(own.Type(), obj.Type()) {
			return fmt.Errorf("the package redeclares %s", name)
		}
	case pkg == here:
	case !obj.Exported():
		return fmt.Errorf("%s.%s is not exported", pkg.Name(), name)
	case !s.out.canImport(pkg.Path()):
		return fmt.Errorf("%s is in an internal package", pkg.Path()+"."+name)
	}
	return nil
}

func (s *speller) name(obj types.Object, args *types.TypeList) string {
	if err := s.unreachable(obj); err != nil {
		s.fail(err)
		return ""
	}
	name := obj.Name()
	if pkg := obj.Pkg(); pkg != nil {
		name = s.qualified(pkg.Path(), pkg.Name(), name)
	} else {
		s.idents[name] = true
	}
	var list []string
	for arg := range args.Types() {
		list = append(list, s.spell(arg))
	}
	return name + bracket(list)
}

func (s *speller) predeclared(name string) string { return s.name(types.Universe.Lookup(name), nil) }

// member checks a field or method of a type literal: if it is not exported, the
// same text in another package is another type.
func (s *speller) member(obj types.Object) string {
	if !obj.Exported() && obj.Pkg() != s.out.pkg.Types {
		s.fail(fmt.Errorf("%s of package %s is not exported", obj.Name(), obj.Pkg().Name()))
	}
	return obj.Name()
}

func (s *speller) spell(t types.Type) string {
	switch t := t.(type) {
	case *types.Alias:
		if s.unreachable(t.Obj()) != nil || !valid(types.Unalias(t)) {
			return s.spell(t.Rhs())
		}
		return s.name(t.Obj(), t.TypeArgs())
	case *types.Named:
		return s.name(t.Obj(), t.TypeArgs())
	case *types.TypeParam:
		return t.Obj().Name()
	case *types.Pointer:
		return "*" + s.spell(t.Elem())
	case *types.Slice:
		return "[]" + s.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), s.spell(t.Elem()))
	case *types.Map:
		return "map[" + s.spell(t.Key()) + "]" + s.spell(t.Elem())
	case *types.Chan:
		elem := s.spell(t.Elem())
		if strings.HasPrefix(elem, "<-") {
			elem = "(" + elem + ")"
		}
		return map[types.ChanDir]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + elem
	case *types.Signature:
		return "func" + s.signature(t).text(nil)
	case *types.Struct:
		return s.structure(t)
	case *types.Interface:
		var parts []string
		for embedded := range t.EmbeddedTypes() {
			parts = append(parts, s.spell(embedded))
		}
		for m := range t.ExplicitMethods() {
			parts = append(parts, s.member(m)+s.signature(m.Signature()).text(nil))
		}
		return "interface{" + strings.Join(parts, "; ") + "}"
	case *types.Union:
		var terms []string
		for term := range t.Terms() {
			terms = append(terms, map[bool]string{true: "~"}[term.Tilde()]+s.spell(term.Type()))
		}
		return strings.Join(terms, " | ")
	case *types.Basic:
		if t.Kind() == types.UnsafePointer {
			return s.qualified("unsafe", "unsafe", "Pointer")
		}
		if valid(t) {
			return s.predeclared(t.Name())
		}
	}
	s.fail(errInvalid)
	return ""
}

func (s *speller) structure(t *types.Struct) string {
	fields := make([]string, t.NumFields())
	for i := range fields {
		name, typ := s.member(t.Field(i)), s.spell(t.Field(i).Type())
		base, _, _ := strings.Cut(strings.TrimPrefix(typ, "*"), "[")
		if fields[i] = typ; !t.Field(i).Embedded() {
			fields[i] = name + " " + typ
		} else if path.Ext("."+base) != "."+name {
			s.fail(fmt.Errorf("a struct embeds the alias %s, which is out of reach", name))
		}
		if tag := t.Tag(i); tag != "" {
			fields[i] += " " + strconv.Quote(tag)
		}
	}
	return "struct{" + strings.Join(fields, "; ") + "}"
}

// A signature is a spelled one. A variadic parameter appears as its slice.
type signature struct {
	params, results []string
	variadic        bool
}

func (s *speller) signature(t *types.Signature) signature {
	sig := signature{variadic: t.Variadic()}
	for v := range t.Params().Variables() {
		sig.params = append(sig.params, s.spell(v.Type()))
	}
	for v := range t.Results().Variables() {
		sig.results = append(sig.results, s.spell(v.Type()))
	}
	return sig
}

// text is what follows "func", with the parameters named unless names is nil.
func (sig signature) text(names []string) string {
	params := make([]string, len(sig.params))
	for i, typ := range sig.params {
		if params[i] = typ; sig.variadic && i == len(params)-1 {
			params[i] = "..." + strings.TrimPrefix(typ, "[]")
		}
		if names != nil {
			params[i] = names[i] + " " + params[i]
		}
	}
	return "(" + commas(params) + ") (" + commas(sig.results) + ")" // gofmt drops spare parentheses
}

// call passes args, one for each parameter, to fn.
func (sig signature) call(fn string, args []string) string {
	if sig.variadic {
		return fn + "(" + commas(args) + "...)"
	}
	return fn + "(" + commas(args) + ")"
}

func commas(list []string) string { return strings.Join(list, ", ") }

func bracket(list []string) string {
	if len(list) == 0 {
		return ""
	}
	return "[" + commas(list) + "]"
}
