// Package gotypes describes the types of source code as [shape.Type], for the
// analyzer and the generator. Programs that only take locks do not link it.
package gotypes

import (
	"go/token"
	"go/types"
	"reflect"

	"golang.org/x/tools/go/types/typeutil"

	"github.com/taglock/taglock/internal/shape"
)

// A Universe makes types that can be compared with each other. Its zero value is
// ready. Neither it nor its types are safe for concurrent use.
type Universe struct {
	ids     typeutil.Map // to the first of each set of identical types
	methods typeutil.MethodSetCache
}

// Of describes a type of the source.
func (u *Universe) Of(t types.Type) shape.Type { return source{u, types.Unalias(t)} }

// Type undoes [Universe.Of]. It panics on a Type from elsewhere.
func Type(t shape.Type) types.Type { return t.(source).t }

// ParamNames returns what service.Rules.ParamNames wants for struct t: by
// function field, the declared names of the parameters after the context.
func ParamNames(t shape.Type) map[string][]string {
	names := map[string][]string{}
	if t.Kind() != reflect.Struct {
		return names
	}
	for _, m := range shape.Members(t) {
		sig, ok := Type(m.Type).Underlying().(*types.Signature)
		if !ok || m.Hidden {
			continue
		}
		for i, param := range m.Type.Signature().Params {
			if i > 0 || !shape.Is(param, "context", "Context") {
				names[m.Name] = append(names[m.Name], sig.Params().At(i).Name())
			}
		}
	}
	return names
}

type source struct {
	u *Universe
	t types.Type
}

func (s source) String() string      { return speller{}.spell(s.t) }
func (s source) Pointer() shape.Type { return s.u.Of(types.NewPointer(s.t)) }
func (s source) Key() shape.Type     { return s.u.Of(s.t.Underlying().(*types.Map).Key()) }

func (s source) Elem() shape.Type {
	return s.u.Of(s.t.Underlying().(interface{ Elem() types.Type }).Elem())
}

func (s source) AssignableTo(u shape.Type) bool {
	return isParam(s.t) || types.AssignableTo(s.t, Type(u))
}

func (s source) Name() (pkgPath, name string) {
	switch t := s.t.(type) {
	case *types.Named:
		return path(t.Obj().Pkg()), typeName(t)
	case *types.Basic:
		if t.Kind() == types.UnsafePointer {
			return "unsafe", t.Name()
		}
		return "", s.String()
	}
	return "", ""
}

func (s source) ID() any {
	id := s.u.ids.At(s.t)
	if id == nil {
		id = s.t
		s.u.ids.Set(s.t, id)
	}
	return id
}

var basicKinds = map[types.BasicKind]reflect.Kind{
	types.Bool: reflect.Bool, types.String: reflect.String, types.UnsafePointer: reflect.UnsafePointer,
	types.Int: reflect.Int, types.Int8: reflect.Int8, types.Int16: reflect.Int16, types.Int32: reflect.Int32, types.Int64: reflect.Int64,
	types.Uint: reflect.Uint, types.Uint8: reflect.Uint8, types.Uint16: reflect.Uint16, types.Uint32: reflect.Uint32, types.Uint64: reflect.Uint64,
	types.Uintptr: reflect.Uintptr, types.Float32: reflect.Float32, types.Float64: reflect.Float64,
	types.Complex64: reflect.Complex64, types.Complex128: reflect.Complex128,
}

func (s source) Kind() reflect.Kind {
	switch t := s.t.Underlying().(type) {
	case *types.Basic:
		return basicKinds[t.Kind()]
	case *types.Array:
		return reflect.Array
	case *types.Chan:
		return reflect.Chan
	case *types.Signature:
		return reflect.Func
	case *types.Interface:
		return reflect.Interface
	case *types.Map:
		return reflect.Map
	case *types.Pointer:
		return reflect.Pointer
	case *types.Slice:
		return reflect.Slice
	case *types.Struct:
		return reflect.Struct
	}
	return reflect.Invalid
}

func (s source) Fields() []shape.Field {
	t := s.t.Underlying().(*types.Struct)
	fields := make([]shape.Field, t.NumFields())
	for i := range fields {
		f := t.Field(i)
		fields[i] = shape.Field{Name: f.Name(), Type: s.u.Of(f.Type()), Tag: reflect.StructTag(t.Tag(i)), Embedded: f.Embedded()}
	}
	return fields
}

func (s source) Signature() shape.Signature {
	t := s.t.Underlying().(*types.Signature)
	sig := shape.Signature{Variadic: t.Variadic()}
	for v := range t.Params().Variables() {
		sig.Params = append(sig.Params, s.u.Of(v.Type()))
	}
	for v := range t.Results().Variables() {
		sig.Results = append(sig.Results, s.u.Of(v.Type()))
	}
	return sig
}

func (s source) Methods() []string {
	if isParam(s.t) {
		return nil
	}
	var names []string
	for m := range s.u.methods.MethodSet(s.t).Methods() {
		if m.Obj().Exported() {
			names = append(names, m.Obj().Name())
		}
	}
	return names
}

func (s source) Method(name string) (shape.Signature, bool) {
	if isParam(s.t) || !token.IsExported(name) {
		return shape.Signature{}, false
	}
	m := s.u.methods.MethodSet(s.t).Lookup(nil, name)
	if m == nil {
		return shape.Signature{}, false
	}
	return s.u.Of(m.Type()).Signature(), true
}

func isParam(t types.Type) bool {
	_, ok := t.(*types.TypeParam)
	return ok
}
