package keyexpr

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"

	"github.com/taglock/taglock/internal/shape"
	"github.com/taglock/taglock/internal/suggest"
)

// A form is the way in which values of a type are spelt.
type form uint8

const (
	formNone form = iota
	formInt
	formUint
	formFloat
	formBool
	formString
	formBytes
	formTime
	formMarshaler
	formStringer
	formDynamic // an interface: the value's own type decides
)

// formOf returns formNone for pointers and lists, whose elements may have a form.
func formOf(t shape.Type) form {
	switch k := t.Kind(); {
	case reflect.Int <= k && k <= reflect.Int64:
		return formInt
	case reflect.Uint <= k && k <= reflect.Uintptr:
		return formUint
	case k == reflect.Float32 || k == reflect.Float64:
		return formFloat
	case k == reflect.Bool:
		return formBool
	case k == reflect.String:
		return formString
	case k == reflect.Interface:
		return formDynamic
	case k == reflect.Pointer || isMessage(t):
		return formNone
	case shape.Is(t, "time", "Time"):
		return formTime
	case marshalsText(t):
		return formMarshaler
	case isList(t) && t.Elem().Kind() == reflect.Uint8:
		return formBytes
	case !isList(t) && hasMethod(t, "String", "func() string"):
		return formStringer
	}
	return formNone
}

func isList(t shape.Type) bool { return t.Kind() == reflect.Slice || t.Kind() == reflect.Array }

func marshalsText(t shape.Type) bool { return hasMethod(t, "MarshalText", "func() ([]uint8, error)") }

func hasMethod(t shape.Type, name, signature string) bool {
	sig, ok := shape.Receiver(t).Method(name)
	return ok && sig.String() == signature
}

// isMessage spots protobuf messages, whose text is unstable on purpose.
func isMessage(t shape.Type) bool {
	_, current := shape.Receiver(t).Method("ProtoReflect")
	_, legacy := shape.Receiver(t).Method("ProtoMessage")
	return current || legacy
}

type move uint8

const (
	moveDeref move = iota
	moveField
	moveGetter
	moveEntry // of a map
	moveIndex // one element of a list
	moveEach  // every element of a list
)

type step struct {
	move  move
	from  shape.Type
	index int
	text  string // a getter's name, a map's key, or the place of a list
}

// A route leads from a value to the part of it that goes into a key.
type route struct {
	steps []step
	end   shape.Type
	form  form
	// place names the end. Routes through the same place visit the elements of
	// its list together, so that items.A + items.B pairs each A with its own B.
	place string
	// rest is what must wait for the type of the value in an interface.
	rest []selector
}

func (r *route) add(s step, to shape.Type, place string) {
	s.from = r.end
	r.steps, r.end, r.place = append(r.steps, s), to, r.place+place
}

// open steps into a pointer or into each element of a list, if the end is one.
func (r *route) open() bool {
	switch {
	case len(r.steps) > 4*MaxNesting: // type T []T never ends
		return false
	case r.end.Kind() == reflect.Pointer:
		r.add(step{move: moveDeref}, r.end.Elem(), "")
	case isList(r.end) && formOf(r.end) == formNone:
		r.add(step{move: moveEach, text: r.place}, r.end.Elem(), "[]")
	default:
		return false
	}
	return true
}

// follow extends the route by selectors.
func (r *route) follow(selectors []selector) error {
	for len(selectors) > 0 {
		if r.end.Kind() == reflect.Interface && len(r.end.Methods()) == 0 {
			r.rest = selectors
			return nil
		}
		found, err := r.apply(selectors[0])
		switch {
		case err != nil:
			return err
		case found:
			selectors = selectors[1:]
		case !r.open():
			return r.missing(selectors[0])
		}
	}
	return nil
}

// finish extends the route to something that can be spelt.
func (r *route) finish() error {
	for r.open() {
	}
	switch r.form = formOf(r.end); {
	case isMessage(r.end):
		return fmt.Errorf("%s is a protobuf message, which has no stable text: use one of its fields", r.end)
	case r.form == formNone:
		return fmt.Errorf("a %s cannot be a key: use a part of it, or give it a MarshalText or String method", r.end)
	}
	return nil
}

