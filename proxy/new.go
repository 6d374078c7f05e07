package proxy

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/taglock/taglock/internal/service"
)

// New returns an S whose function fields call the methods of the same names on
// impl: under a lock if the field has a lock tag, and directly if not. A field
// of impl that has type *S and the tag lock:"self" is set to the result.
//
// It reports every mistake that it finds, each with its field and the mend.
func New[S any](b *Builder, impl any) (*S, error) {
	proxy := new(S)
	if err := b.fill(reflect.ValueOf(proxy), impl, wrappersOf(proxy)); err != nil {
		return nil, err
	}
	return proxy, nil
}

func (b *Builder) fill(proxy reflect.Value, impl any, generated wrappers) error {
	typ := proxy.Type().Elem()
	switch {
	case b == nil:
		return fmt.Errorf("taglock: %s: the builder is nil", typ)
	case isNil(impl):
		return fmt.Errorf("taglock: %s: the implementation is nil", typ)
	}
	implValue, opts := reflect.ValueOf(impl), b.inspect
	opts.ParamNames = generated.paramNames()
	svc, err := service.Inspect(typ, implValue.Type(), opts)
	if svc == nil {
		return err
	}
	errs := []error{err, generated.check(typ, svc)}

	sites := make([]*site, len(svc.Fields))
	var (
		uses         []service.Use
		descriptions []Description
	)
	_, short, _ := strings.Cut(svc.Name, ".")
	for i := range svc.Fields {
		field := &svc.Fields[i]
		s := &site{
			builder: b, gate: b.gate(typ), hasError: field.HasError,
			name: svc.Name + "." + field.Name, service: svc.Name, method: field.Name,
		}
		errs = append(errs, s.buildMiddleware(field))
		if field.Locked {
			errs = append(errs, s.configure(field, s.name, short+"."+field.Name))
			uses = append(uses, field.Use)
			descriptions = append(descriptions, s.describe(field, generated[field.Name] != nil))
		}
		if field.Locked || s.middleware != nil {
			sites[i] = s
		}
	}
	if err == nil { // otherwise an override may be for a field that was set aside
		errs = append(errs, b.unusedOverrides(svc.Name+".")...)
	}
	selves, err := selfFields(implValue, svc)
	if err := b.register(errors.Join(append(errs, err)...), uses, descriptions); err != nil {
		return err
	}

	for i := range svc.Fields {
		field := &svc.Fields[i]
		fn := function(field, sites[i], implValue, generated[field.Name])
		allocatedField(proxy.Elem(), field.Index).Set(fn.Convert(field.Type))
	}
	for _, self := range selves {
		self.Set(proxy)
	}
	return nil
}

// function makes a field's value. The site is nil if there is nothing to add to
// the method, and the wrapper is nil without generated code.
func function(field *service.Field, s *site, impl reflect.Value, wrapper *Wrapper) reflect.Value {
	method, fallback := impl.MethodByName(field.Name), impl.MethodByName(field.Spec.Fallback)
	switch {
	case wrapper != nil:
		return wrapper.bind(s, impl.Interface(), fallback)
	case s == nil:
		return method
	}
	if wrapper = commonWrapper(field.Type); wrapper != nil {
		return wrapper.bind(s, method.Interface(), fallback)
	}
	return s.reflected(field, method, fallback)
}

// register checks new locks against those that the builder knows, and adds them
// unless there is a mistake here or was one before.
func (b *Builder) register(earlier error, uses []service.Use, descriptions []Description) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if earlier != nil {
		for _, problem := range b.families.Check(uses...) {
			earlier = errors.Join(earlier, problem)
		}
		return earlier
	}
	if err := b.families.Add(uses...); err != nil {
		return err
	}
	for _, d := range descriptions {
		b.descriptions[d] = struct{}{}
	}
	return nil
}

func selfFields(impl reflect.Value, svc *service.Service) ([]reflect.Value, error) {
	var fields []reflect.Value
	for _, index := range svc.Self {
		field, err := impl.Elem().FieldByIndexErr(index)
		if err != nil {
			return nil, fmt.Errorf(`taglock: %s: the lock:"self" field of %s is behind a nil embedded pointer: set that first`, svc.Name, impl.Type())
		}
		fields = append(fields, field)
	}
	return fields, nil
}

// allocatedField is v.FieldByIndex, making embedded structs on the way.
func allocatedField(v reflect.Value, index []int) reflect.Value {
	for _, i := range index {
		if v.Kind() == reflect.Pointer {
			if v.IsNil() {
				v.Set(reflect.New(v.Type().Elem()))
			}
			v = v.Elem()
		}
		v = v.Field(i)
	}
	return v
}
