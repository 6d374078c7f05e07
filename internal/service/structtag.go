package service

import (
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/taglock/taglock/internal/suggest"
	"github.com/taglock/taglock/tags"
)

const lockTag = "lock"

var (
	// wellFormed is the pair that reflect.StructTag.Lookup reads.
	wellFormed = regexp.MustCompile(`^ *([^\x00-\x20:"\x7f]+):("(?:[^"\\]|\\.)*")`)
	// sloppy is a pair with the wrong spaces, separator or quotes.
	sloppy = regexp.MustCompile(`^[\s,;]*(\w+)\s*[:=]?\s*(?:"([^"]*)"?|'(.*)'|([^"']*))\s*$`)
	word   = regexp.MustCompile(`\w+`)
)

// A pair is one name:"value" of a struct tag, which starts at the offset start.
type pair struct {
	name, value string
	start, end  int
}

// pairs returns what reflect can read of a tag, and the rest, which it ignores.
func pairs(tag reflect.StructTag) (found []pair, rest string) {
	for rest = string(tag); ; {
		m := wellFormed.FindStringSubmatch(rest)
		if m == nil {
			return found, rest
		}
		value, err := strconv.Unquote(m[2])
		if err != nil {
			return found, rest
		}
		rest = rest[len(m[0]):]
		end := len(tag) - len(rest)
		found = append(found, pair{m[1], value, end - len(m[1]) - 1 - len(m[2]), end})
	}
}

// replace returns tag with name:"value" in the place of p.
func (p pair) replace(tag reflect.StructTag, name, value string) reflect.StructTag {
	before := strings.TrimSpace(string(tag[:p.start]))
	return reflect.StructTag(strings.TrimSpace(before + " " + name + ":" + strconv.Quote(value) + string(tag[p.end:])))
}

// WithLockTag returns a struct tag with the value of its lock tag replaced.
func WithLockTag(tag reflect.StructTag, value string) reflect.StructTag {
	found, _ := pairs(tag)
	for _, p := range found {
		if p.name == lockTag {
			return p.replace(tag, lockTag, value)
		}
	}
	return tag
}

// MentionsLock reports whether a function field with this struct tag has a lock
// tag or a botched one, and so makes its struct a service.
func MentionsLock(tag reflect.StructTag) bool {
	_, ok := tag.Lookup(lockTag)
	return ok || len(tagMistakes(tag, []string{lockTag}, true)) > 0
}

func (c *checker) structTag(names []string) {
	if c.member.Tag == "" {
		return
	}
	for _, m := range tagMistakes(c.member.Tag, names, c.member.Type.Kind() == reflect.Func) {
		c.failf("%s", m.Message)
		c.last().Fix = reflect.StructTag(m.Fix)
	}
}

// tagMistakes finds the ways in which a struct tag fails to say what it seems to
// say under one of names. Reflection would skip them all in silence.
func tagMistakes(tag reflect.StructTag, names []string, isFunc bool) (mistakes tags.Mistakes) {
	fail := func(fix reflect.StructTag, message string) {
		mistakes = append(mistakes, tags.Mistake{Message: message, Fix: string(fix)})
	}
	found, rest := pairs(tag)
	_, locked := tag.Lookup(lockTag)
	var seen []string
	for _, p := range found {
		switch meant := nearMiss(p, names, isFunc); {
		case slices.Contains(seen, p.name):
			fail("", "the struct tag has "+p.name+" twice, and only the first counts: merge them")
		case slices.Contains(names, p.name):
			seen = append(seen, p.name)
		case meant != "":
			fail(p.replace(tag, meant, p.value), "struct tag "+strconv.Quote(p.name)+" would be ignored: did you mean "+strconv.Quote(meant)+"?")
		case locked && slices.Contains([]string{"key", "args", "wait", "lease", "hold", "renew", "permits", "busy"}, p.name):
			fail("", "struct tag "+strconv.Quote(p.name)+" would be ignored: write "+p.name+"= inside the lock tag")
		}
	}
	if strings.TrimSpace(rest) == "" {
		return mistakes
	}

	meant := ""
	for _, w := range word.FindAllString(rest, -1) {
		if meant = nearMiss(pair{name: w}, names, isFunc); meant != "" {
			break
		}
	}
	tail := pair{start: len(tag) - len(rest), end: len(tag)}
	var fix reflect.StructTag
	switch m := sloppy.FindStringSubmatch(rest); {
	case len(found) == 0 && isFunc && isLockSpec(rest):
		meant, fix = lockTag, tail.replace(tag, lockTag, rest)
	case meant == "" && len(seen) == 0:
		return mistakes
	case meant == "":
		meant = seen[0]
	case m != nil && nearMiss(pair{name: m[1]}, names, isFunc) != "":
		fix = tail.replace(tag, meant, m[2]+m[3]+strings.TrimSpace(m[4]))
	}
	fail(fix, "the struct tag is malformed from "+strconv.Quote(strings.TrimSpace(rest))+", which would be ignored: write "+
		meant+`:"…", with no space around the colon, single quotes inside, and backslashes doubled`)
	return mistakes
}

func isLockSpec(value string) bool {
	_, err := tags.Parse(value)
	return err == nil && strings.Contains(value, "=")
}

// nearMiss returns the one of names that p was probably meant to have. Tags of
// other tools, such as mock:"…" or log:"…", must pass.
func nearMiss(p pair, names []string, isFunc bool) string {
	written := strings.ToLower(strings.Trim(p.name, ",;"))
	for _, name := range names {
		if strings.EqualFold(written, name) {
			return name
		}
		if written == "" || name == "" || len(written) > len(name)+8 {
			continue
		}
		near := suggest.Distance(written, name) <= 1
		if isFunc && near && written[0] == strings.ToLower(name)[0] {
			return name
		}
		if name == lockTag && (near || strings.Contains(written, name)) && (isSelf(p.value) || isLockSpec(p.value)) {
			return name
		}
		if name == lockTag && isFunc && strings.HasPrefix(written, name) {
			return name
		}
	}
	return ""
}
