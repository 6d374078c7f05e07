package keyexpr

import (
	"bytes"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"unique"
)

// ErrKey is wrapped by every error in making the keys of a call.
var ErrKey = errors.New("no valid lock key")

// A Buffer holds the keys of one call and the scratch space to make them. Its
// zero value is ready, and reusing it saves every allocation.
type Buffer struct {
	data []byte
	keys [][]byte

	// These are in use only while a Key is evaluated.
	args    []reflect.Value
	value   [1]reflect.Value // backs args for a guard
	dynamic reflect.Value    // the content of the interface that a route has reached
	loops   []loop
	stop    kind   // why an access returned no value
	nilAt   string // the path, if that was a nil
	err     error
}

// A loop is the position in a list whose elements each give a key. An expression
// is evaluated once for each state of its loops, which turn like an odometer.
type loop struct {
	place       unique.Handle[string]
	list        reflect.Value
	index, size int
}

// Keys returns the full keys, sorted by [bytes.Compare] and without duplicates.
// They are valid until the Buffer is used again.
func (b *Buffer) Keys() [][]byte { return b.keys }

// Trim drops storage that an unusually large call has left, and with it the keys.
func (b *Buffer) Trim() {
	if cap(b.data) > 64<<10 || cap(b.keys) > 2<<10 {
		b.data, b.keys = nil, nil
	}
}

// setOnly makes key, which was built on b.data, the only key.
func (b *Buffer) setOnly(key []byte) {
	b.data = key
	b.keys = append(b.keys[:0], key)
}

func (b *Buffer) failf(format string, args ...any) scalar {
	b.stop, b.err = kindFailed, fmt.Errorf(format, args...)
	return scalar{kind: kindFailed}
}

func (b *Buffer) foundNil(path string) reflect.Value {
	b.stop, b.nilAt = kindNil, path
	return reflect.Value{}
}

// spell evaluates f and leaves its result in b.data as text.
func (b *Buffer) spell(f evaluator) scalar {
	s := f(b)
	if s.kind == kindText || s.absent() {
		return s
	}
	b.data = s.appendTo(b.data)
	return scalar{kind: kindText}
}

// advance moves to the next element, and returns false after the last.
func (b *Buffer) advance() bool {
	for last := len(b.loops) - 1; last >= 0; last-- {
		l := &b.loops[last]
		if l.index++; l.index < l.size {
			return true
		}
		*l = loop{}
		b.loops = b.loops[:last]
	}
	return false
}

// order sorts the keys and drops duplicates.
func (b *Buffer) order() error {
	slices.SortFunc(b.keys, bytes.Compare)
	if b.keys = slices.CompactFunc(b.keys, bytes.Equal); len(b.keys) > MaxKeys {
		return fmt.Errorf("%w: the call has more than %d keys: split it, or lock shard(value, n)", ErrKey, MaxKeys)
	}
	return nil
}

// repack frees the bytes of dropped duplicates.
func (b *Buffer) repack() {
	b.data = make([]byte, 0, len(b.data))
	for i, key := range b.keys {
		b.data = append(b.data, key...)
		b.keys[i] = b.data[len(b.data)-len(key):]
	}
}

// forget drops every reference to the caller's values.
func (b *Buffer) forget() {
	b.args, b.value[0], b.dynamic, b.err = nil, reflect.Value{}, reflect.Value{}, nil
	if len(b.loops) > 0 {
		clear(b.loops)
		b.loops = b.loops[:0]
	}
}
