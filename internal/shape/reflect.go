package shape

import "reflect"

// Of describes a run-time type.
func Of(t reflect.Type) Type { return reflected{t} }

// Reflect undoes [Of]. It panics on a Type from elsewhere.
func Reflect(t Type) reflect.Type { return t.(reflected).t }

type reflected struct{ t reflect.Type }

func (r reflected) String() string           { return r.t.String() }
func (r reflected) Name() (string, string)   { return r.t.PkgPath(), r.t.Name() }
func (r reflected) ID() any                  { return r.t }
func (r reflected) Kind() reflect.Kind       { return r.t.Kind() }
func (r reflected) Elem() Type               { return Of(r.t.Elem()) }
func (r reflected) Key() Type                { return Of(r.t.Key()) }
func (r reflected) Pointer() Type            { return Of(reflect.PointerTo(r.t)) }
func (r reflected) AssignableTo(u Type) bool { return r.t.AssignableTo(Reflect(u)) }
func (r reflected) Signature() Signature     { return signature(r.t, 0) }

func (r reflected) Fields() []Field {
	fields := make([]Field, r.t.NumField())
	for i := range fields {
		f := r.t.Field(i)
		fields[i] = Field{Name: f.Name, Type: Of(f.Type), Tag: f.Tag, Embedded: f.Anonymous}
	}
	return fields
}

func (r reflected) Methods() []string {
	var names []string
	for m := range r.t.Methods() {
		if m.IsExported() {
			names = append(names, m.Name)
		}
	}
	return names
}

func (r reflected) Method(name string) (Signature, bool) {
	m, ok := r.t.MethodByName(name)
	switch {
	case !ok || !m.IsExported():
		return Signature{}, false
	case r.t.Kind() == reflect.Interface:
		return signature(m.Type, 0), true
	}
	return signature(m.Type, 1), true
}

func signature(fn reflect.Type, receivers int) Signature {
	s := Signature{Variadic: fn.IsVariadic()}
	for i := receivers; i < fn.NumIn(); i++ {
		s.Params = append(s.Params, Of(fn.In(i)))
	}
	for t := range fn.Outs() {
		s.Results = append(s.Results, Of(t))
	}
	return s
}
