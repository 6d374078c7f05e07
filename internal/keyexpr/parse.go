// Package keyexpr turns key expressions into lock keys.
//
// [Parse] reads the syntax, [Check] binds names and checks types against any
// [shape.Type], and [Compile] turns what was checked against run-time types into
// a [Key]. Only the last needs reflection.
package keyexpr

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/Knetic/govaluate"
)

// The limits of an expression and of the keys of one call.
const (
	MaxNesting = 32
	MaxKeySize = 4 << 10
	MaxKeys    = 10_000
	// maxElements bounds the work where many elements give few keys.
	maxElements = 1_000_000
)

var (
	errNesting = fmt.Errorf("it is nested more than %d deep", MaxNesting)
	errSyntax  = errors.New("it is not an expression: put one operator, such as +, between each two values, and text in single quotes")
)

// An Expr is one parsed key expression.
type Expr struct {
	source string
	root   *node
}

// Nodes that are not named after an operator's symbol.
const (
	opLiteral = "literal"
	opPath    = "path"
	opCall    = "call"
	opIn      = "in"
	opChoice  = "?"
)

type node struct {
	op        string
	operands  []*node
	source    string     // a literal or path, as written
	text      string     // a string literal's text, a path's first name, a function's name
	value     scalar     // a literal
	selectors []selector // a path, after its first name

	// Set by Check.
	param   int
	route   route // from a path's parameter, or from the result of a user's function
	whole   bool  // a path whose Go value is passed to a user's function as it is
	pattern *regexp.Regexp
}

// A selector is one of .text, .text(), ['text'] and [text].
type selector struct {
	text                    string
	call, subscript, quoted bool
}

// Parse reads one expression.
func Parse(source string) (*Expr, error) {
	root, err := parse(source)
	if err != nil {
		return nil, fmt.Errorf("key %q: %w", source, err)
	}
	return &Expr{source: source, root: root}, nil
}

// Family returns the quoted literal that the key starts with, if it does, and
// whether anything is joined to it.
func (e *Expr) Family() (literal string, keyed, ok bool) {
	first := e.root
	for first.op == "+" {
		first = first.operands[0]
	}
	if !first.isText() {
		return "", false, false
	}
	return first.text, first != e.root, true
}

func (n *node) isText() bool { return n.op == opLiteral && n.value.kind == kindText }

func (n *node) walk(visit func(*node)) {
	visit(n)
	for _, o := range n.operands {
		o.walk(visit)
	}
}

var marks = map[string]govaluate.ExpressionFunction{
	functionMark: func(...any) (any, error) { return nil, errors.ErrUnsupported },
}

func parse(source string) (root *node, err error) {
	s := scanner{rest: source}
	if err := s.scan(); err != nil {
		return nil, err
	}
	if s.depth != 0 {
		return nil, errors.New("its parentheses do not match")
	}
	tokens, ok := tokenize(strings.Join(s.skeleton, " "))
	if !ok {
		return nil, errSyntax
	}
	p := parser{tokens: tokens, operands: s.operands}
	if root = p.choice(0); p.err == nil && len(p.tokens) > 0 {
		return nil, errSyntax
	}
	return root, p.err
}

func tokenize(skeleton string) (tokens []govaluate.ExpressionToken, ok bool) {
	defer func() { _ = recover() }() // govaluate panics on some bad syntax
	expr, err := govaluate.NewEvaluableExpressionWithFunctions(skeleton, marks)
	if err != nil {
		return nil, false
	}
	return expr.Tokens(), true
}

// precedence is govaluate's, which keeps its own tree private.
var precedence = map[string]int{
	"??": 1, "||": 2, "&&": 3,
	"==": 4, "!=": 4, "<": 4, "<=": 4, ">": 4, ">=": 4, "=~": 4, "!~": 4, opIn: 4,
	"&": 5, "|": 5, "^": 5, "<<": 6, ">>": 6, "+": 7, "-": 7, "*": 8, "/": 8, "%": 8, "**": 9,
}

// A parser builds the tree of govaluate's tokens and puts the operands back.
type parser struct {
	tokens   []govaluate.ExpressionToken
	operands []*node
	err      error
}

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
	p.tokens = nil
}

// peek returns the next token's symbol or mark, or "" at the end.
func (p *parser) peek() string {
	if len(p.tokens) == 0 {
		return ""
	}
	switch v := p.tokens[0].Value.(type) {
	case string:
		return v
	case rune:
		return string(v)
	}
	return functionMark
}

func (p *parser) accept(token string) bool {
	if len(p.tokens) == 0 || p.peek() != token {
		return false
	}
	p.tokens = p.tokens[1:]
	return true
}

func (p *parser) expect(token string) {
	if !p.accept(token) {
		p.fail(fmt.Errorf("a %q is missing", token))
	}
}

func (p *parser) choice(depth int) *node {
	if depth > MaxNesting {
		p.fail(errNesting)
	}
	condition := p.binary(1, depth)
	if !p.accept("?") {
		return condition
	}
	yes := p.choice(depth + 1)
	p.expect(":")
	return &node{op: opChoice, operands: []*node{condition, yes, p.choice(depth + 1)}}
}

func (p *parser) binary(level, depth int) *node {
	left := p.unary(depth)
	for op := p.peek(); precedence[op] >= level; op = p.peek() {
		p.accept(op)
		left = &node{op: op, operands: []*node{left}}
		if op == opIn {
			left.operands = append(left.operands, p.list(depth)...)
		} else {
			left.operands = append(left.operands, p.binary(precedence[op]+1, depth))
		}
	}
	return left
}

func (p *parser) unary(depth int) *node {
	token := p.peek()
	p.accept(token)
	switch token {
	case "-", "!", "~":
		return &node{op: token, operands: []*node{p.unary(depth)}}
	case "(":
		defer p.expect(")")
		return p.choice(depth + 1)
	case operandMark, functionMark:
		n := p.operands[0]
		p.operands = p.operands[1:]
		if token == functionMark {
			n.operands = p.list(depth)
		}
		return n
	}
	p.fail(errSyntax)
	return nil
}

func (p *parser) list(depth int) []*node {
	p.expect("(")
	if p.accept(")") {
		return nil
	}
	items := []*node{p.choice(depth + 1)}
	for p.accept(",") {
		items = append(items, p.choice(depth+1))
	}
	p.expect(")")
	return items
}
