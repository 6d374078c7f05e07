package keyexpr

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const identifier = `[\pL_][\pL\p{Nd}_]*`

var (
	wholeName = regexp.MustCompile(`^` + identifier + `$`)
	nameStart = regexp.MustCompile(`^#?(` + identifier + `)\s*`)
	numeral   = regexp.MustCompile(`^[0-9][\w.]*`)
	symbol    = regexp.MustCompile(`^(\*\*|<<|>>|[<>=!]=|[=!]~|&&|\|\||\?\?|[-+*/%&|^~!<>?:,()])`)
	selection = regexp.MustCompile(`^\.\s*(` + identifier + `)\s*(\(\s*\)\s*)?`)
	subscript = regexp.MustCompile(`^\[\s*(-?[0-9]+|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")\s*\]\s*`)
)

// IsName reports whether s can name an argument or a function.
func IsName(s string) bool { return wholeName.MatchString(s) }

// Unquote reads the quoted text that s starts with, in which a backslash takes
// the next character as it is. It returns false if the quote is never closed.
func Unquote(s string) (text, rest string, ok bool) {
	var b strings.Builder
	for i := 1; i < len(s); i++ {
		if s[i] == s[0] {
			return b.String(), s[i+1:], true
		}
		if s[i] == '\\' && i+1 < len(s) {
			i++
		}
		b.WriteByte(s[i])
	}
	return "", "", false
}

// A scanner lifts the operands out of an expression and leaves govaluate a
// skeleton of operators. govaluate would round numbers, turn some strings into
// dates, and stop at the dot of a path.
type scanner struct {
	rest     string
	skeleton []string
	operands []*node
	depth    int
}

// What stands for an operand and for a function's name in the skeleton.
const operandMark, functionMark = "v", "f"

func (s *scanner) scan() error {
	for {
		if s.rest = strings.TrimSpace(s.rest); s.rest == "" {
			return nil
		}
		if err := s.next(); err != nil {
			return err
		}
	}
}

func (s *scanner) next() error {
	switch c := s.rest[0]; {
	case c == '\'' || c == '"':
		text, rest, ok := Unquote(s.rest)
		if !ok {
			return errors.New("a quote is never closed")
		}
		s.operand(operandMark, &node{op: opLiteral, value: scalar{kind: kindText}, text: text}, rest)
		return nil
	case '0' <= c && c <= '9':
		return s.number(numeral.FindString(s.rest))
	}
	if m := nameStart.FindStringSubmatch(s.rest); m != nil {
		return s.word(m[1], s.rest[len(m[0]):])
	}
	op := symbol.FindString(s.rest)
	switch op {
	case "":
		if s.rest[0] == '=' {
			return errors.New(`"=" is not an operator: separate attributes with ";", or compare with "=="`)
		}
		return fmt.Errorf("unexpected %q: put text in single quotes", []rune(s.rest)[0])
	case "(":
		if s.depth++; s.depth > MaxNesting {
			return errNesting
		}
	case ")":
		s.depth--
	}
	s.skeleton, s.rest = append(s.skeleton, op), s.rest[len(op):]
	return nil
}

func (s *scanner) operand(mark string, n *node, rest string) {
	n.source = strings.TrimSpace(s.rest[:len(s.rest)-len(rest)])
	s.skeleton, s.operands, s.rest = append(s.skeleton, mark), append(s.operands, n), rest
}

func (s *scanner) number(digits string) error {
	n := &node{op: opLiteral}
	whole, err := strconv.ParseUint(digits, 10, 64)
	n.value = unsigned(whole)
	if strings.Contains(digits, ".") && strings.Trim(digits, "0123456789.") == "" {
		var f float64
		f, err = strconv.ParseFloat(digits, 64)
		n.value = float(f)
		if f >= 1<<53 {
			err = strconv.ErrRange
		}
	}
	if err != nil {
		return fmt.Errorf("%s is not a decimal number that 64 bits hold exactly: put it in single quotes to use it as text", digits)
	}
	s.operand(operandMark, n, s.rest[len(digits):])
	return nil
}

func (s *scanner) word(name, rest string) error {
	last := ""
	if len(s.skeleton) > 0 {
		last = s.skeleton[len(s.skeleton)-1]
	}
	switch lower := strings.ToLower(name); {
	case lower == "in" && (last == operandMark || last == ")"): // elsewhere it is a name, as in gRPC handlers
		s.skeleton, s.rest = append(s.skeleton, opIn), rest
	case lower == "true" || lower == "false":
		s.operand(operandMark, &node{op: opLiteral, value: boolean(lower == "true")}, rest)
	case strings.HasPrefix(rest, "("):
		s.operand(functionMark, &node{op: opCall, text: name}, rest)
	default:
		return s.path(name, rest)
	}
	return nil
}

func (s *scanner) path(name, rest string) error {
	n := &node{op: opPath, text: name}
	for strings.HasPrefix(rest, ".") || strings.HasPrefix(rest, "[") {
		var sel selector
		m := selection.FindStringSubmatch(rest)
		if m != nil {
			sel = selector{text: m[1], call: m[2] != ""}
		} else if m = subscript.FindStringSubmatch(rest); m != nil {
			sel = selector{text: m[1], subscript: true}
			if sel.quoted = strings.ContainsAny(m[1], `'"`); sel.quoted {
				sel.text, _, _ = Unquote(m[1])
			}
		} else {
			return fmt.Errorf("cannot read the path at %q: write .Field, .Getter(), ['key'] or [0]", rest)
		}
		if n.selectors = append(n.selectors, sel); len(n.selectors) > MaxNesting {
			return errNesting
		}
		rest = rest[len(m[0]):]
	}
	s.operand(operandMark, n, rest)
	return nil
}
