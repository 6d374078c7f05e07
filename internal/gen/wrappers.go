package gen

import (
	"errors"
	"fmt"
	"go/types"
	"maps"
	"strconv"
	"strings"

	"github.com/taglock/taglock/internal/service"
	"github.com/taglock/taglock/internal/shape/gotypes"
)

const (
	proxyPath      = "github.com/taglock/taglock/proxy"
	wrappersMethod = "TaglockWrappers"
)

// A group is the fields of a service that have one signature, and share code.
type group struct {
	signature
	fields []service.Func
}

func signatureOf(fn service.Func) *types.Signature {
	return gotypes.Type(fn.Type).Underlying().(*types.Signature)
}

// quotedParams are the names that the source gives the parameters after the context.
func quotedParams(fn service.Func) (names []string) {
	for param := range signatureOf(fn).Params().Variables() {
		names = append(names, strconv.Quote(param.Name()))
	}
	if fn.HasContext {
		return names[1:]
	}
	return names
}

// wrappers writes the method that package proxy looks for.
func (o *output) wrappers(t *target) error {
	s := o.speller(t)
	var (
		groups    []*group
		byText    = map[string]*group{}
		reflected []string // the arguments of each WrapReflected
		context   string
	)
	for _, fn := range t.funcs {
		var sig signature
		err := s.try(func() {
			context = strings.TrimSuffix(s.qualified("context", "context", "Context"), "Context")
			for _, name := range []string{"any", "error", "string", "append", "nil"} {
				s.predeclared(name)
			}
			sig = s.signature(signatureOf(fn))
		})
		if errors.Is(err, errInvalid) {
			return unresolved(o.pkg, fn.Name)
		}
		if err != nil {
			o.notes = append(o.notes, fmt.Sprintf("%s.%s is left to reflection: %v", o.where(t), fn.Name, err))
			reflected = append(reflected, commas(append([]string{strconv.Quote(fn.Name)}, quotedParams(fn)...)))
			continue
		}
		text := sig.text(nil)
		if byText[text] == nil {
			byText[text] = &group{signature: sig}
			groups = append(groups, byText[text])
		}
		byText[text].fields = append(byText[text].fields, fn)
	}
	for _, name := range t.open {
		reflected = append(reflected, strconv.Quote(name))
	}

	proxy := strings.TrimSuffix(s.qualified(proxyPath, "proxy", "Wrapper"), "Wrapper")
	self, list := t.typ.Obj().Name()+bracket(s.typeParams(t)), s.local("wrappers")
	o.printf("\n// %s is for package proxy, which finds it by itself.", wrappersMethod)
	o.printf("func (*%s) %s(*%[1]s) []%[3]sWrapper {", self, wrappersMethod, proxy)
	o.printf("%s := []%sWrapper{", list, proxy)
	for _, args := range reflected {
		o.printf("%sWrapReflected(%s),", proxy, args)
	}
	o.printf("}")
	for _, g := range groups {
		g.write(s, list, context, proxy)
	}
	o.printf("return %s\n}", list)
	maps.Copy(o.imports, s.imports)
	return nil
}

// write adds the group's wrappers to list. context and proxy qualify the names
// of those packages.
func (g *group) write(s *speller, list, context, proxy string) {
	printf := s.out.printf
	F, In, Out := s.local("F"), s.local("In"), s.local("Out")
	ctx, fn, in, out, err := s.local("ctx"), s.local("fn"), s.local("in"), s.local("out"), s.local("err")
	invoke, wrap, typed, impl := s.local("invoke"), s.local("wrap"), s.local("typed"), s.local("impl")

	var (
		inFields, outFields []string // declare In and Out
		names               []string // name the field's parameters
		values              []string // fill an In
		args, results       []string // pass an In and take an Out
	)
	params, outs, callerCtx := g.params, g.results, context+"Background()"
	if g.fields[0].HasContext {
		params, callerCtx, names, args = params[1:], ctx, []string{ctx}, []string{ctx}
	}
	for i, typ := range params {
		n := strconv.Itoa(i + 1)
		inFields, args = append(inFields, "A"+n+" "+typ), append(args, in+".A"+n)
		values = append(values, s.local("a"+n))
	}
	names = append(names, values...)
	hasError := g.fields[0].HasError
	if hasError {
		outs = outs[:len(outs)-1]
	}
	for i, typ := range outs {
		n := strconv.Itoa(i + 1)
		outFields, results = append(outFields, "R"+n+" "+typ), append(results, out+".R"+n)
	}

	printf("{\ntype %s = func%s", F, g.text(nil))
	printf("type %s = struct{%s}", In, strings.Join(inFields, ";"))
	printf("type %s = struct{%s}", Out, strings.Join(outFields, ";"))
	inner, outer := g.call(fn, args), fmt.Sprintf("%s.Call(%s, %s{%s})", typed, callerCtx, In, commas(values))
	returned := "error"
	switch all := commas(results); {
	case hasError && len(outs) > 0:
		returned = "(" + err + " error)"
		inner = fmt.Sprintf("%s, %s = %s\nreturn %[2]s", all, err, inner)
		outer = fmt.Sprintf("%s, %s := %s\nreturn %s, %[2]s", out, err, outer, all)
	case hasError:
		inner = "return " + inner
		outer = fmt.Sprintf("_, %s := %s\nreturn %[1]s", err, outer)
	case len(outs) > 0:
		inner = fmt.Sprintf("%s = %s\nreturn nil", all, inner)
		outer = fmt.Sprintf("%s, _ := %s\nreturn %s", out, outer, all)
	default:
		inner += "\nreturn nil"
		outer = "_, _ = " + outer
	}
	printf("%s := func(%s %sContext, %s %s, %s *%s, %s *%s) %s {\n%s\n}", invoke, ctx, context, fn, F, in, In, out, Out, returned, inner)
	printf("%s := func(%s %sTyped[%s, %s, %s]) %[4]s {", wrap, typed, proxy, F, In, Out)
	printf("return func%s {\n%s\n}\n}", g.text(names), outer)
	printf("%s = append(%[1]s,", list)
	for _, field := range g.fields {
		printf("%sWrap(%q, []string{%s}, func(%s any) %s {", proxy, field.Name, commas(quotedParams(field)), impl, F)
		printf("return %s.(interface{ %s%s }).%[2]s", impl, field.Name, g.text(nil))
		printf("}, %s, %s),", invoke, wrap)
	}
	printf(")\n}")
}
