package keyexpr

import (
	"strconv"
	"strings"
)

// Identity spells a checked expression so that two with the same spelling give
// the same keys. family starts it, unless it names its own.
//
// value names the part of a parameter that a path leads to, such as ".Items[].SKU".
// If it returns "", so does Identity.
func (e *Expr) Identity(family string, value func(param int, path string) string) string {
	known := true
	var spell func(n *node) string
	spell = func(n *node) string {
		switch n.op {
		case opLiteral:
			return n.source
		case opPath:
			path := strings.TrimPrefix(n.route.place, strconv.Itoa(n.param))
			for _, s := range n.route.rest {
				path += "." + s.text
			}
			name := value(n.param, path)
			known = known && name != ""
			return "{" + name + "}"
		}
		operands := make([]string, len(n.operands))
		for i, o := range n.operands {
			operands[i] = spell(o)
		}
		return n.op + n.text + "(" + strings.Join(operands, ",") + ")"
	}

	var identity string
	switch literal, keyed, ok := e.Family(); {
	case !ok:
		identity = strconv.Quote(family) + spell(e.root)
	case !keyed:
		identity = strconv.Quote(literal)
	case e.root.operands[0].isText():
		identity = strconv.Quote(literal) + spell(e.root.operands[1])
	default:
		identity = spell(e.root)
	}
	if !known {
		return ""
	}
	return identity
}
