package keyexpr

import (
	"encoding"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"time"
	"unique"

	"github.com/taglock/taglock/internal/shape"
)

// An access fetches a Go value. If there is none, it returns the zero Value and
// sets the Buffer's stop.
type access func(*Buffer) reflect.Value

// An evaluator computes a scalar.
type evaluator func(*Buffer) scalar

func parameter(i int) access {
	return func(b *Buffer) reflect.Value { return b.args[i] }
}

// walk takes steps from the value that from fetches. path is for errors.
func walk(from access, steps []step, path string) access {
	for len(steps) > 0 {
		var hops []int
		for ; len(steps) > 0 && steps[0].move <= moveField; steps = steps[1:] {
			if steps[0].move == moveDeref {
				hops = append(hops, -1)
			} else {
				hops = append(hops, steps[0].index)
			}
		}
		if hops != nil {
			from = fields(from, hops, path)
			continue
		}
		if steps[0].move == moveEach {
			from = each(from, unique.Make(steps[0].text))
		} else {
			from = then(from, steps[0].lookup(path))
		}
		steps = steps[1:]
	}
	return from
}

// fields hops to fields by index, and through a pointer at -1.
func fields(from access, hops []int, path string) access {
	return func(b *Buffer) reflect.Value {
		v := from(b)
		if !v.IsValid() {
			return v
		}
		for _, hop := range hops {
			if hop >= 0 {
				v = v.Field(hop)
			} else if v = v.Elem(); !v.IsValid() {
				return b.foundNil(path)
			}
		}
		return v
	}
}

// each fetches the current element of a list. The first use starts the loop, so
// a list in a branch that is not taken has no effect.
func each(from access, place unique.Handle[string]) access {
	return func(b *Buffer) reflect.Value {
		for i := range b.loops {
			if l := &b.loops[i]; l.place == place {
				return l.list.Index(l.index)
			}
		}
		list := from(b)
		if !list.IsValid() {
			return list
		}
		if list.Len() == 0 {
			b.stop = kindEmpty
			return reflect.Value{}
		}
		b.loops = append(b.loops, loop{place: place, list: list, size: list.Len()})
		return list.Index(0)
	}
}

func then(from access, next func(*Buffer, reflect.Value) reflect.Value) access {
	return func(b *Buffer) reflect.Value {
		v := from(b)
		if !v.IsValid() {
			return v
		}
		return next(b, v)
	}
}

func (s step) lookup(path string) func(*Buffer, reflect.Value) reflect.Value {
	t := shape.Reflect(s.from)
	switch {
	case s.move == moveIndex:
		return func(b *Buffer, v reflect.Value) reflect.Value {
			if s.index >= v.Len() {
				return b.foundNil(path)
			}
			return v.Index(s.index)
		}
	case s.move == moveEntry:
		key := mapKey(t.Key(), s.text)
		return func(b *Buffer, v reflect.Value) reflect.Value {
			if v = v.MapIndex(key); !v.IsValid() {
				return b.foundNil(path)
			}
			return v
		}
	case t.Kind() == reflect.Interface:
		m, _ := t.MethodByName(s.text)
		return func(b *Buffer, v reflect.Value) reflect.Value {
			if isNil(v) {
				return b.foundNil(path)
			}
			return b.result(v.Method(m.Index).Call(nil))
		}
	}
	m, _ := reflect.PointerTo(t).MethodByName(s.text)
	return func(b *Buffer, v reflect.Value) reflect.Value {
		return b.result(m.Func.Call([]reflect.Value{pointerTo(v)}))
	}
}

// mapKey converts text that passed fitsKey.
func mapKey(t reflect.Type, text string) reflect.Value {
	if t.Kind() == reflect.String {
		return reflect.ValueOf(text).Convert(t)
	}
	if i, err := strconv.ParseInt(text, 10, 64); err == nil {
		return reflect.ValueOf(i).Convert(t)
	}
	u, _ := strconv.ParseUint(text, 10, 64)
	return reflect.ValueOf(u).Convert(t)
}

// result takes the T or (T, error) that a getter or function returned.
func (b *Buffer) result(out []reflect.Value) reflect.Value {
	if len(out) == 2 && !out[1].IsNil() {
		b.failf("%w", out[1].Interface().(error))
		return reflect.Value{}
	}
	return out[0]
}

