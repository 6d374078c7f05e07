//go:build linux || darwin

package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A tally counts by name.
type tally map[string]int

func (t tally) total() (n int) {
	for _, count := range t {
		n += count
	}
	return n
}

func (t tally) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		parts = append(parts, fmt.Sprintf("%s %d", name, t[name]))
	}
	return fmt.Sprintf("%d (%s)", t.total(), strings.Join(parts, ", "))
}

// Why a running body may be overlapped.
const (
	wasTold      = "already told"
	wasStopped   = "process stopped"
	wasForgotten = "server forgot"
)

// overlaps finds the bodies that ran beside a conflicting one with an excuse, and
// gives the excuse.
func (h *history) overlaps() map[*call]string {
	found := map[*call]string{}
	for _, calls := range h.byLock() {
		var running []*call
		for _, next := range calls {
			running = slices.DeleteFunc(running, func(c *call) bool { return c.end() <= next.Entered })
			clash := !fits(next, running)
			running = append(running, next)
			for _, c := range running {
				switch {
				case !clash || found[c] != "" || c.until > next.Entered:
				case c.forgotten:
					found[c] = wasForgotten
				case c.trusted() >= next.Entered:
					found[c] = wasStopped
				case c != next:
					found[c] = wasTold
				}
			}
		}
	}
	return found
}

// recoveries gives, for each kind of fault, the longest time from its end until
// its victim, or any worker for a fault of the servers, next started a body.
func (h *history) recoveries() map[string]int64 {
	longest := map[string]int64{}
	for _, s := range h.strikes {
		var first instant
		for _, c := range h.calls {
			if c.Asked > s.to && c.Entered != 0 && (first == 0 || c.Entered < first) && (s.victim == nil || s.victim == c.process) {
				first = c.Entered
			}
		}
		if first != 0 {
			longest[s.name] = max(longest[s.name], (first - s.to).Milliseconds())
		}
	}
	return longest
}

// report sums a run up.
func (h *history) report(stored counters) string {
	outcomes, successes, landed, overlaps, refusals := tally{}, tally{}, tally{}, tally{}, tally{}
	for _, c := range h.calls {
		outcomes[c.Outcome.String()]++
		if c.Outcome == succeeded {
			successes[c.Mode.String()]++
		}
	}
	for _, s := range h.strikes {
		if h.landed(s) {
			landed[s.name]++
		}
	}
	for c, why := range h.overlaps() {
		overlaps[why]++
		if c.Write == refused {
			refusals[why]++
		}
	}
	return fmt.Sprintf(`
calls:                %v
bodies run:           %d
succeeded:            %v
faults:               %d, of which landed %v
ms to lock again:     %v
excused overlaps:     %v
  with write refused: %v
counter updates:      %d tried, %d refused by the fence; lost %d with the fence and %d without`,
		outcomes, h.bodies, successes, len(h.strikes), landed, h.recoveries(), overlaps, refusals,
		stored.AttemptWrites, stored.AttemptWrites-stored.FencedWrites,
		stored.FencedWrites-stored.Fenced, stored.AttemptWrites-stored.Careless)
}
