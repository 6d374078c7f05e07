//go:build linux || darwin

package faults

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"

	"github.com/anishathalye/porcupine"
)

// What a run can find. Each starts the text of a failure.
const (
	overlapped   = "forbidden overlap"
	fenceFell    = "fence did not rise"
	updateLost   = "fenced counter lost an update"
	overran      = "renew=false call succeeded past its lease"
	wrongError   = "error does not match what the body saw"
	stillTaken   = "still taken a lease after the last fault"
	stuck        = "a worker cannot lock after the last fault"
	leftBehind   = "left on the servers"
	neverRenewed = "no body longer than a lease succeeded"
)

// pieceSize is about how many operations porcupine is given at once. Its memory
// grows with the square of that.
const pieceSize = 1000

// An event is a body starting or ending under one lock.
type event struct {
	*call
	enters bool
}

// fits reports whether c may join holders.
func fits(c *call, holders []*call) bool {
	if c.Mode == permit {
		return len(holders) < permits
	}
	return !slices.ContainsFunc(holders, func(h *call) bool { return c.Mode != read || h.Mode != read })
}

// lockModel is one lock. Its state is the holders, in order of entry.
var lockModel = porcupine.Model{
	Init: func() any { return []*call(nil) },
	Step: func(state, input, _ any) (bool, any) {
		holders, e := state.([]*call), input.(event)
		if e.enters {
			return fits(e.call, holders), append(slices.Clone(holders), e.call)
		}
		rest := slices.DeleteFunc(slices.Clone(holders), func(h *call) bool { return h == e.call })
		return len(rest) < len(holders), rest
	},
	Equal: func(a, b any) bool { return slices.Equal(a.([]*call), b.([]*call)) },
}

// fenceModel is one lock's fences. Its state is the last one given.
var fenceModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, _ any) (bool, any) {
		fence := input.(event).Fence
		return fence > state.(int64), fence
	},
}

func operation(e event, from, to instant) porcupine.Operation {
	return porcupine.Operation{Input: e, Call: int64(from), Return: int64(to)}
}

// lockPieces turns the calls on one lock into histories for lockModel, cut where
// the lock is free.
func lockPieces(calls []*call) [][]porcupine.Operation {
	pieces := [][]porcupine.Operation{nil}
	var free instant
	for _, c := range calls {
		if c.until <= c.Entered {
			continue
		}
		if len(pieces[len(pieces)-1]) >= pieceSize && c.Entered > free {
			pieces = append(pieces, nil)
		}
		last := &pieces[len(pieces)-1]
		*last = append(*last, operation(event{c, true}, c.Entered, c.Entered), operation(event{c, false}, c.until, c.until))
		free = max(free, c.until)
	}
	return pieces
}

// fencePieces does the same for fenceModel, with no call excused. Each piece
// starts with the highest fence of the one before.
func fencePieces(calls []*call) [][]porcupine.Operation {
	pieces := [][]porcupine.Operation{nil}
	var free instant
	var highest *call
	for _, c := range calls {
		if c.Fenced == 0 {
			continue
		}
		if len(pieces[len(pieces)-1]) >= pieceSize && c.Entered > free {
			pieces = append(pieces, []porcupine.Operation{operation(event{highest, true}, highest.Entered, highest.Fenced)})
		}
		last := &pieces[len(pieces)-1]
		*last = append(*last, operation(event{c, true}, c.Entered, c.Fenced))
		if free = max(free, c.Fenced); highest == nil || c.Fence > highest.Fence {
			highest = c
		}
	}
	return pieces
}

// firstIllegal returns the call with which pieces stop being linearizable, if any.
func firstIllegal(model porcupine.Model, pieces [][]porcupine.Operation) *call {
	for _, ops := range pieces {
		if porcupine.CheckOperations(model, ops) {
			continue
		}
		slices.SortStableFunc(ops, func(a, b porcupine.Operation) int { return cmp.Compare(a.Call, b.Call) })
		i := sort.Search(len(ops)-1, func(i int) bool { return !porcupine.CheckOperations(model, ops[:i+1]) })
		return ops[i].Input.(event).call
	}
	return nil
}

// violations describes the first broken promise of each kind on each lock.
func (h *history) violations() (found []string) {
	for id, calls := range h.byLock() {
		if c := firstIllegal(lockModel, lockPieces(calls)); c != nil {
			found = append(found, h.describe(overlapped, id, c, slices.DeleteFunc(slices.Clone(calls), func(other *call) bool {
				return other == c || other.Entered > c.Entered || other.until < c.Entered
			})...))
		}
		if c := firstIllegal(fenceModel, fencePieces(calls)); c != nil {
			i := slices.IndexFunc(calls, func(other *call) bool { return other != c && other.Fenced != 0 && other.Fence >= c.Fence })
			found = append(found, h.describe(fenceFell, id, c, calls[max(i, 0)]))
		}
		if i := slices.IndexFunc(calls, func(c *call) bool {
			return c.Mode == limited && c.protected() && c.Left-c.Entered > h.lease
		}); i >= 0 {
			found = append(found, h.describe(overran, id, calls[i]))
		}
	}
	if i := slices.IndexFunc(h.calls, func(c *call) bool { return c.Outcome == unexpected }); i >= 0 {
		found = append(found, h.describe(wrongError, h.calls[i].locks()[0], h.calls[i]))
	}
	slices.Sort(found)
	return found
}

// describe shows a violation with the calls that it involves and the faults near it.
func (h *history) describe(what string, id lockID, culprit *call, others ...*call) string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %v", what, id)
	for _, c := range append(others, culprit) {
		fmt.Fprintf(&text, "\n  %v", c)
	}
	for _, s := range h.strikes {
		if s.from < max(culprit.Entered, culprit.Returned) && s.to > culprit.Asked-3*h.lease {
			fmt.Fprintf(&text, "\n  fault %q from %s to %s", s.name, clock(s.from), clock(s.to))
			if s.victim != nil {
				text.WriteString(" on " + s.victim.name)
			}
		}
	}
	return text.String()
}