func isNil(v reflect.Value) bool {
	if v.Kind() == reflect.Interface {
		v = v.Elem()
	}
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// pointerTo returns a receiver for any method of v, copying v if it must.
func pointerTo(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v.Addr()
	}
	p := reflect.New(v.Type())
	p.Elem().Set(v)
	return p
}

// evaluator reads the end of a finished route.
func (r *route) evaluator(from access, path string) evaluator {
	from = walk(from, r.steps, path)
	if r.form == formDynamic {
		return r.dynamic(from, path)
	}
	f := r.form
	return func(b *Buffer) scalar {
		v := from(b)
		switch {
		case !v.IsValid():
			return scalar{kind: b.stop}
		case f == formInt:
			return signed(v.Int())
		case f == formString:
			b.data = append(b.data, v.String()...)
			return scalar{kind: kindText}
		}
		return b.read(f, v, path)
	}
}

func (b *Buffer) read(f form, v reflect.Value, path string) scalar {
	switch f {
	case formUint:
		return unsigned(v.Uint())
	case formBool:
		return boolean(v.Bool())
	case formFloat:
		if x := v.Float(); math.IsNaN(x) || math.IsInf(x, 0) {
			return b.failf("%v cannot be a key", x)
		}
		return float(v.Float())
	case formBytes:
		if v.Kind() == reflect.Slice || v.CanAddr() {
			b.data = append(b.data, v.Bytes()...)
			break
		}
		for i := range v.Len() {
			b.data = append(b.data, byte(v.Index(i).Uint()))
		}
	case formTime:
		t, _ := reflect.TypeAssert[time.Time](v)
		b.data = t.UTC().AppendFormat(b.data, time.RFC3339Nano)
	default:
		if k := v.Kind(); (k == reflect.Slice || k == reflect.Map || k == reflect.Func || k == reflect.Chan) && v.IsNil() {
			b.foundNil(path)
			return scalar{kind: kindNil}
		}
		return b.describe(pointerTo(v).Interface(), f)
	}
	return scalar{kind: kindText}
}

func (b *Buffer) describe(value any, f form) scalar {
	if f == formStringer {
		b.data = append(b.data, value.(fmt.Stringer).String()...)
		return scalar{kind: kindText}
	}
	text, err := value.(encoding.TextMarshaler).MarshalText()
	if err != nil {
		return b.failf("%w", err)
	}
	// A struct that embeds a time.Time inherits a text that shows the zone.
	if t, ok := value.(interface{ UTC() time.Time }); ok {
		if shown, err := time.Parse(time.RFC3339Nano, string(text)); err == nil && shown.Equal(t.UTC()) {
			text = t.UTC().AppendFormat(nil, time.RFC3339Nano)
		}
	}
	b.data = append(b.data, text...)
	return scalar{kind: kindText}
}

// dynamic continues the route from an interface, compiling the rest of it once
// for each type that turns up.
func (r *route) dynamic(from access, path string) evaluator {
	var byType sync.Map
	return func(b *Buffer) scalar {
		v := from(b)
		if !v.IsValid() {
			return scalar{kind: b.stop}
		}
		if isNil(v) {
			b.foundNil(path)
			return scalar{kind: kindNil}
		}
		if v.Kind() == reflect.Interface {
			v = v.Elem()
		}
		next, ok := byType.Load(v.Type())
		if !ok {
			next, _ = byType.LoadOrStore(v.Type(), r.resume(v.Type(), path))
		}
		b.dynamic = v
		return next.(evaluator)(b)
	}
}

func (r *route) resume(t reflect.Type, path string) evaluator {
	next := &route{end: shape.Of(t), place: r.place + "!"}
	err := next.follow(r.rest)
	if err == nil {
		err = next.finish()
	}
	if strings.Count(next.place, "!") > MaxNesting { // a value can contain itself
		err = errNesting
	}
	if err != nil {
		return func(b *Buffer) scalar { return b.failf("%w", err) }
	}
	return next.evaluator(func(b *Buffer) reflect.Value { return b.dynamic }, path)
}
