//go:build linux || darwin

package faults

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// TestChecks pins what the checks refuse and how little they excuse.
func TestChecks(t *testing.T) {
	const ms = time.Millisecond
	// body ran from one millisecond to another, with its context alive throughout.
	body := func(mode modeID, from, to int, outcome outcome) record {
		entered, left := time.Duration(from)*ms, time.Duration(to)*ms
		return record{Mode: mode, NumKeys: 1, Asked: entered, Entered: entered, Seen: left, Left: left, Outcome: outcome}
	}
	ok := func(mode modeID, from, to int) record { return body(mode, from, to, succeeded) }
	fence := func(at int, fence int64) record {
		r := ok(fenced, at, at+1)
		r.Fenced, r.Fence = r.Left, fence
		return r
	}
	told := body(exclusive, 10, 900, lost)
	told.Seen = 400 * ms
	two := ok(several, 10, 30)
	two.Keys, two.NumKeys = [3]uint8{7, 0}, 2
	stall := record{Asked: 100 * ms, Returned: 800 * ms, Outcome: stalled}
	var fences []record
	for i := range pieceSize {
		fences = append(fences, fence(10+2*i, int64(i+1)))
	}

	for name, c := range map[string]struct {
		records []record
		forgot  []period
		want    string
	}{
		"writers in turn":            {records: []record{ok(exclusive, 10, 20), ok(fair, 21, 30)}},
		"two writers":                {records: []record{ok(exclusive, 10, 20), ok(fair, 15, 30)}, want: overlapped},
		"two readers":                {records: []record{ok(read, 10, 20), ok(read, 15, 30)}},
		"reader and writer":          {records: []record{ok(read, 10, 20), ok(exclusive, 15, 30)}, want: overlapped},
		"writer and reader":          {records: []record{ok(exclusive, 10, 20), ok(read, 15, 30)}, want: overlapped},
		"all permits":                {records: []record{ok(permit, 10, 20), ok(permit, 11, 20)}},
		"one permit more":            {records: []record{ok(permit, 10, 20), ok(permit, 11, 20), ok(permit, 12, 20)}, want: overlapped},
		"the second of two keys":     {records: []record{two, ok(exclusive, 15, 16)}, want: overlapped},
		"within a hold":              {records: []record{ok(hold, 10, 11), ok(hold, 700, 701)}, want: overlapped},
		"after a hold":               {records: []record{ok(hold, 10, 11), ok(hold, 770, 771)}},
		"past a hard limit":          {records: []record{ok(limited, 10, 700)}, want: overran},
		"after being told":           {records: []record{told, ok(exclusive, 500, 501)}},
		"before being told":          {records: []record{told, ok(exclusive, 300, 301)}, want: overlapped},
		"before being killed":        {records: []record{body(exclusive, 10, 400, unfinished), ok(exclusive, 300, 301)}, want: overlapped},
		"while stopped":              {records: []record{stall, body(exclusive, 10, 805, lost), ok(exclusive, 700, 701)}},
		"before being stopped":       {records: []record{stall, body(exclusive, 10, 805, lost), ok(exclusive, 50, 51)}, want: overlapped},
		"stopped, and told too late": {records: []record{stall, body(exclusive, 10, 900, lost), ok(exclusive, 700, 701)}, want: overlapped},
		"stopped, and yet no error":  {records: []record{stall, ok(exclusive, 10, 805), ok(exclusive, 700, 701)}, want: overlapped},
		"granted by the old server":  {records: []record{ok(exclusive, 10, 400), ok(exclusive, 300, 301)}, forgot: []period{{100 * ms, 200 * ms}}},
		"before the server forgot":   {records: []record{ok(exclusive, 10, 400), ok(exclusive, 50, 51)}, forgot: []period{{100 * ms, 200 * ms}}, want: overlapped},
		"granted by the new server":  {records: []record{ok(exclusive, 210, 400), ok(exclusive, 300, 301)}, forgot: []period{{100 * ms, 200 * ms}}, want: overlapped},
		"rising fences":              {records: fences},
		"the same fence twice":       {records: []record{fence(10, 5), fence(20, 5)}, want: fenceFell},
		"a fall between two pieces":  {records: append(fences, fence(5000, pieceSize)), want: fenceFell},
		"an error that does not fit": {records: []record{body(exclusive, 10, 20, unexpected)}, want: wrongError},
	} {
		h := &history{lease: 600 * ms, forgot: c.forgot}
		h.add(&process{}, c.records)
		got, _, _ := strings.Cut(strings.Join(h.violations(), "\n"), ":")
		assert.Equal(t, c.want, got, name)
	}
}
