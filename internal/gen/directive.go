package gen

import (
	"errors"
	"fmt"
	"go/ast"
	"go/token"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/taglock/taglock/internal/suggest"
)

var (
	directivePattern = regexp.MustCompile(`(?i)^//\s*taglock:(\w+)(.*)`)
	spacedOperator   = regexp.MustCompile(`\s*([=,])\s*`)
)

// directives are what the comments above a struct ask for.
type directives struct {
	reflect  bool
	adapters []adapter
}

// An adapter is a request for a type whose methods call a service's fields.
type adapter struct {
	name   string
	embeds []string
}

func (a adapter) constructor() string {
	if token.IsExported(a.name) {
		return "New" + a.name
	}
	first, size := utf8.DecodeRuneInString(a.name)
	return "new" + string(unicode.ToUpper(first)) + a.name[size:]
}

// directive splits a comment that is, or nearly is, meant for gen.
func directive(c *ast.Comment) (verb, options string, ok bool) {
	m := directivePattern.FindStringSubmatch(c.Text)
	if m == nil {
		return "", "", false
	}
	verb = strings.ToLower(m[1])
	return verb, m[2], suggest.Distance(verb, "adapter") <= 2 || suggest.Distance(verb, "reflect") <= 2
}

// typeSpecs yields the file's package-level types, each with its doc comment.
func typeSpecs(file *ast.File) func(yield func(*ast.TypeSpec, []*ast.Comment) bool) {
	return func(yield func(*ast.TypeSpec, []*ast.Comment) bool) {
		for _, decl := range file.Decls {
			decl, ok := decl.(*ast.GenDecl)
			if !ok || decl.Tok != token.TYPE {
				continue
			}
			for _, spec := range decl.Specs {
				spec := spec.(*ast.TypeSpec)
				var doc []*ast.Comment
				if spec.Doc != nil {
					doc = spec.Doc.List
				} else if decl.Doc != nil && len(decl.Specs) == 1 {
					doc = decl.Doc.List
				}
				if !yield(spec, doc) {
					return
				}
			}
		}
	}
}

func parseDirectives(typeName string, doc []*ast.Comment) (d directives, err error) {
	for _, c := range doc {
		switch verb, options, ok := directive(c); {
		case !ok:
		case verb == "reflect":
			d.reflect = true
		case verb == "adapter":
			a, err := parseAdapter(typeName, options)
			if err != nil {
				return directives{}, fmt.Errorf("//taglock:adapter: %w", err)
			}
			d.adapters = append(d.adapters, a)
		default:
			return directives{}, fmt.Errorf("unknown directive //taglock:%s: write //taglock:adapter or //taglock:reflect", verb)
		}
	}
	return d, nil
}

func parseAdapter(typeName, options string) (adapter, error) {
	a := adapter{name: typeName + "Adapter"}
	options, _, _ = strings.Cut(options, "//")
	options = spacedOperator.ReplaceAllString(strings.ReplaceAll(options, ";", " "), "$1")
	for option := range strings.FieldsSeq(options) {
		switch key, value, _ := strings.Cut(option, "="); strings.ToLower(key) {
		case "name":
			if a.name = value; !token.IsIdentifier(value) || value == "_" {
				return a, errors.New("name= needs a Go identifier")
			}
		case "embed":
			a.embeds = append(a.embeds, strings.Split(value, ",")...)
		default:
			return a, fmt.Errorf("unknown option %q: write name=NAME or embed=pkg.Type", option)
		}
	}
	return a, nil
}

// adapterStubs declares the names of the adapters that file asks for.
func adapterStubs(lines *token.File, file *ast.File, src []byte) string {
	var stubs strings.Builder
	for spec, doc := range typeSpecs(file) {
		d, _ := parseDirectives(spec.Name.Name, doc) // scan reports it
		var params []byte
		if list := spec.TypeParams; list != nil {
			params = src[lines.Offset(list.Pos()):lines.Offset(list.End())]
		}
		for _, a := range d.adapters {
			fmt.Fprintf(&stubs, "\ntype %s%s struct{}\nfunc %s()\n", a.name, params, a.constructor())
		}
	}
	return stubs.String()
}
