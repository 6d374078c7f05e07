package vet

import (
	"cmp"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/taglock/taglock/internal/keyexpr"
	"github.com/taglock/taglock/internal/service"
	"github.com/taglock/taglock/internal/suggest"
	"github.com/taglock/taglock/tags"
)

func isBlank(name string) bool { return name == "" || name == "_" }

// position returns the parameter that is declared with a name, or -1.
func position(declared []string, name string) int {
	if i := slices.Index(declared, name); i >= 0 {
		return i
	}
	return slices.IndexFunc(declared, func(d string) bool { return !isBlank(d) && suggest.Fold(d) == suggest.Fold(name) })
}

// checkArgs compares args= with the declared names.
func (g *guarded) checkArgs() {
	if len(g.Spec.Args) != len(g.declared) { // there is none, or start-up refuses it
		return
	}
	for i, arg := range g.Spec.Args {
		at := position(g.declared, arg)
		if !isBlank(arg) && at != i && (at >= 0 || !isBlank(g.declared[i])) {
			g.failf(g.withDeclaredArgs(), "args= calls argument %d %q, but the function declares (%s): use the declared names, in their order",
				i+1, arg, strings.Join(g.declared, ", "))
			return
		}
	}
}

// checkBindings compares what each name in the key means with what it seems to.
func (g *guarded) checkBindings(generated bool) {
	for _, b := range g.Bindings {
		switch at := position(g.declared, b.Name); {
		case b.Rule == keyexpr.ByRecorded && !generated:
			g.failf(g.withDeclaredArgs(), "key uses %q, a name that start-up cannot see without generated code: write args=%s in the tag, or run taglock gen",
				b.Name, strings.Join(g.declaredArgs(), ","))
		case b.Rule == keyexpr.ByField && at >= 0:
			g.failf("", "key uses %q, which means %s.%s, not the parameter %[2]s: write arg1.%[3]s for that, or add args=%[1]s for the parameter",
				b.Name, g.declared[at], b.Member)
		case b.Rule == keyexpr.ByPosition && at >= 0 && at != b.Param:
			g.failf("", "key uses %q, which means argument %d, but the parameter of that name is argument %d: rename the parameter", b.Name, b.Param+1, at+1)
		case b.Rule == keyexpr.ByOnlyParam && at < 0 && !isBlank(g.declared[0]):
			g.failf(g.respelt(b.Name), "key uses %q, which locks the value of the parameter %s: write %[2]s for that, or name=%[1]s for a fixed lock",
				b.Name, g.declared[0])
		}
	}
}

// declaredArgs is what args= should be.
func (g *guarded) declaredArgs() []string {
	args := slices.Clone(g.declared)
	for i, name := range args {
		if isBlank(name) {
			args[i] = "_"
		}
	}
	return args
}

// mendUnbound returns the tag without a name that means nothing, if it is plain how.
func (g *guarded) mendUnbound(name string) reflect.StructTag {
	if len(g.params) == 0 && slices.Equal(g.Spec.Keys, []string{name}) {
		return g.mended(set(g.Tag.Get(lockTag), "key", "name="+name))
	}
	return g.respelt(name)
}

func (g *guarded) withDeclaredArgs() reflect.StructTag {
	args := ""
	if len(g.declared) > 0 {
		args = "args=" + strings.Join(g.declaredArgs(), ",")
	}
	return g.mended(set(g.Tag.Get(lockTag), "args", args))
}

// respelt returns the tag with name replaced by the parameter it is a slip for.
func (g *guarded) respelt(name string) reflect.StructTag {
	meant := suggest.Closest(name, g.declared)
	if isBlank(meant) || len(name) < 4 { // any two short names are close
		return ""
	}
	keys := slices.Clone(g.Spec.Keys)
	for i, key := range keys {
		if rest, ok := strings.CutPrefix(key, name); ok && (rest == "" || rest[0] == '.') {
			keys[i] = meant + rest
		}
	}
	if slices.Equal(keys, g.Spec.Keys) {
		return ""
	}
	value := set(g.Tag.Get(lockTag), "key", "key="+strings.Join(keys, ","))
	return cmp.Or(g.mended(value), g.mended(set(value, "args", "args="+strings.Join(g.declaredArgs(), ","))))
}

var attributes = map[string]*regexp.Regexp{
	"key":  regexp.MustCompile(`(?i)(?:^|;)\s*(key\s*=(?:'[^']*'|[^;])*)`),
	"args": regexp.MustCompile(`(?i)(?:^|;)\s*(args\s*=[^;]*)`),
}

// set puts text in the place of an attribute, or at the end. It only proposes:
// [guarded.mended] has the result read by the real grammar.
func set(value, attribute, text string) string {
	if at := attributes[attribute].FindStringSubmatchIndex(value); at != nil {
		return strings.Trim(value[:at[2]]+text+value[at[3]:], "; ")
	}
	return strings.TrimRight(value, "; ") + ";" + text
}

// mended returns the struct tag with that lock value, if start-up would accept
// its key without generated code.
func (g *guarded) mended(value string) reflect.StructTag {
	spec, err := tags.Parse(value)
	if err != nil || spec.Args != nil && len(spec.Args) != len(g.params) {
		return ""
	}
	exprs := make([]*keyexpr.Expr, len(spec.Keys))
	for i, key := range spec.Keys {
		exprs[i], _ = keyexpr.Parse(key) // tags.Parse has accepted it
	}
	if _, errs := keyexpr.Check(exprs, keyexpr.Env{Params: g.params, Args: spec.Args, OpenFuncs: true}); errs != nil {
		return ""
	}
	return service.WithLockTag(g.Tag, value)
}
