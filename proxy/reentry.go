package proxy

import (
	"bytes"
	"fmt"
	"slices"

	"github.com/taglock/taglock/lockers"
)

var errUpgrade = fmt.Errorf("%w: this goroutine holds a share of the lock and asks for another mode", lockers.ErrDeadlock)

// nesting places a call among those that its goroutine is in.
type nesting struct {
	root      *call // the outermost call, if this is not it
	outer     *call // the next one out
	owner     *call // the nearest outer call that has a lock of its own
	innermost *call // kept by the outermost call, while it has inner ones
}

// enter records that the goroutine is in c.
func (f *frame) enter(c *call) {
	root := f.site.builder.goroutines.enter(c)
	if root == nil {
		return
	}
	outer := root.frame.innermost
	if outer == nil {
		outer = root
	}
	f.root, f.outer, f.owner = root, outer, outer
	if outer.frame.lock == nil {
		f.owner = outer.frame.owner
	}
	c.state.Store(stateNested)
	root.frame.innermost = c
	c.home = &outer.inner
	c.home.Store(c)
}

// leave ends c, and with it the body's context.
func (f *frame) leave(c *call) {
	c.end()
	if f.root == nil {
		f.innermost = nil
		f.site.builder.goroutines.leave(c)
		return
	}
	f.root.frame.innermost = f.outer
	f.nesting = nesting{}
}

// owners yields the outer calls that hold locks, innermost first.
func (f *frame) owners(yield func(*call) bool) {
	for c := f.owner; c != nil && yield(c); {
		c = c.frame.owner
	}
}

// reenter takes the keys that the goroutine already holds out of the request.
func (f *frame) reenter(c *call) error {
	all, want := f.req.Keys, f.req.Spec
	var rest [][]byte // nil until a key is found held
	for i, key := range all {
		holder := f.holderOf(key)
		if holder == nil {
			if rest != nil {
				rest = append(rest, key)
			}
			continue
		}
		if held := holder.frame.req.Spec; held.Shared() && (!want.Shared() || want.Read != held.Read) {
			return errUpgrade
		}
		c.leanOn(holder)
		if rest == nil {
			rest = append(make([][]byte, 0, len(all)-1), all[:i]...)
		}
	}
	if rest != nil {
		f.req.Keys = rest
	}
	return nil
}

func (f *frame) holderOf(key []byte) *call {
	for c := range f.owners {
		if c.frame.site.backend.store != f.site.backend.store {
			continue
		}
		if _, found := slices.BinarySearchFunc(c.frame.req.Keys, key, bytes.Compare); found {
			return c
		}
	}
	return nil
}
