// Package service works out what the tags of a service struct mean, and finds
// every mistake in them that needs no backend.
//
// [Check] does so for any [shape.Type], so that start-up and the analyzer agree.
// [Inspect] runs it on run-time types and compiles the keys.
package service

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/taglock/taglock/internal/keyexpr"
	"github.com/taglock/taglock/internal/shape"
	"github.com/taglock/taglock/tags"
)

type (
	// A Key makes the lock keys of a function's calls.
	Key = keyexpr.Key
	// A Buffer holds the keys of one call.
	Buffer = keyexpr.Buffer
)

// ErrKey is wrapped by every error in making the keys of a call.
var ErrKey = keyexpr.ErrKey

// AppendValue replaces the keys in buf with those that a guard's key gives value.
func AppendValue[K any](k *Key, buf *Buffer, value K) error {
	return keyexpr.AppendValue(k, buf, value)
}

// Options are what a builder adds to the tags.
type Options struct {
	// Prefix starts every key. It has no default here.
	Prefix string
	// Funcs are the user's key functions. Any that fail [CheckFuncs] are left out.
	Funcs map[string]any
	// Middleware names the struct tags that the user has registered.
	Middleware []string
	// ParamNames has the declared names of the parameters after the context, by field.
	ParamNames map[string][]string
}

// A Service is a struct of functions, ready to be filled.
type Service struct {
	// Name is the type, as in shop.Inventory.
	Name string
	// Fields are the exported functions, promoted ones included.
	Fields []Field
	// Self has the index paths of the implementation's lock:"self" fields. A path
	// may lead through an embedded pointer.
	Self [][]int
}

// A Field is one function of a service, or a guard.
type Field struct {
	Name  string
	Index []int
	Type  reflect.Type
	Tag   reflect.StructTag
	// HasContext is about the first parameter, and HasError about the last result.
	HasContext, HasError bool
	// Locked says that there is a lock tag, and so a Spec, a Key and a Use.
	Locked bool
	Spec   tags.Spec
	Key    *Key
	Use    Use
}

// A Problem is one mistake in a service or its implementation.
type Problem struct {
	// Type is the struct or guard at fault, and Field its field, if one is.
	Type, Field string
	// Index leads to the field: in the implementation if InImpl, else in the service.
	Index  []int
	InImpl bool
	// Message names the cause and the mend.
	Message string
	// Fix is the field's whole struct tag with the mistake mended, if the mend is plain.
	Fix reflect.StructTag
	// Unbound is the name, if the mistake is that a name in the key means nothing.
	Unbound string
}

func (p *Problem) Error() string {
	return "taglock: " + strings.TrimSuffix(p.Type+"."+p.Field, ".") + ": " + p.Message
}

func join(problems []*Problem) error {
	errs := make([]error, len(problems))
	for i, p := range problems {
		errs[i] = p
	}
	return errors.Join(errs...)
}

// CheckFuncs reports the functions that a key cannot call.
func CheckFuncs(funcs map[string]any) error {
	_, problems := signatures(funcs)
	return join(problems)
}

func signatures(funcs map[string]any) (map[string]shape.Signature, []*Problem) {
	var problems []*Problem
	sigs := make(map[string]shape.Signature, len(funcs))
	for _, name := range slices.Sorted(maps.Keys(funcs)) {
		var err error
		if fn := reflect.ValueOf(funcs[name]); fn.Kind() != reflect.Func || fn.IsNil() {
			err = fmt.Errorf("it is nil or not a function (%T): pass a func that returns T or (T, error)", funcs[name])
		} else {
			sigs[name] = shape.Of(fn.Type()).Signature()
			err = keyexpr.CheckFunc(name, sigs[name])
		}
		if err != nil {
			delete(sigs, name)
			problems = append(problems, &Problem{Type: fmt.Sprintf("key function %q", name), Message: err.Error()})
		}
	}
	return sigs, problems
}

// Inspect checks a service struct against the type of its implementation. The
// error joins a [Problem] for each mistake, and the Service then has the fields
// without one. Conflicts between fields are left to [Families].
func Inspect(service, impl reflect.Type, opts Options) (*Service, error) {
	sigs, _ := signatures(opts.Funcs)
	funcs := maps.Clone(opts.Funcs)
	maps.DeleteFunc(funcs, func(name string, _ any) bool { return sigs[name].Results == nil })
	var implementation shape.Type
	if impl != nil {
		implementation = shape.Of(impl)
	}
	report := Check(shape.Of(service), implementation, Rules{Funcs: sigs, Middleware: opts.Middleware, ParamNames: opts.ParamNames})

	s := &Service{Name: service.String(), Self: report.Self, Fields: make([]Field, 0, len(report.Funcs))}
	for _, fn := range report.Funcs {
		if fn.Broken {
			continue
		}
		f := Field{
			Name: fn.Name, Index: fn.Index, Type: shape.Reflect(fn.Type), Tag: fn.Tag,
			HasContext: fn.HasContext, HasError: fn.HasError, Locked: fn.Locked, Spec: fn.Spec, Use: fn.Use,
		}
		var err error
		if len(fn.exprs) > 0 {
			f.Key, err = keyexpr.Compile(fn.exprs, opts.Prefix, fn.family+":", funcs)
		} else if fn.Locked {
			f.Key, err = keyexpr.Fixed(opts.Prefix + fn.family)
		}
		if err != nil {
			report.Problems = append(report.Problems, &Problem{Type: s.Name, Field: f.Name, Index: f.Index, Message: err.Error()})
			continue
		}
		s.Fields = append(s.Fields, f)
	}
	return s, join(report.Problems)
}

// InspectGuard checks the tag of a guard. The Field is named after the lock, and
// its Key is for [AppendValue].
func InspectGuard(tag string, opts Options) (Field, error) {
	spec, use, problems := CheckGuard(tag)
	key, err := keyexpr.ForValue(opts.Prefix + spec.Name + ":")
	if err != nil {
		problems = append(problems, &Problem{Type: use.Type, Message: err.Error()})
	}
	return Field{Name: spec.Name, HasContext: true, HasError: true, Locked: true, Spec: spec, Key: key, Use: use}, join(problems)
}

// CheckGuard finds the mistakes in the tag of a guard. A Problem's Fix is then
// the mended argument.
func CheckGuard(tag string) (tags.Spec, Use, []*Problem) {
	spec, mistakes := parse(tag)
	refuse := func(wrong bool, message string) {
		if wrong {
			mistakes = append(mistakes, tags.Mistake{Message: message})
		}
	}
	refuse(spec.Name == "", "a guard has no service to be named after: add name=<family>")
	refuse(spec.Keys != nil || spec.Args != nil, "a guard's key is the value passed to each call: drop key= and args=")
	refuse(spec.ScopeSet, "a guard has no method: drop scope=")
	refuse(spec.Fallback != "", "a guard has no method to fall back on: use busy=error or busy=skip")

	use := Use{
		Type: fmt.Sprintf("guard %.100q", tag), Backend: spec.Backend, Permits: spec.Permits,
		Families: []Family{{Name: spec.Name, Keyed: true}},
	}
	var problems []*Problem
	for _, m := range mistakes {
		problems = append(problems, &Problem{Type: use.Type, Message: m.Message, Fix: reflect.StructTag(m.Fix)})
	}
	return spec, use, problems
}

func parse(tag string) (tags.Spec, tags.Mistakes) {
	spec, err := tags.Parse(tag)
	mistakes, _ := errors.AsType[tags.Mistakes](err)
	return spec, mistakes
}
