//go:build linux || darwin

package faults

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/taglock/taglock/internal/relay"
)

// A fault is one way to do harm.
type fault struct {
	name string
	// alone keeps other faults away, so that what this one excuses stays narrow.
	alone bool
	// inject does the harm, undoes it, and reports whether it took effect.
	inject func(s *strike) bool
}

// A strike is one use of a fault.
type strike struct {
	fault
	period
	run    *run
	rng    *rand.Rand
	seat   *seat    // nil for a fault of the servers
	victim *process // who had the seat
	worked bool
}

// sleep waits for a random number of leases.
func (s *strike) sleep(least, most float64) {
	time.Sleep(time.Duration((least + s.rng.Float64()*(most-least)) * float64(s.run.lease)))
}

var workerFaults = []fault{
	{name: "kill", inject: func(s *strike) bool {
		s.run.kill(s.victim)
		s.sleep(0, 0.3)
		s.run.startWorker(s.seat)
		return true
	}},
	{name: "stop", inject: func(s *strike) bool {
		from := now()
		s.victim.Pause()
		s.sleep(0.8, 1.6)
		s.victim.Resume()
		s.victim.stops = append(s.victim.stops, period{from, now()})
		return true
	}},
	{name: "cut", inject: func(s *strike) bool {
		open := 0
		for range 4 {
			for _, link := range s.seat.links {
				open += link.Open()
				link.Cut()
			}
			s.sleep(0, 0.3)
		}
		return open > 0
	}},
	{name: "refuse", inject: func(s *strike) bool {
		open := 0
		s.disturb(func(link *relay.Relay) {
			open += link.Open()
			link.Refuse()
			link.Cut()
		})
		return open > 0
	}},
	{name: "swallow", inject: func(s *strike) bool {
		way := s.direction()
		return s.disturb(func(link *relay.Relay) { link.Swallow(way) })
	}},
	{name: "deliver late", inject: func(s *strike) bool {
		way := s.direction()
		return s.disturb(func(link *relay.Relay) { link.Hold(way) })
	}},
	{name: "delay", inject: func(s *strike) bool {
		before := s.seat.roundTrips()
		s.disturb(func(link *relay.Relay) { link.Delay(upTo(s.rng, s.run.lease/3)) })
		return s.seat.roundTrips() > before
	}},
	{name: "drop replies", inject: func(s *strike) bool {
		for range 10 {
			for _, link := range s.seat.links {
				link.DropNextReply()
			}
			s.sleep(0, 0.2)
		}
		return s.seat.heal()
	}},
}

func (s *strike) direction() relay.Direction {
	return []relay.Direction{relay.Requests, relay.Replies, relay.Both}[s.rng.IntN(3)]
}

// disturb harms the worker's links for less or more than a lease, and reports
// whether traffic was caught. Now and then one link of several is spared.
func (s *strike) disturb(harm func(*relay.Relay)) bool {
	links := s.seat.links
	spared := s.rng.IntN(3 * len(links))
	for i, link := range links {
		if i != spared || len(links) == 1 {
			harm(link)
		}
	}
	s.sleep(0.5, 1.6)
	return s.seat.heal()
}

// round injects every fault once, in random order: two at a time on workers, and
// those of the servers in the midst of them.
func (r *run) round() {
	pairs := slices.Collect(slices.Chunk(shuffled(r.rng, workerFaults), 2))
	serverFaults := shuffled(r.rng, r.servers.faults)
	for i, pair := range pairs {
		var server []fault
		if i < len(serverFaults) {
			server = serverFaults[i : i+1]
		}
		if len(server) > 0 && server[0].alone {
			r.step(nil, server)
			server = nil
		}
		r.step(pair, server)
	}
}

// step injects faults at about the same time, each of onWorkers on another worker,
// and then lets the workers be for a moment.
func (r *run) step(onWorkers, onServers []fault) {
	seats := shuffled(r.rng, r.seats)
	var striking sync.WaitGroup
	for i, f := range slices.Concat(onWorkers, onServers) {
		s := &strike{fault: f, run: r, rng: rand.New(rand.NewPCG(r.rng.Uint64(), 0))}
		if i < len(onWorkers) {
			s.seat, s.victim = seats[i], seats[i].process
		}
		r.strikes = append(r.strikes, s)
		striking.Go(func() {
			s.sleep(0, 0.2)
			s.from = now()
			s.worked = s.inject(s)
			s.to = now()
		})
	}
	striking.Wait()
	if r.t.Failed() {
		r.t.FailNow()
	}
	time.Sleep(shortLease)
}

func shuffled[T any](rng *rand.Rand, items []T) []T {
	items = slices.Clone(items)
	rng.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}
