package bench

import (
	"cmp"
	"flag"
	"regexp"
	"runtime"
	"slices"
	"testing"
	"time"
)

var (
	full   = flag.Bool("full", false, "measure in full, rather than only try each comparison")
	rounds = flag.Int("rounds", 5, "rounds for each row, with -full")
	rows   = flag.String("rows", "", "run only the rows that match this `pattern`")
)

// A sample is one contender's result in one round, or its medians.
type sample struct {
	name    string
	rate    float64 // calls a second
	allocs  float64 // for each call
	p99     time.Duration
	longest time.Duration
	share   float64 // the least of any client's calls, over an even share
}

func (s sample) nanos() float64 { return 1e9 / s.rate }

// A contender makes calls for about the given time.
type contender struct {
	name string
	run  func(window time.Duration) sample
}

func wanted(row string) bool { return regexp.MustCompile(*rows).MatchString(row) }

// compare runs the contenders in turn, round after round, so that a change in the
// machine's speed hits them all alike. It returns their medians.
func compare(t *testing.T, window time.Duration, repeat int, contenders ...contender) []sample {
	t.Helper()
	n := *rounds * repeat
	if *full {
		for _, c := range contenders {
			c.run(window / 5) // connections, scripts and pools
		}
	} else {
		window, n = time.Millisecond, 1
	}
	samples := make([][]sample, len(contenders))
	for round := range n {
		for k := range contenders {
			i := (k + round) % len(contenders)
			if *full {
				runtime.GC()
			}
			samples[i] = append(samples[i], contenders[i].run(window))
		}
	}
	medians := make([]sample, len(contenders))
	for i, all := range samples {
		medians[i] = sample{
			name:    contenders[i].name,
			rate:    median(all, func(s sample) float64 { return s.rate }),
			allocs:  median(all, func(s sample) float64 { return s.allocs }),
			p99:     median(all, func(s sample) time.Duration { return s.p99 }),
			longest: median(all, func(s sample) time.Duration { return s.longest }),
			share:   median(all, func(s sample) float64 { return s.share }),
		}
	}
	return medians
}

func median[S any, T cmp.Ordered](all []S, value func(S) T) T {
	values := make([]T, len(all))
	for i, s := range all {
		values[i] = value(s)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func fastest(samples []sample) sample {
	return slices.MaxFunc(samples, func(a, b sample) int { return cmp.Compare(a.rate, b.rate) })
}

// sized is n with -full, and small enough for a trial otherwise.
func sized(n int) int {
	if *full {
		return n
	}
	return max(n/100, 1)
}
