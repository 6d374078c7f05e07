package gen

import (
	"errors"
	"fmt"
	"go/types"
	"maps"
	"strconv"
	"strings"
)

// adapter writes a type with a method for each of the service's fields.
func (o *output) adapter(t *target, a adapter) error {
	s := o.speller(t)
	members := map[string]bool{}
	sigs := make([]signature, len(t.funcs))
	for i, fn := range t.funcs {
		members[fn.Name] = true
		if err := s.try(func() { sigs[i] = s.signature(signatureOf(fn)) }); errors.Is(err, errInvalid) {
			return unresolved(o.pkg, fn.Name)
		} else if err != nil {
			return fmt.Errorf("the adapter cannot have a method %s: %w: export that type or an alias of it, or drop //taglock:adapter", fn.Name, err)
		}
	}
	var fields []string
	for _, expr := range a.embeds {
		named, err := o.embeddable(t, expr)
		if err == nil && members[named.Name()] {
			err = fmt.Errorf("the adapter already has a member %s", named.Name())
		}
		if err == nil {
			members[named.Name()] = true
			err = s.try(func() { fields = append(fields, s.spell(named.typ)) })
		}
		if err != nil {
			return fmt.Errorf("//taglock:adapter embed=%s: %w", expr, err)
		}
	}
	var constraints []string
	for p := range t.typ.TypeParams().TypeParams() {
		if err := s.try(func() { constraints = append(constraints, s.spell(p.Constraint())) }); err != nil {
			return fmt.Errorf("the adapter cannot repeat the constraint of %s: %w", p, err)
		}
	}

	service := t.typ.Obj().Name()
	s.idents[service], s.idents[a.name] = true, true
	names := s.typeParams(t)
	for i, name := range names {
		constraints[i] = name + " " + constraints[i]
	}
	args, declared := bracket(names), bracket(constraints)
	held := "service"
	for members[held] {
		held += "_"
	}
	fields = append(fields, held+" *"+service+args)
	o.printf("\n// %s has a method for each function field of %s.", a.name, service)
	o.printf("type %s%s struct {\n%s\n}", a.name, declared, strings.Join(fields, "\n"))
	o.printf("\n// %s adapts a proxy.", a.constructor())
	o.printf("func %s%s(%s *%s%s) *%s%[5]s {", a.constructor(), declared, s.local("service"), service, args, a.name)
	o.printf("return &%s%s{%s: %s}\n}", a.name, args, held, s.local("service"))

	for i, fn := range t.funcs {
		receiver, params := methodNames(s, signatureOf(fn))
		call := sigs[i].call(receiver+"."+held+"."+fn.Name, params)
		if len(sigs[i].results) > 0 {
			call = "return " + call
		}
		o.printf("\n// %s calls %s.%[1]s.", fn.Name, service)
		o.printf("func (%s *%s%s) %s%s {\n%s\n}", receiver, a.name, args, fn.Name, sigs[i].text(params), call)
	}
	maps.Copy(o.imports, s.imports)
	return nil
}

// methodNames keeps the source's parameter names where it can.
func methodNames(s *speller, sig *types.Signature) (receiver string, params []string) {
	used := map[string]bool{}
	unique := func(name string) string {
		for used[name] || s.idents[name] {
			name += "_"
		}
		used[name] = true
		return name
	}
	for i := range sig.Params().Len() {
		name := sig.Params().At(i).Name()
		if name == "" || name == "_" {
			name = "p" + strconv.Itoa(i+1)
		}
		params = append(params, unique(name))
	}
	return unique("a"), params
}

// An embedded type is one that an adapter can embed.
type embedded struct {
	*types.TypeName
	typ types.Type
}

// embeddable resolves expr in the service's file.
func (o *output) embeddable(t *target, expr string) (embedded, error) {
	value, err := types.Eval(o.pkg.Fset, o.pkg.Types, t.typ.Obj().Pos(), expr)
	if typeErr, ok := errors.AsType[types.Error](err); ok {
		return embedded{}, fmt.Errorf("%s: name a type that this file can use", typeErr.Msg)
	}
	if named, ok := value.Type.(interface{ Obj() *types.TypeName }); ok && value.IsType() {
		if _, isStruct := value.Type.Underlying().(*types.Struct); isStruct {
			return embedded{named.Obj(), value.Type}, nil
		}
	}
	return embedded{}, errors.New("it must name a struct type, as it is embedded with its zero value")
}