func (r *route) apply(sel selector) (found bool, err error) {
	t := r.end
	if t.Kind() == reflect.Pointer {
		return false, nil
	}
	if !sel.subscript {
		if t.Kind() == reflect.Struct && !sel.call {
			if found, err := r.field(sel.text); found || err != nil {
				return found, err
			}
		}
		if r.getter(sel.text) || r.getter("Get"+sel.text) {
			return true, nil
		}
	}
	switch {
	case t.Kind() == reflect.Map && !sel.call:
		if !fitsKey(sel, t.Key()) {
			return false, fmt.Errorf("%q cannot be a key of %s: write ['text'] for string keys and [1] for integers", sel.text, t)
		}
		r.add(step{move: moveEntry, text: sel.text}, t.Elem(), "["+strconv.Quote(sel.text)+"]")
		return true, nil
	case isList(t) && sel.subscript && !sel.quoted:
		i, err := strconv.Atoi(sel.text)
		if err != nil || i < 0 {
			return false, fmt.Errorf("%s is not an index of %s: count from 0", sel.text, t)
		}
		r.add(step{move: moveIndex, index: i}, t.Elem(), "["+strconv.Itoa(i)+"]")
		return true, nil
	}
	return false, nil
}

func fitsKey(sel selector, key shape.Type) bool {
	var err error
	switch formOf(key) {
	case formString:
	case formInt:
		_, err = strconv.ParseInt(sel.text, 10, bitsOf(key.Kind()))
	case formUint:
		_, err = strconv.ParseUint(sel.text, 10, bitsOf(key.Kind()))
	default:
		return false
	}
	return err == nil
}

func bitsOf(k reflect.Kind) int {
	switch k {
	case reflect.Int8, reflect.Uint8:
		return 8
	case reflect.Int16, reflect.Uint16:
		return 16
	case reflect.Int32, reflect.Uint32:
		return 32
	case reflect.Int64, reflect.Uint64:
		return 64
	}
	return strconv.IntSize
}

// matches returns the positions of name in names: of its exact spelling, or else
// of all that differ from it only in case and underscores.
func matches(name string, names []string) []int {
	if i := slices.Index(names, name); i >= 0 {
		return []int{i}
	}
	var found []int
	folded := suggest.Fold(name)
	for i, n := range names {
		if folded != "" && suggest.Fold(n) == folded {
			found = append(found, i)
		}
	}
	return found
}

func fieldsOf(t shape.Type) (members []shape.Member, names []string) {
	if t.Kind() != reflect.Struct {
		return nil, nil
	}
	for _, m := range shape.Members(t) {
		if m.Exported() && !m.Hidden {
			members, names = append(members, m), append(names, m.Name)
		}
	}
	return members, names
}

func (r *route) field(name string) (bool, error) {
	members, names := fieldsOf(r.end)
	found := matches(name, names)
	if len(found) == 0 {
		return false, nil
	}
	if len(found) > 1 {
		return false, fmt.Errorf("%q could be field %s or %s of %s: spell it as declared", name, names[found[0]], names[found[1]], r.end)
	}
	m := members[found[0]]
	for i, f := range append(slices.Clip(m.Via), m.Field) {
		if r.end.Kind() == reflect.Pointer {
			r.add(step{move: moveDeref}, r.end.Elem(), "")
		}
		r.add(step{move: moveField, index: m.Index[i]}, f.Type, "."+f.Name)
	}
	return true, nil
}

func (r *route) getter(name string) bool {
	receiver := shape.Receiver(r.end)
	names := receiver.Methods()
	found := matches(name, names)
	if len(found) != 1 {
		return false
	}
	name = names[found[0]]
	sig, _ := receiver.Method(name)
	if len(sig.Params) > 0 || !sig.ReturnsValue() {
		return false
	}
	r.add(step{move: moveGetter, text: name}, sig.Results[0], "."+name+"()")
	return true
}

func (r *route) missing(sel selector) error {
	if sel.subscript {
		return fmt.Errorf("%s is not a map or a list, so it has no element %q", r.end, sel.text)
	}
	_, names := fieldsOf(r.end)
	names = slices.DeleteFunc(append(names, shape.Receiver(r.end).Methods()...), func(n string) bool {
		return suggest.Fold(n) == suggest.Fold(sel.text)
	})
	return fmt.Errorf("%s has no exported field or getter %q: %s", r.end, sel.text,
		suggest.Hint(sel.text, names, "a getter takes nothing and returns T or (T, error)"))
}
