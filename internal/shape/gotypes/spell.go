package gotypes

import (
	"fmt"
	"go/types"
	"strconv"
	"strings"
)

// A speller writes types as reflect does, which go/types cannot be told to do.
// The spelling of a service is the default family of its locks.
type speller struct {
	// inArgs is true within type arguments, where reflect writes import paths.
	inArgs bool
}

// path is a package's import path at run time.
func path(pkg *types.Package) string {
	switch {
	case pkg == nil:
		return ""
	case pkg.Name() == "main":
		return "main"
	}
	return pkg.Path()
}

func typeName(t *types.Named) string {
	if t.TypeArgs().Len() == 0 {
		return t.Obj().Name()
	}
	var args []string
	for arg := range t.TypeArgs().Types() {
		args = append(args, speller{inArgs: true}.spell(arg))
	}
	return t.Obj().Name() + "[" + strings.Join(args, ",") + "]"
}

func (s speller) qualify(pkg *types.Package, name string) string {
	switch {
	case pkg == nil:
		return name
	case s.inArgs:
		return path(pkg) + "." + name
	}
	return pkg.Name() + "." + name
}

func (s speller) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Basic:
		return types.Typ[t.Kind()].String() // byte is uint8
	case *types.Named:
		return s.qualify(t.Obj().Pkg(), typeName(t))
	case *types.Pointer:
		return "*" + s.spell(t.Elem())
	case *types.Slice:
		return "[]" + s.spell(t.Elem())
	case *types.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), s.spell(t.Elem()))
	case *types.Map:
		return "map[" + s.spell(t.Key()) + "]" + s.spell(t.Elem())
	case *types.Chan:
		return [...]string{types.SendRecv: "chan ", types.SendOnly: "chan<- ", types.RecvOnly: "<-chan "}[t.Dir()] + s.spell(t.Elem())
	case *types.Signature:
		return "func" + s.signature(t)
	case *types.Struct:
		return braces("struct", s.fields(t))
	case *types.Interface:
		var methods []string
		for m := range t.Methods() {
			name := m.Name()
			if !m.Exported() {
				name = s.qualify(m.Pkg(), name)
			}
			methods = append(methods, name+s.signature(m.Signature()))
		}
		return braces("interface", methods)
	default:
		return t.String()
	}
}

func (s speller) fields(t *types.Struct) []string {
	fields := make([]string, t.NumFields())
	for i := range fields {
		f := t.Field(i)
		if fields[i] = s.spell(f.Type()); !f.Embedded() {
			fields[i] = f.Name() + " " + fields[i]
		}
		if tag := t.Tag(i); tag != "" {
			fields[i] += " " + strconv.Quote(tag)
		}
	}
	return fields
}

func (s speller) signature(t *types.Signature) string {
	params, results := s.tuple(t.Params()), s.tuple(t.Results())
	if last := len(params) - 1; t.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	text := "(" + strings.Join(params, ", ") + ") "
	if len(results) > 1 {
		return text + "(" + strings.Join(results, ", ") + ")"
	}
	return strings.TrimSpace(text + strings.Join(results, ""))
}

func (s speller) tuple(t *types.Tuple) []string {
	var spelt []string
	for v := range t.Variables() {
		spelt = append(spelt, s.spell(v.Type()))
	}
	return spelt
}

func braces(keyword string, parts []string) string {
	if len(parts) == 0 {
		return keyword + " {}"
	}
	return keyword + " { " + strings.Join(parts, "; ") + " }"
}
