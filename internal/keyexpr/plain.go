package keyexpr

import (
	"reflect"
	"slices"
	"strconv"
)

// A piece is a literal followed by an integer or a string, which is a parameter
// or a field of one. Most keys are a few pieces joined. They run no code of the
// user's and have no loops, so they need none of the evaluator's machinery.
type piece struct {
	literal string
	form    form // formNone if there is only the literal
	param   int
	steps   []step
}

// piecesOf returns the pieces of head followed by n, or nil if n is more than that.
func piecesOf(head string, n *node) []piece {
	operands := []*node{n}
	for operands[0].op == "+" {
		operands = append(slices.Clone(operands[0].operands), operands[1:]...)
	}
	// Unless it starts with text, a + b may be a sum.
	if first := operands[0]; len(operands) > 1 && !first.isText() && first.route.form != formString {
		return nil
	}
	var pieces []piece
	for _, o := range operands {
		switch f := o.route.form; {
		case o.isText():
			head += o.text
		case o.op != opPath, f != formInt && f != formUint && f != formString,
			slices.ContainsFunc(o.route.steps, func(s step) bool { return s.move > moveField }):
			return nil
		default:
			pieces, head = append(pieces, piece{head, f, o.param, o.route.steps}), ""
		}
	}
	if head != "" {
		pieces = append(pieces, piece{literal: head})
	}
	return pieces
}

// join makes the pieces the only key in buf. It reports false for a nil on a path
// or a key that is too long, which the evaluator then explains.
func join(pieces []piece, buf *Buffer, args []reflect.Value) bool {
	key := buf.data[:0]
	for i := range pieces {
		p := &pieces[i]
		if key = append(key, p.literal...); p.form == formNone {
			continue
		}
		v := args[p.param]
		for j := range p.steps {
			if s := &p.steps[j]; s.move == moveField {
				v = v.Field(s.index)
			} else if v = v.Elem(); !v.IsValid() {
				return false
			}
		}
		switch p.form {
		case formInt:
			key = strconv.AppendInt(key, v.Int(), 10)
		case formUint:
			key = strconv.AppendUint(key, v.Uint(), 10)
		default:
			if v.Len() > MaxKeySize {
				return false
			}
			key = append(key, v.String()...)
		}
	}
	buf.setOnly(key)
	return len(key) <= MaxKeySize
}
