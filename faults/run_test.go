//go:build linux || darwin

package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/proxy"
)

// patience bounds waits that end early unless something is wrong.
const patience = time.Minute

// size says how big a run is. It goes on until both counts are reached.
type size struct {
	rounds, bodies int
	workers        int
	lease          time.Duration
	load           load
}

// A run is the harness at work on one deployment.
type run struct {
	size
	t          *testing.T
	deployment deployment
	seed       uint64
	rng        *rand.Rand
	servers    servers
	store      string
	dir        string

	seats   []*seat
	strikes []*strike
	forgot  []period // while a server that then came back empty was down
}

// A seat is a worker's place, with its own relay to each server. Killing the
// worker puts a new process in it.
type seat struct {
	*process
	number    int
	links     []*relay.Relay
	via       map[string]string
	processes []*process
}

type process struct {
	*testserver.Worker
	name    string
	journal string
	stops   []period
}

func (s *seat) heal() (caught bool) {
	for _, link := range s.links {
		caught = caught || len(link.Held()) > 0
		link.Heal()
	}
	return caught
}

func (s *seat) roundTrips() (n int) {
	for _, link := range s.links {
		n += link.RoundTrips()
	}
	return n
}

func startRun(t *testing.T, d deployment, sz size, seed uint64) *run {
	r := &run{size: sz, t: t, deployment: d, seed: seed, rng: rand.New(rand.NewPCG(seed, 0)), dir: t.TempDir()}
	r.store, r.servers = testserver.Redis(t).Addr(), d.start(t)
	for i := range sz.workers {
		s := &seat{number: i, via: map[string]string{}}
		for _, addr := range slices.Concat(r.servers.seeds, r.servers.others) {
			link := relay.New(t, addr)
			s.links, s.via[addr] = append(s.links, link), link.Addr()
		}
		r.seats = append(r.seats, s)
		r.startWorker(s)
	}
	return r
}

func (r *run) backend(via map[string]string) backendConfig {
	return backendConfig{Name: r.deployment.name, Lease: r.lease, Seeds: r.servers.seeds, Via: via}
}

func (r *run) startWorker(s *seat) {
	p := &process{name: fmt.Sprintf("worker-%d.%d", s.number, len(s.processes))}
	p.journal = filepath.Join(r.dir, p.name)
	require.NoError(r.t, os.WriteFile(p.journal, nil, 0o600))
	config, err := json.Marshal(workerConfig{
		Backend: r.backend(s.via), Can: r.deployment.can, Load: r.load, Journal: p.journal, Store: r.store,
		Seed: [2]uint64{r.seed, uint64(s.number<<16 + len(s.processes))},
	})
	require.NoError(r.t, err)
	p.Worker = testserver.StartWorker(r.t, "caller", string(config))
	s.process, s.processes = p, append(s.processes, p)
	require.Equal(r.t, "calling", p.Line())
}

func (r *run) kill(p *process) {
	p.Kill()
	assert.ErrorContains(r.t, p.Wait(), "killed", "%s had ended by itself", p.name)
}

// history reads what the workers have recorded so far.
func (r *run) history() *history {
	h := &history{lease: r.lease, forgot: r.forgot, strikes: r.strikes}
	for _, s := range r.seats {
		for _, p := range s.processes {
			records, err := readJournal(p.journal)
			require.NoError(r.t, err)
			h.add(p, records)
		}
	}
	return h
}

// injectFaults does the planned rounds, and then goes on for a while if the run has
// yet to show all that it should, as can happen on a busy machine.
func (r *run) injectFaults() {
	time.Sleep(shortLease)
	for range r.rounds {
		r.round()
	}
	for r.bodies > 0 && r.history().bodies < r.bodies {
		r.round()
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		h := r.history()
		onWorkers, onServers := h.notLanded(workerFaults), h.notLanded(r.servers.faults)
		switch {
		case len(onServers) > 0:
			r.step(nil, onServers[:1])
		case len(onWorkers) > 0 || len(h.notDone(r.deployment.can)) > 0:
			r.step(onWorkers[:min(len(onWorkers), 2)], nil)
		default:
			return
		}
	}
}

// checkRecovery ends the run. One worker is killed with its locks held, and the
// others fall idle with their lockers open.
func (r *run) checkRecovery() {
	dead, alive := r.seats[0], r.seats[1:]
	r.kill(dead.process)
	for _, s := range alive {
		s.Send("rest")
	}
	for _, s := range alive {
		require.Equal(r.t, "idle", s.Line())
	}
	// Let the killed worker's last requests arrive. A ZooKeeper that was dialled while
	// it started may never hang up, so the wait is bounded.
	giveUp := time.Now().Add(2 * time.Second)
	for _, link := range dead.links {
		for link.Open() > 0 && time.Now().Before(giveUp) {
			time.Sleep(time.Millisecond)
		}
		link.Cut()
	}
	calm := time.Now().Add(r.servers.lag + 2*time.Millisecond) // servers round up to milliseconds
	time.Sleep(time.Until(calm.Add(r.lease)))
	if !r.servers.sweeps {
		// Look before taking the keys, which would tidy up after the others.
		left, err := r.servers.leftovers()
		require.NoError(r.t, err)
		assert.Empty(r.t, slices.DeleteFunc(left, func(key string) bool { return strings.HasPrefix(key, "lock:job:") }), leftBehind)
	}
	r.takeEveryKey(calm)

	assert.NoError(r.t, eventually(func() error {
		left, err := r.servers.leftovers()
		if len(left) > 0 {
			return fmt.Errorf("%s: %q", leftBehind, left)
		}
		return err
	}))
	// A new locker proves nothing about those that have been through the faults.
	for _, s := range alive {
		s.Send("try")
		assert.Equal(r.t, "<nil>", s.Line(), "%s: %s", stuck, s.name)
	}
	for _, s := range alive {
		s.Send("close")
	}
	for _, s := range alive {
		assert.NoError(r.t, s.Wait(), "%s did not shut down cleanly", s.name)
	}
}

// takeEveryKey tries each key once, a lease after the given time. A slow machine
// only makes the try later, so it cannot fail the check.
func (r *run) takeEveryKey(after time.Time) {
	direct := map[string]string{}
	for addr := range r.seats[0].via {
		direct[addr] = addr
	}
	locker, closeClients, err := r.backend(direct).open()
	require.NoError(r.t, err)
	defer closeClients()
	builder, err := proxy.NewBuilder(locker, proxy.WithDefaultLease(r.lease))
	require.NoError(r.t, err)
	require.NoError(r.t, eventually(func() error { return builder.Check(r.t.Context()) }))

	var trying sync.WaitGroup
	for family, blocked := range map[string]time.Duration{"item": r.lease, "part": r.lease, "pool": r.lease, "job": holdFor(r.lease)} {
		guard, err := builder.Guard("wait=0;name=" + family)
		require.NoError(r.t, err)
		trying.Go(func() {
			time.Sleep(time.Until(after.Add(blocked)))
			for key := range uint8(allKeys) {
				try := func() error { return guard.Do(r.t.Context(), key, func(context.Context) error { return nil }) }
				err := try()
				for range 5 {
					if errors.Is(err, lockers.ErrUnavailable) {
						time.Sleep(2 * r.lease) // the try may have left a grant of its own
						err = try()
					}
				}
				if proxy.NotRun(err) {
					r.t.Errorf("%s: %v", stillTaken, err)
					return
				}
			}
		})
	}
	trying.Wait()
	assert.NoError(r.t, builder.Close(r.t.Context()))
}

// eventually returns nil as soon as check does, or else its last error.
func eventually(check func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
