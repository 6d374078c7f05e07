// Package shape describes Go types in as much detail as checking a lock tag
// needs, so that the same checks can run on reflect at start-up and on go/types
// in the analyzer.
package shape

import (
	"go/token"
	"reflect"
	"slices"
	"strings"
)

// A Type is a Go type, with aliases resolved.
type Type interface {
	// String spells the type as [reflect.Type.String] does.
	String() string
	// Name returns a defined type's import path and name, or else "", "". The
	// path of a predeclared type is empty.
	Name() (pkgPath, name string)
	// ID is comparable, and equal for identical types only.
	ID() any
	// Kind is that of the underlying type. A type parameter is an Interface
	// without methods: it is checked once it has a value.
	Kind() reflect.Kind
	// Elem is the element of a pointer, slice, array or map.
	Elem() Type
	// Key is the key of a map.
	Key() Type
	// Fields lists the fields that a struct declares.
	Fields() []Field
	// Signature describes a func.
	Signature() Signature
	// Methods names the exported methods in the type's method set.
	Methods() []string
	// Method finds one of Methods. Its signature has no receiver.
	Method(name string) (Signature, bool)
	// Pointer is the type of a pointer to this one.
	Pointer() Type
	// AssignableTo reports whether a value of this type can be passed as a u.
	AssignableTo(u Type) bool
}

// A Field is a field as its struct declares it.
type Field struct {
	Name     string
	Type     Type
	Tag      reflect.StructTag
	Embedded bool
}

// Exported reports whether other packages can use the field.
func (f Field) Exported() bool { return token.IsExported(f.Name) }

// A Signature describes a function. A variadic parameter appears as its slice.
type Signature struct {
	Params, Results []Type
	Variadic        bool
}

// Identical reports whether s and o have the same parameters and results.
func (s Signature) Identical(o Signature) bool {
	return s.Variadic == o.Variadic &&
		slices.EqualFunc(s.Params, o.Params, Identical) && slices.EqualFunc(s.Results, o.Results, Identical)
}

// ReturnsError reports whether the last result is an error.
func (s Signature) ReturnsError() bool {
	return len(s.Results) > 0 && Is(s.Results[len(s.Results)-1], "", "error")
}

// ReturnsValue reports whether the results are T or (T, error).
func (s Signature) ReturnsValue() bool {
	if s.ReturnsError() {
		return len(s.Results) == 2
	}
	return len(s.Results) == 1
}

func (s Signature) String() string {
	params := List(s.Params)
	if s.Variadic {
		last := s.Params[len(s.Params)-1]
		params = strings.TrimSuffix(params, last.String()) + "..." + last.Elem().String()
	}
	results := List(s.Results)
	if len(s.Results) > 1 {
		results = "(" + results + ")"
	}
	return strings.TrimSpace("func(" + params + ") " + results)
}

// List spells types with commas between them.
func List(types []Type) string {
	names := make([]string, len(types))
	for i, t := range types {
		names[i] = t.String()
	}
	return strings.Join(names, ", ")
}

// Identical reports whether a and b are the same type.
func Identical(a, b Type) bool { return a.ID() == b.ID() }

// Is reports whether t is the defined type of that import path and name.
func Is(t Type, pkgPath, name string) bool {
	p, n := t.Name()
	return p == pkgPath && n == name
}

// Indirect returns what t points to, or t if it is not a pointer.
func Indirect(t Type) Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

// Receiver returns the type with all the methods that a variable of type t has.
func Receiver(t Type) Type {
	if k := t.Kind(); k == reflect.Pointer || k == reflect.Interface {
		return t
	}
	return t.Pointer()
}

// A Member is a field of a struct, or of a struct embedded in it.
type Member struct {
	Field
	// Index leads to the field, as in [reflect.Value.FieldByIndex].
	Index []int
	// Via lists the embedded fields on the way, outermost first.
	Via []Field
	// Hidden is true if Go does not promote the field, because its name is also
	// used at the same or a lesser depth.
	Hidden bool
}

// Members flattens struct t, in the order of declaration.
func Members(t Type) []Member {
	var members []Member
	var walk func(s Type, index []int, via []Field)
	walk = func(s Type, index []int, via []Field) {
		for i, f := range s.Fields() {
			at := append(slices.Clip(index), i)
			members = append(members, Member{Field: f, Index: at, Via: via})
			if !f.Embedded {
				continue
			}
			inner := Indirect(f.Type)
			cycle := Identical(inner, t) || slices.ContainsFunc(via, func(v Field) bool { return Identical(Indirect(v.Type), inner) })
			if inner.Kind() == reflect.Struct && !cycle {
				walk(inner, at, append(slices.Clip(via), f))
			}
		}
	}
	walk(t, nil, nil)

	type rank struct{ depth, count int }
	top := make(map[string]rank, len(members))
	for _, m := range members {
		if r, seen := top[m.Name]; !seen || len(m.Via) < r.depth {
			top[m.Name] = rank{len(m.Via), 1}
		} else if len(m.Via) == r.depth {
			top[m.Name] = rank{r.depth, r.count + 1}
		}
	}
	for i, m := range members {
		hidden := top[m.Name] != rank{len(m.Via), 1}
		if !hidden && len(m.Via) > 0 {
			// The method set has the name only if a method outranks the field.
			_, hidden = t.Pointer().Method(m.Name)
		}
		members[i].Hidden = hidden
	}
	return members
}
