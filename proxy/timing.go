package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/tags"
)

const (
	defaultWait  = 5 * time.Second
	defaultLease = 30 * time.Second
)

// Timing holds the durations that [WithOverride] can replace. A nil one is left
// as the tag has it.
type Timing struct {
	Wait, Lease, Hold *time.Duration
}

// check holds t to the same rules as a tag.
func (t Timing) check() error {
	parse := func(d *time.Duration, rule func(string) (time.Duration, error)) (err error) {
		if d != nil {
			_, err = rule(spell(*d))
		}
		return err
	}
	return errors.Join(parse(t.Wait, tags.ParseWait), parse(t.Lease, tags.ParseLease), parse(t.Hold, tags.ParseHold))
}

// spell writes d as a tag would.
func spell(d time.Duration) string {
	if d == lockers.Forever {
		return "forever"
	}
	return d.String()
}

// or fills the gaps in t from other.
func (t Timing) or(other Timing) Timing {
	return Timing{cmp.Or(t.Wait, other.Wait), cmp.Or(t.Lease, other.Lease), cmp.Or(t.Hold, other.Hold)}
}

type override struct {
	Timing
	name string // as the user wrote it
	used atomic.Bool
}

func (b *Builder) addOverride(name string, timing Timing) {
	if err := timing.check(); err != nil {
		b.complain("override for %q: %w", name, err)
	}
	folded := strings.ToLower(strings.TrimSpace(name))
	if earlier := b.overrides[folded]; earlier != nil {
		timing = timing.or(earlier.Timing)
	}
	b.overrides[folded] = &override{Timing: timing, name: name}
}

// overrideFor merges the overrides that go by any of the names, first one first.
func (b *Builder) overrideFor(names ...string) (timing Timing) {
	for _, name := range names {
		if o := b.overrides[strings.ToLower(name)]; o != nil {
			o.used.Store(true)
			timing = timing.or(o.Timing)
		}
	}
	return timing
}

// unusedOverrides reports those that start with prefix and have matched nothing.
func (b *Builder) unusedOverrides(prefix string) (errs []error) {
	prefix = strings.ToLower(prefix)
	for _, name := range slices.Sorted(maps.Keys(b.overrides)) {
		if o := b.overrides[name]; !o.used.Load() && strings.HasPrefix(name, prefix) {
			errs = append(errs, fmt.Errorf("taglock: override for %q: no field with a lock tag has that name: write it as pkg.Type.Field", o.name))
		}
	}
	return errs
}

// resolve settles a function's settings: the override, then the tag, then the
// builder's defaults, then ours.
func (b *Builder) resolve(method string, tag *tags.Spec, override Timing) lockers.Spec {
	tagged := Timing{Hold: &tag.Hold}
	if tag.WaitSet {
		tagged.Wait = &tag.Wait
	}
	if tag.LeaseSet {
		tagged.Lease = &tag.Lease
	}
	t := override.or(tagged)
	if *t.Hold > 0 {
		t = t.or(Timing{Wait: new(time.Duration(0))})
	}
	t = t.or(b.defaults)
	leaseSet := t.Lease != nil
	t = t.or(Timing{Wait: new(defaultWait), Lease: new(defaultLease)})
	return lockers.Spec{
		Method: method, Wait: *t.Wait, Lease: *t.Lease, LeaseSet: leaseSet, Hold: *t.Hold,
		NoRenew: tag.NoRenew, Fair: tag.Fair, Read: tag.Read, Permits: tag.Permits,
	}
}
