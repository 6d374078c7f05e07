package keyexpr

import (
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/taglock/taglock/internal/shape"
	"github.com/taglock/taglock/internal/suggest"
)

// A Rule is the reason that a name means a parameter.
type Rule uint8

// The rules, in the order in which they are tried.
const (
	ByArgs      Rule = iota + 1 // listed in args=
	ByPosition                  // arg1, arg2, …
	ByField                     // a field of the only parameter
	ByOnlyParam                 // the only parameter itself
	ByRecorded                  // declared in the source
)

// A Binding says what a name in a key means.
type Binding struct {
	Name string
	// Param counts from 0, after the context.
	Param int
	Rule  Rule
	// Member is the field or getter of the parameter, under [ByField].
	Member string
}

// An UnboundError reports a name that means no parameter.
type UnboundError struct {
	Name    string
	message string
}

func (e *UnboundError) Error() string { return e.message }

var positional = regexp.MustCompile(`^(?i)arg([0-9]+)$`)

// bind resolves a name. bare says that it is used somewhere without a selector,
// and alone that the key uses no other.
func (env *Env) bind(name string, bare, alone bool) (Binding, error) {
	if i := slices.Index(env.Args, name); i >= 0 {
		return Binding{Name: name, Param: i, Rule: ByArgs}, nil
	}
	position := positional.FindStringSubmatch(name)
	if position != nil {
		if n, err := strconv.Atoi(position[1]); err == nil && 1 <= n && n <= len(env.Params) {
			return Binding{Name: name, Param: n - 1, Rule: ByPosition}, nil
		}
	}
	if member := env.member(name); member != "" {
		return Binding{Name: name, Rule: ByField, Member: member}, nil
	}
	if found := matches(name, env.Args); len(found) == 1 {
		return Binding{Name: name, Param: found[0], Rule: ByArgs}, nil
	}
	// A name that contradicts args=, or arg2 of one parameter, is a mistake.
	if len(env.Params) == 1 && alone && env.Args == nil && position == nil && (!bare || standsAlone(env.Params[0])) {
		return Binding{Name: name, Rule: ByOnlyParam}, nil
	}
	if found := matches(name, env.Recorded); len(found) == 1 && len(env.Recorded) == len(env.Params) {
		return Binding{Name: name, Param: found[0], Rule: ByRecorded}, nil
	}
	return Binding{}, &UnboundError{Name: name, message: fmt.Sprintf("key uses %q, but %s", name, env.mend(name, position != nil))}
}

// member finds name in the only parameter, if that is a struct.
func (env *Env) member(name string) string {
	if len(env.Params) != 1 {
		return ""
	}
	t := shape.Indirect(env.Params[0])
	_, names := fieldsOf(t)
	switch found := matches(name, names); {
	case len(found) == 1:
		return names[found[0]]
	case len(found) > 1:
		return name // following it reports the ambiguity
	}
	// Opaque protobuf messages have getters in place of fields.
	if r := (route{end: t}); t.Kind() == reflect.Struct && !standsAlone(t) && r.getter("Get"+name) {
		return r.steps[0].text
	}
	return ""
}

// standsAlone reports whether t is so plainly one value, or a list of them, that
// a misspelt field name cannot be mistaken for it.
func standsAlone(t shape.Type) bool {
	r := route{end: t}
	if r.finish() != nil {
		return false
	}
	return r.form != formStringer && r.form != formDynamic || marshalsText(r.end)
}

func (env *Env) mend(name string, isPosition bool) string {
	n := len(env.Params)
	switch {
	case n == 0:
		return "the function has no arguments to take it from: for a fixed lock, write name=" + name
	case isPosition:
		return fmt.Sprintf("the arguments after the context count from arg1 to arg%d", n)
	case env.Args != nil:
		return fmt.Sprintf("args= names only %s: %s", strings.Join(env.Args, ", "), suggest.Hint(name, env.Args, "use one of those"))
	case n == 1 && shape.Indirect(env.Params[0]).Kind() == reflect.Struct:
		_, fields := fieldsOf(shape.Indirect(env.Params[0]))
		mend := fmt.Sprintf("add args=%s to the tag if it means the argument itself", name)
		if field := suggest.Closest(name, fields); field != "" {
			mend = fmt.Sprintf("did you mean %q? Or %s", field, mend)
		}
		return fmt.Sprintf("%s has no such exported field: %s", env.Params[0], mend)
	case len(env.Recorded) == n && !slices.ContainsFunc(env.Recorded, func(s string) bool { return s == "" || s == "_" }):
		return fmt.Sprintf("the function's arguments are %s: %s", strings.Join(env.Recorded, ", "), suggest.Hint(name, env.Recorded, "use one of those"))
	}
	noun := "arguments"
	if n == 1 {
		noun = "argument"
	}
	return fmt.Sprintf("the function has %d unnamed %s (%s): add args=%s%s to the tag, or run taglock gen",
		n, noun, shape.List(env.Params), name, strings.Repeat(",<name>", n-1))
}
