package vet

import (
	"go/ast"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/tools/go/analysis"

	"github.com/taglock/taglock/internal/service"
)

var directive = regexp.MustCompile(`^/[/*]\s*(?i:taglock:\s*ignore)\b`)

type line struct {
	file   *token.File
	number int
}

// A report is what makes two diagnostics the same.
type report struct {
	pos     token.Pos
	subject string
}

// A reportedFact has the messages that a field's own package gave about it, so
// that a package which proxies the struct does not repeat them.
type reportedFact struct{ Messages []string }

func (*reportedFact) AFact() {}

func (c *checker) lineOf(pos token.Pos) line {
	file := c.Fset.File(pos)
	return line{file, file.PositionFor(pos, false).Line}
}

// readDirectives finds the lines that comments silence.
func (c *checker) readDirectives(file *ast.File) {
	var code map[line]bool
	for _, group := range file.Comments {
		for _, comment := range group.List {
			if !directive.MatchString(comment.Text) {
				continue
			}
			if code == nil {
				code = c.linesWithCode(file)
			}
			at := c.lineOf(comment.Pos())
			if !code[at] {
				at.number = c.lineOf(group.End()).number + 1
			}
			c.ignored[at] = true
		}
	}
}

func (c *checker) linesWithCode(file *ast.File) map[line]bool {
	code := map[line]bool{}
	for node := range ast.Preorder(file) {
		switch node.(type) {
		case *ast.Comment, *ast.CommentGroup:
		default:
			code[c.lineOf(node.Pos())], code[c.lineOf(node.End()-1)] = true, true
		}
	}
	return code
}

func (c *checker) silenced(node ast.Node) bool {
	return len(c.ignored) > 0 && (c.ignored[c.lineOf(node.Pos())] || c.ignored[c.lineOf(node.End()-1)])
}

// first reports whether nothing has been said yet about subject at pos.
func (c *checker) first(pos token.Pos, subject string) bool {
	seen := c.reported[report{pos, subject}]
	c.reported[report{pos, subject}] = true
	return !seen
}

func (c *checker) report(node ast.Node, message string, fixes ...analysis.SuggestedFix) {
	if !c.silenced(node) && c.first(node.Pos(), message) {
		c.Report(analysis.Diagnostic{Pos: node.Pos(), End: node.End(), Message: message, SuggestedFixes: fixes})
	}
}

func describe(p *service.Problem) string { return strings.TrimPrefix(p.Error(), "taglock: ") }

// problem reports p at its field in t if this package declares that, or else at
// the node that brought it to light.
func (c *checker) problem(p *service.Problem, t types.Type, otherwise ast.Node) {
	if len(p.Index) == 0 {
		c.report(otherwise, describe(p))
		return
	}
	field := fieldsOn(t, p.Index)[len(p.Index)-1]
	syntax := c.fields[field]
	if syntax == nil {
		var said reportedFact
		if !c.ImportObjectFact(field, &said) || !slices.Contains(said.Messages, p.Message) {
			c.report(otherwise, describe(p))
		}
		return
	}
	if !c.first(field.Pos(), p.Message) { // the field is promoted into several structs
		return
	}
	c.byField[field] = append(c.byField[field], p.Message)
	if !c.silenced(otherwise) {
		c.report(syntax, describe(p), rewrite(syntax.Tag, string(p.Fix))...)
	}
}

// rewrite gives a string literal a new value, unless that is empty. The edit is
// as short as it can be, so that two fixes to one tag can both be applied.
func rewrite(expr ast.Expr, value string) []analysis.SuggestedFix {
	literal, _ := expr.(*ast.BasicLit)
	if literal == nil || value == "" {
		return nil
	}
	old, text := literal.Value, strconv.Quote(value)
	if old[0] == '`' && strconv.CanBackquote(value) {
		text = "`" + value + "`"
	}
	start, tail := 0, 0
	for start < min(len(old), len(text))-1 && old[start] == text[start] {
		start++
	}
	for !utf8.RuneStart(old[start]) {
		start--
	}
	for start+tail < min(len(old), len(text)) && old[len(old)-1-tail] == text[len(text)-1-tail] {
		tail++
	}
	for tail > 0 && !utf8.RuneStart(old[len(old)-tail]) {
		tail--
	}
	return []analysis.SuggestedFix{{
		Message: "Change the tag to " + text,
		TextEdits: []analysis.TextEdit{{
			Pos: literal.Pos() + token.Pos(start), End: literal.End() - token.Pos(tail), NewText: []byte(text[start : len(text)-tail]),
		}},
	}}
}
