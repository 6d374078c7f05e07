//go:build linux || darwin

package faults

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// wakeUp is how long a process that has not been running gets to fire its timers.
const wakeUp = 50 * time.Millisecond

// A history is everything that happened in one run.
type history struct {
	lease   time.Duration
	forgot  []period
	strikes []*strike
	calls   []*call
	bodies  int // how many of the calls ran
}

// A call is a record, with what follows from it.
type call struct {
	record
	process *process
	// until ends the time, from Entered, in which nobody may conflict with the call.
	until instant
	// forgotten is set if a server that came back empty cut that time short.
	forgotten bool
}

// end is when the body was last known to be running.
func (c *call) end() instant { return max(c.Entered, c.Seen, c.Left) }

// trusted is the last time at which the body, or its caller, took the lock to be held.
func (c *call) trusted() instant {
	if c.protected() {
		return c.Left
	}
	return c.Seen
}

func (c *call) locks() (ids []lockID) {
	for _, key := range c.Keys[:c.NumKeys] {
		if id := (lockID{modes[c.Mode].family, key}); !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func (c *call) String() string {
	return fmt.Sprintf("%s %v %v: asked %s, entered %s, context last alive %s, left %s, returned %s (%v), fence %d",
		c.process.name, c.Mode, c.locks(), clock(c.Asked), clock(c.Entered), clock(c.Seen), clock(c.Left), clock(c.Returned), c.Outcome, c.Fence)
}

var began = now()

func clock(at instant) string {
	if at == 0 {
		return "never"
	}
	return fmt.Sprintf("%.6f", (at - began).Seconds())
}

// add takes in one process's records. All that the checks excuse is decided here.
func (h *history) add(p *process, records []record) {
	stalls := slices.Clone(p.stops)
	for _, r := range records {
		if r.Outcome == stalled {
			stalls = append(stalls, period{r.Asked, r.Returned})
		}
	}
	slices.SortFunc(stalls, func(a, b period) int { return cmp.Compare(b.from, a.from) })
	// awake moves a time in or just after a stall back to before it.
	awake := func(at instant) instant {
		for _, stall := range stalls {
			if stall.from < at && at <= stall.to+wakeUp {
				at = stall.from
			}
		}
		return at
	}

	for _, r := range records {
		if r.Outcome == stalled {
			continue
		}
		c := &call{record: r, process: p}
		h.calls = append(h.calls, c)
		if c.Entered == 0 {
			continue
		}
		h.bodies++
		// A stall excuses a context that ends late, but never a call that claims success.
		if c.until = c.trusted(); !c.protected() {
			c.until = awake(c.until)
		}
		if c.Mode == hold {
			// The grant came after Asked, and servers keep time in milliseconds.
			c.until = max(c.until, c.Asked+holdFor(h.lease)-time.Millisecond)
		}
		for _, down := range h.forgot {
			// Only a body that started before the new server can have had the old one's grant.
			if max(c.until, c.end()) > down.from && awake(c.Entered) < down.to {
				c.until, c.forgotten = min(c.until, down.from), true
			}
		}
	}
}

// byLock groups the calls whose bodies ran, each group in order of entry.
func (h *history) byLock() map[lockID][]*call {
	groups := map[lockID][]*call{}
	for _, c := range h.calls {
		if c.Entered != 0 {
			for _, id := range c.locks() {
				groups[id] = append(groups[id], c)
			}
		}
	}
	for _, calls := range groups {
		slices.SortFunc(calls, func(a, b *call) int { return cmp.Compare(a.Entered, b.Entered) })
	}
	return groups
}

// landed reports whether a strike took effect while its victim was running a body.
func (h *history) landed(s *strike) bool {
	return s.worked && slices.ContainsFunc(h.calls, func(c *call) bool {
		running := c.Entered != 0 && c.Entered < s.from && (c.Outcome == unfinished && c.process == s.victim || c.end() > s.from)
		return running && (s.victim == nil || s.victim == c.process)
	})
}

func (h *history) notLanded(faults []fault) []fault {
	return slices.DeleteFunc(slices.Clone(faults), func(f fault) bool {
		return slices.ContainsFunc(h.strikes, func(s *strike) bool { return s.name == f.name && h.landed(s) })
	})
}

// notDone lists the kinds of work that have not succeeded since the first fault.
func (h *history) notDone(can abilities) (missing []string) {
	var done [modeCount]bool
	var renewed, anyLost bool
	for _, c := range h.calls {
		if c.Outcome == succeeded && c.Asked > h.strikes[0].from {
			done[c.Mode] = true
			renewed = renewed || c.Left-c.Entered > h.lease
		}
		anyLost = anyLost || c.Outcome == lost
	}
	for m := range modeCount {
		if can.has(m) && !done[m] {
			missing = append(missing, "no "+m.String()+" call succeeded")
		}
	}
	if !renewed {
		missing = append(missing, neverRenewed)
	}
	if !anyLost {
		missing = append(missing, "no call lost its lock")
	}
	return missing
}
