// Package tags reads the text of a lock tag, such as
//
//	key=productID;wait=2s;lease=1s
//
// It checks all that the text alone can show. What needs the function's type is
// checked when a proxy is built. See docs/tags.md for the reference.
package tags

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/taglock/taglock/internal/keyexpr"
	"github.com/taglock/taglock/internal/suggest"
)

const maxTagSize = 4 << 10

// Spec is what a tag says. It holds no defaults that a builder can change.
type Spec struct {
	// Keys are the expressions of key=, and Args the names of args=.
	Keys, Args []string
	// Name is the lock's family, or empty for the default.
	Name string
	// MethodScope adds the field's name to the family.
	MethodScope bool
	// Wait and Lease are 0 unless they are set. wait=forever is the longest Duration.
	Wait, Lease, Hold time.Duration
	WaitSet, LeaseSet bool
	// NoRenew, Fair and Read are renew=false, fair and mode=read.
	NoRenew, Fair, Read bool
	// Permits is at least 1.
	Permits int
	// Retry is the number of waits after the first.
	Retry int
	// Queue is the most callers that may wait for a key, or -1 for no limit.
	Queue int
	// Skip is busy=skip, and Fallback the method that busy= names.
	Skip     bool
	Fallback string
	// Backend is empty for the default backend.
	Backend string

	// ScopeSet is true if the tag has scope=, with either value.
	ScopeSet bool
}

// A Mistake is one thing wrong with a tag.
type Mistake struct {
	// Message names the cause and the mend.
	Message string
	// Fix is the whole tag with this mistake mended, if the mend is plain.
	Fix string
}

// Mistakes is the error of [Parse].
type Mistakes []Mistake

// Error puts each mistake on a line.
func (m Mistakes) Error() string {
	lines := make([]string, len(m))
	for i := range m {
		lines[i] = m[i].Message
	}
	return strings.Join(lines, "\n")
}

// Parse reads the value of a lock tag. The empty tag is one lock for the method.
// An error is [Mistakes], with all of them; the Spec then has what could be read.
func Parse(tag string) (Spec, error) {
	p := parser{spec: Spec{Permits: 1, Queue: -1}}
	if len(tag) > maxTagSize {
		return p.spec, Mistakes{{Message: fmt.Sprintf("the tag has %d bytes, over the limit of %d: shorten it", len(tag), maxTagSize)}}
	}
	p.parts = split(tag, ';')
	for i, part := range p.parts {
		if p.at = i; strings.TrimSpace(part) != "" {
			p.attribute(part)
		}
	}
	p.contradictions()
	if p.mistakes != nil {
		return p.spec, p.mistakes
	}
	return p.spec, nil
}

type parser struct {
	spec     Spec
	parts    []string
	at       int
	seen     []string
	families []string // the literals that keys start with
	mistakes Mistakes
}

func (p *parser) failf(format string, args ...any) {
	p.mistakes = append(p.mistakes, Mistake{Message: fmt.Sprintf(format, args...)})
}

// mend gives the last mistake a fix, in which part replaces the current one.
func (p *parser) mend(part string) {
	parts := slices.Clone(p.parts)
	parts[p.at] = part
	p.mistakes[len(p.mistakes)-1].Fix = strings.Join(parts, ";")
}

func (p *parser) attribute(part string) {
	written, value, hasValue := strings.Cut(part, "=")
	written, value = strings.TrimSpace(written), strings.TrimSpace(value)
	name := strings.ToLower(written)
	i := slices.IndexFunc(attributes, func(a attribute) bool { return a.name == name })
	switch {
	case i < 0:
		p.unknown(written, value, hasValue)
		return
	case slices.Contains(p.seen, name):
		p.failf("%s is given twice: keep one%s", name, map[string]string{"key": ", with commas between its expressions"}[name])
		return
	}
	p.seen = append(p.seen, name)
	a := attributes[i]
	if !hasValue && a.flag {
		value = "true"
	}
	if value == "" {
		p.failf("%s has no value: write, for example, %s=%s", name, name, a.example)
	} else if err := a.set(p, value); err != nil {
		p.failf("%s: %v", name, err)
		if m, ok := err.(mendable); ok { //nolint:errorlint // setters return it unwrapped
			p.mend(name + "=" + m.value)
		}
	}
}

// synonyms are names from other lock libraries.
var synonyms = map[string]string{
	"timeout": "wait", "waittime": "wait", "ttl": "lease", "expire": "lease", "expiry": "lease",
	"leasetime": "lease", "lockname": "name", "fairlock": "fair", "retries": "retry",
}

func (p *parser) unknown(written, value string, hasValue bool) {
	names := make([]string, len(attributes))
	for i, a := range attributes {
		names[i] = a.name
	}
	meant := synonyms[suggest.Fold(written)]
	if meant == "" {
		meant = suggest.Closest(written, names)
	}
	before, after, colon := strings.Cut(written, ":")
	switch lower := strings.ToLower(written); {
	case hasValue && meant != "":
		meant += "=" + value
	case hasValue:
	case colon && slices.Contains(names, strings.ToLower(strings.TrimSpace(before))):
		meant = before + "=" + after
	case lower == "read" || lower == "write":
		meant = "mode=" + lower
	case lower == "skip":
		meant = "busy=skip"
	case lower == "self":
		p.failf(`lock:"self" belongs on a field of the implementation, and stands alone there`)
		return
	case meant != "fair" && keyexpr.IsName(written):
		p.failf("unknown attribute %q: write key=%s to lock that argument, or name=%[2]s for a fixed lock", written, written)
		return
	}
	if meant == "" {
		p.failf("unknown attribute %q: use one of %s", written, strings.Join(names, ", "))
		return
	}
	p.failf("unknown attribute %q: did you mean %q?", written, meant)
	p.mend(meant)
}

func (p *parser) contradictions() {
	if p.spec.Read && p.spec.Permits > 1 {
		p.failf("mode=read admits any number of readers and permits=%d limits them: keep one", p.spec.Permits)
	}
	if len(p.families) > 0 && (p.spec.Name != "" || p.spec.ScopeSet) {
		p.failf("a key that starts with the literal %q names its own family: drop name= and scope=, or the literal", p.families[0])
	}
	if slices.Contains(p.families, "") {
		p.failf("a key that starts with a literal names its own family, and this one is empty: write 'family:' + value")
	}
}

// split cuts text at each separator outside quotes. A comma inside brackets does
// not separate either.
func split(text string, separator byte) []string {
	var parts []string
	start, depth := 0, 0
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\'' || c == '"':
			if _, rest, ok := keyexpr.Unquote(text[i:]); ok {
				i = len(text) - len(rest) - 1
			}
		case c == '(' || c == '[':
			depth++
		case c == ')' || c == ']':
			depth--
		case c == separator && (depth <= 0 || c == ';'):
			parts, start = append(parts, text[start:i]), i+1
		}
	}
	return append(parts, text[start:])
}
