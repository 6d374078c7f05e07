package service

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/taglock/taglock/internal/shape"
)

// A Family is a set of locks whose keys start alike.
type Family struct {
	Name string
	// Keyed is false for a family that is a single lock.
	Keyed bool
}

// A Use is what one field or guard asks of its families. The zero Use, that of a
// field without a lock, asks nothing.
type Use struct {
	// Type, Field and Index say where, as in a [Problem].
	Type, Field string
	Index       []int
	Families    []Family
	// Backend is empty for the default one. A caller that knows two names for one
	// backend should settle on one before [Families.Add].
	Backend string
	Permits int

	// owner is the service, if a family is named after it, and via the embedded
	// structs that the field is promoted through.
	owner shape.Type
	via   []shape.Type
}

func (u *Use) where() string { return strings.TrimSuffix(u.Type+"."+u.Field, ".") }

// Families finds uses that look as if they exclude each other, but would not.
// Its zero value is ready. It is not safe for concurrent use.
type Families struct {
	byName map[string]claim
	byRole map[role]*Use
}

// A claim is the first use of a family.
type claim struct {
	*Use
	keyed bool
}

// A role is a struct type's place in a proxy whose locks have default names.
type role struct {
	id       any
	embedded bool
}

// Add records uses. If any disagree, with each other or with earlier ones, it
// records none, and the error joins a [Problem] for each disagreement.
func (f *Families) Add(uses ...Use) error { return join(f.Check(uses...)) }

// Check is [Families.Add] with the problems as a list.
func (f *Families) Check(uses ...Use) []*Problem {
	var problems []*Problem
	byName, byRole := map[string]claim{}, map[role]*Use{}
	uses = slices.Clone(uses)
	for i := range uses {
		u := &uses[i]
		failf := func(format string, args ...any) {
			problems = append(problems, &Problem{Type: u.Type, Field: u.Field, Index: u.Index, Message: fmt.Sprintf(format, args...)})
		}
		for _, family := range u.Families {
			first, ok := find(f.byName, byName, family.Name)
			if !ok {
				byName[family.Name] = claim{u, family.Keyed}
				continue
			}
			if first.Backend != u.Backend {
				failf("lock family %q is on %s here, but on %s in %s: use one backend, or another name=",
					family.Name, backend(u.Backend), backend(first.Backend), first.where())
			}
			if first.Permits != u.Permits {
				failf("lock family %q has permits=%d here, but permits=%d in %s: use one number, or another name=",
					family.Name, u.Permits, first.Permits, first.where())
			}
			if first.keyed != family.Keyed {
				with := map[bool]string{true: "with", false: "without"}
				failf("lock family %q is used %s a key here, but %s one in %s, so the two would not exclude each other: give both a key, or neither, or use another name=",
					family.Name, with[family.Keyed], with[first.keyed], first.where())
			}
		}
		if u.owner == nil {
			continue
		}
		for i, t := range append([]shape.Type{u.owner}, u.via...) {
			r := role{id: t.ID(), embedded: i > 0}
			if other, ok := find(f.byRole, byRole, role{r.id, !r.embedded}); ok {
				failf("%s is both proxied itself and embedded in another service, so this and %s have different families and would not exclude each other: add name=<family> to its tags",
					t, other.where())
			}
			byRole[r] = u
		}
	}
	if problems != nil {
		return problems
	}
	if f.byName == nil {
		f.byName, f.byRole = byName, byRole
		return nil
	}
	maps.Copy(f.byName, byName)
	maps.Copy(f.byRole, byRole)
	return nil
}

func find[K comparable, V any](recorded, pending map[K]V, key K) (V, bool) {
	if v, ok := recorded[key]; ok {
		return v, true
	}
	v, ok := pending[key]
	return v, ok
}

func backend(name string) string {
	if name == "" {
		return "the default backend"
	}
	return fmt.Sprintf("backend %q", name)
}
