package tags

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/taglock/taglock/internal/keyexpr"
	"github.com/taglock/taglock/internal/suggest"
)

type attribute struct {
	name, example string
	flag          bool // true when it has no value
	set           func(p *parser, value string) error
}

// A mendable error knows the value that was meant.
type mendable struct{ message, value string }

func (m mendable) Error() string { return m.message }

var attributes = []attribute{
	{name: "key", example: "productID", set: (*parser).key},
	{name: "args", example: "productID,qty", set: (*parser).args},
	{name: "name", example: "stock", set: func(p *parser, v string) (err error) {
		p.spec.Name, err = text(v)
		return err
	}},
	{name: "scope", example: "method", set: func(p *parser, v string) (err error) {
		p.spec.ScopeSet = true
		p.spec.MethodScope, err = either(v, "method", "service")
		return err
	}},
	{name: "wait", example: "2s", set: func(p *parser, v string) (err error) {
		p.spec.Wait, err = ParseWait(v)
		p.spec.WaitSet = err == nil
		return err
	}},
	{name: "lease", example: "30s", set: func(p *parser, v string) (err error) {
		p.spec.Lease, err = ParseLease(v)
		p.spec.LeaseSet = err == nil
		return err
	}},
	{name: "renew", example: "false", flag: true, set: func(p *parser, v string) (err error) {
		p.spec.NoRenew, err = either(v, "false", "true")
		return err
	}},
	{name: "hold", example: "1m", set: func(p *parser, v string) (err error) {
		p.spec.Hold, err = ParseHold(v)
		return err
	}},
	{name: "fair", example: "true", flag: true, set: func(p *parser, v string) (err error) {
		p.spec.Fair, err = either(v, "true", "false")
		return err
	}},
	{name: "mode", example: "read", set: func(p *parser, v string) (err error) {
		p.spec.Read, err = either(v, "read", "write")
		return err
	}},
	{name: "permits", example: "3", set: func(p *parser, v string) error { return count(&p.spec.Permits, v, 1) }},
	{name: "retry", example: "2", set: func(p *parser, v string) error { return count(&p.spec.Retry, v, 0) }},
	{name: "busy", example: "skip", set: (*parser).busy},
	{name: "queue", example: "100", set: func(p *parser, v string) error { return count(&p.spec.Queue, v, 0) }},
	{name: "backend", example: "redis", set: func(p *parser, v string) (err error) {
		p.spec.Backend, err = text(v)
		return err
	}},
}

func (p *parser) key(value string) error {
	for _, source := range split(value, ',') {
		source = strings.TrimSpace(source)
		p.spec.Keys = append(p.spec.Keys, source)
		if source == "" {
			p.failf("key has an empty expression: remove the extra comma")
		} else if expr, err := keyexpr.Parse(source); err != nil {
			p.failf("%v", err)
		} else if literal, _, ok := expr.Family(); ok {
			p.families = append(p.families, literal)
		}
	}
	return nil
}

func (p *parser) args(value string) error {
	for name := range strings.SplitSeq(value, ",") {
		name = strings.TrimPrefix(strings.TrimSpace(name), "#")
		if !keyexpr.IsName(name) {
			p.failf("args: %q is not a name: list one name for each argument, with _ for any that the key does not use", name)
		} else if name != "_" && slices.Contains(p.spec.Args, name) {
			p.failf("args: %q is listed twice: give each argument its own name", name)
		}
		p.spec.Args = append(p.spec.Args, name)
	}
	return nil
}

func (p *parser) busy(value string) error {
	switch {
	case strings.EqualFold(value, "error"):
	case strings.EqualFold(value, "skip"):
		p.spec.Skip = true
	case keyexpr.IsName(value):
		p.spec.Fallback = value
	default:
		return fmt.Errorf("%q is not error, skip or the name of a method", value)
	}
	return nil
}

// text reads a value that may be quoted.
func text(value string) (string, error) {
	if !strings.ContainsAny(value, `'"=,`) {
		return value, nil
	}
	if value[0] == '\'' || value[0] == '"' {
		switch s, rest, ok := keyexpr.Unquote(value); {
		case !ok:
			return "", errors.New("a quote is never closed")
		case s == "":
			return "", errors.New("the quotes are empty: write something in them, or drop the attribute")
		case rest == "":
			return s, nil
		}
	}
	return "", fmt.Errorf(`%q is not plain text: separate attributes with ";", or put all of the text in single quotes`, value)
}

// either reads one of two keywords, and reports whether it was the first.
func either(value, first, second string) (bool, error) {
	if strings.EqualFold(value, first) || strings.EqualFold(value, second) {
		return strings.EqualFold(value, first), nil
	}
	message := fmt.Sprintf("%q is neither %s nor %s", value, first, second)
	if meant := suggest.Closest(value, []string{first, second}); meant != "" {
		return false, mendable{fmt.Sprintf("%s: did you mean %q?", message, meant), meant}
	}
	return false, errors.New(message)
}

func count(into *int, value string, least int) error {
	n, err := strconv.ParseInt(value, 10, 32)
	if err != nil || int(n) < least {
		return fmt.Errorf("%q is not a whole number from %d to %d", value, least, math.MaxInt32)
	}
	*into = int(n)
	return nil
}
