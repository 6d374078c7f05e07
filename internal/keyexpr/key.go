package keyexpr

import (
	"fmt"
	"reflect"
	"strconv"
	"strings"

	"github.com/taglock/taglock/internal/shape"
)

// A Key makes the lock keys of a function's calls. It is safe for concurrent use.
type Key struct {
	head   string
	pieces []piece // the whole key, if it is that plain

	parts    []part
	template string
}

// A part is one expression of a key.
type part struct {
	head, source string
	eval         evaluator
}

// maxHead leaves room for any integer, so that those need no check of their size.
const maxHead = MaxKeySize - len("-18446744073709551615")

// Fixed returns the key that is always name.
func Fixed(name string) (*Key, error) {
	return checked(&Key{head: name, template: name, pieces: []piece{{literal: name}}})
}

// ForValue returns the key that is head followed by the value given to [AppendValue].
func ForValue(head string) (*Key, error) {
	n := &node{op: opPath, source: "key", route: route{end: shape.Of(reflect.TypeFor[any]()), form: formDynamic}}
	return Compile([]*Expr{{source: n.source, root: n}}, "", head, nil)
}

// Compile returns the key of expressions that passed [Check] against run-time
// types. Keys start with prefix, and then with family unless they name their own.
func Compile(exprs []*Expr, prefix, family string, funcs map[string]any) (*Key, error) {
	k, c := new(Key), compiler{funcs}
	templates := make([]string, len(exprs))
	for i, e := range exprs {
		head, n := prefix+family, e.root
		templates[i] = head + "{" + e.source + "}"
		if literal, keyed, ok := e.Family(); ok {
			head, templates[i] = prefix, prefix+template(n)
			if keyed && n.operands[0].isText() {
				head, n = prefix+literal, n.operands[1]
			}
		}
		k.parts = append(k.parts, part{head: head, source: e.source, eval: c.compile(n)})
		if len(head) > len(k.head) {
			k.head = head
		}
		if len(exprs) == 1 {
			k.pieces = piecesOf(head, n)
		}
	}
	k.template = strings.Join(templates, ", ")
	return checked(k)
}

func checked(k *Key) (*Key, error) {
	if len(k.head) > maxHead {
		return nil, fmt.Errorf("the prefix and name take %d of a key's %d bytes: shorten them", len(k.head), MaxKeySize)
	}
	return k, nil
}

// template shows a concatenation with its variable parts in braces.
func template(n *node) string {
	switch {
	case n.isText():
		return n.text
	case n.op == "+":
		if right := n.operands[1]; right.op == "+" {
			return template(n.operands[0]) + "{" + right.String() + "}"
		}
		return template(n.operands[0]) + template(n.operands[1])
	}
	return "{" + n.String() + "}"
}

func (n *node) String() string {
	operands := make([]string, len(n.operands))
	for i, o := range n.operands {
		if operands[i] = o.String(); len(o.operands) > 1 && o.op != opCall && n.op != opCall {
			operands[i] = "(" + operands[i] + ")"
		}
	}
	switch {
	case n.op == opLiteral || n.op == opPath:
		return n.source
	case n.op == opCall:
		return n.text + "(" + strings.Join(operands, ", ") + ")"
	case n.op == opChoice:
		return operands[0] + " ? " + operands[1] + " : " + operands[2]
	case n.op == opIn:
		return operands[0] + " in (" + strings.Join(operands[1:], ", ") + ")"
	case len(operands) == 1:
		return n.op + operands[0]
	}
	return operands[0] + " " + n.op + " " + operands[1]
}

// Template shows the keys for people, as in lock:shop.Inventory:{productID}.
func (k *Key) Template() string { return k.template }

// Append replaces the keys in buf with those of a call. args are the parameters
// after the context, a variadic one as its slice. buf keeps no reference to them.
func (k *Key) Append(buf *Buffer, args []reflect.Value) error {
	if k.pieces != nil && join(k.pieces, buf, args) {
		return nil
	}
	buf.args = args
	return k.evaluate(buf)
}

// AppendValue is [Key.Append] for a key from [ForValue]. A list gives a key for
// each element.
func AppendValue[K any](k *Key, buf *Buffer, value K) error {
	// This reflect.Value stays on the stack, unlike the one below.
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		buf.setOnly(strconv.AppendInt(k.start(buf), v.Int(), 10))
		return nil
	case v.Kind() == reflect.String:
		return k.appendString(buf, v.String())
	case v.CanUint():
		buf.setOnly(strconv.AppendUint(k.start(buf), v.Uint(), 10))
		return nil
	}
	buf.value[0], buf.args = reflect.ValueOf(value), buf.value[:]
	if !buf.value[0].IsValid() {
		buf.value[0] = reflect.Zero(reflect.TypeFor[any]())
	}
	return k.evaluate(buf)
}

func (k *Key) start(buf *Buffer) []byte { return append(buf.data[:0], k.head...) }

func (k *Key) appendString(buf *Buffer, s string) error {
	if size := len(k.head) + len(s); size > MaxKeySize {
		buf.keys = buf.keys[:0]
		return tooLong(size)
	}
	buf.setOnly(append(k.start(buf), s...))
	return nil
}

func tooLong(size int) error {
	return fmt.Errorf("%w: a key of %d bytes is over the limit of %d: lock hash(value) instead", ErrKey, size, MaxKeySize)
}

func (k *Key) evaluate(b *Buffer) (err error) {
	defer func() {
		// Getters, marshalers and functions are the user's code.
		if r := recover(); r != nil {
			err = fmt.Errorf("%w: making %s panicked: %v", ErrKey, k.template, r)
		}
		if b.forget(); err != nil {
			b.keys = b.keys[:0]
		}
	}()
	b.data, b.keys = b.data[:0], b.keys[:0]
	budget := maxElements
	for i := range k.parts {
		for more := true; more; more = b.advance() {
			if budget--; budget < 0 {
				return fmt.Errorf("%w: the call has more than %d elements to make keys of: split it", ErrKey, maxElements)
			}
			if err := k.parts[i].emit(b); err != nil {
				return err
			}
		}
	}
	switch len(b.keys) {
	case 0:
		return fmt.Errorf("%w: %s gives no key, as its list is empty", ErrKey, k.template)
	case 1:
		return nil
	}
	return b.order()
}

// emit adds the key for the current element. Earlier keys stay valid when
// b.data grows, as they keep its old array.
func (p *part) emit(b *Buffer) error {
	start := len(b.data)
	b.data = append(b.data, p.head...)
	switch s := p.eval(b); s.kind {
	case kindText:
	case kindEmpty:
		b.data = b.data[:start]
		return nil
	case kindNil:
		return fmt.Errorf("%w: %s is nil or missing", ErrKey, b.nilAt)
	case kindFailed:
		return fmt.Errorf("%w: %s: %w", ErrKey, p.source, b.err)
	default:
		b.data = s.appendTo(b.data)
	}
	if size := len(b.data) - start; size > MaxKeySize {
		return tooLong(size)
	}
	if b.keys = append(b.keys, b.data[start:]); len(b.keys) > 2*MaxKeys {
		if err := b.order(); err != nil {
			return err
		}
		b.repack()
	}
	return nil
}
