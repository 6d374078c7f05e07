package proxy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/taglock/taglock/internal/service"
)

// A Description is one guarded function with its settings, after defaults and
// overrides. The fields are named for the attributes of the tag.
type Description struct {
	// Method is the field, such as "shop.Inventory.Deduct", or a guard's name.
	Method string
	// Key is a template, such as "lock:shop.Inventory:{productID}".
	Key               string
	Backend           string
	Wait, Lease, Hold time.Duration
	Renew, Fair, Read bool
	Permits, Retry    int
	// Queue is -1 if there is no bound.
	Queue int
	// Busy is "error", "skip" or the name of a method.
	Busy string
	// Generated is true if the field uses code from `taglock gen`.
	Generated bool
}

// Describe lists every guarded function made so far, sorted by method, for a
// start-up log or a golden test.
func (b *Builder) Describe() []Description {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.SortedFunc(maps.Keys(b.descriptions), func(x, y Description) int {
		if x.Method != y.Method {
			return cmp.Compare(x.Method, y.Method)
		}
		return cmp.Compare(x.String(), y.String())
	})
}

// String gives the method, the key and the settings in the form of a tag. It is
// the same with and without generated code.
func (d Description) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s %s wait=%s;lease=%v", d.Method, d.Key, spell(d.Wait), d.Lease)
	add := func(set bool, attribute string, value any) {
		if set {
			fmt.Fprintf(&text, ";%s%v", attribute, value)
		}
	}
	add(!d.Renew, "renew=", false)
	add(d.Hold > 0, "hold=", d.Hold)
	add(d.Fair, "fair", "")
	add(d.Read, "mode=", "read")
	add(d.Permits > 1, "permits=", d.Permits)
	add(d.Retry > 0, "retry=", d.Retry)
	add(d.Queue >= 0, "queue=", d.Queue)
	add(d.Busy != "error", "busy=", d.Busy)
	add(d.Backend != defaultBackend, "backend=", d.Backend)
	return text.String()
}

func (s *site) describe(field *service.Field, generated bool) Description {
	busy := cmp.Or(field.Spec.Fallback, "error")
	if s.skip {
		busy = "skip"
	}
	return Description{
		Method: s.name, Key: s.key.Template(), Backend: cmp.Or(field.Spec.Backend, defaultBackend),
		Wait: s.spec.Wait, Lease: s.spec.Lease, Hold: s.spec.Hold,
		Renew: !s.spec.NoRenew, Fair: s.spec.Fair, Read: s.spec.Read,
		Permits: s.spec.Permits, Retry: s.retry, Queue: s.queue, Busy: busy, Generated: generated,
	}
}
