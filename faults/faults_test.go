//go:build linux || darwin

package faults

import (
	"flag"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/internal/testserver"
)

var (
	long   = flag.Bool("long", false, "do the long run: a million bodies, one deployment after another")
	seed   = flag.Uint64("seed", 1, "seed for the faults and the calls")
	rounds = flag.Int("rounds", 0, "inject every fault this many times, however many calls that makes")
)

func TestMain(m *testing.M) {
	silenceClients()
	testserver.RunWorkers(map[string]func([]string) error{"caller": runWorker})
	// A worker that is killed later would otherwise take its data race with it.
	os.Setenv("GORACE", "halt_on_error=1 "+os.Getenv("GORACE"))
	os.Exit(m.Run())
}

func sizeFor(d deployment) size {
	// With one thread, a worker cannot be kept waiting by a busy machine in part only,
	// so it notices whenever its timers are late.
	sz := size{rounds: 1, workers: 3, lease: d.lease, load: load{QuickCallers: 4, Pause: 60 * time.Millisecond, Threads: 1}}
	if *long {
		sz = size{rounds: 3, bodies: d.longBodies, workers: 4, lease: d.longLease, load: load{QuickCallers: 24, Pause: 6 * time.Millisecond, Threads: 2}}
	}
	if *rounds > 0 {
		sz.rounds, sz.bodies = *rounds, 0
	}
	return sz
}

func TestFaults(t *testing.T) {
	// Not t.Parallel: short runs mostly wait, but all at once would starve each other
	// of the time to renew.
	var running errgroup.Group
	running.SetLimit(3)
	if *long {
		running.SetLimit(1)
	}
	for _, d := range slices.Backward(deployments) { // the slowest to start goes first
		running.Go(func() error {
			t.Run(d.name, func(t *testing.T) { testDeployment(t, d) })
			return nil
		})
	}
	_ = running.Wait()
}

func testDeployment(t *testing.T, d deployment) {
	t.Logf("seed %d", *seed)
	r := startRun(t, d, sizeFor(d), *seed)
	r.injectFaults()
	r.checkRecovery()

	h := r.history()
	counted := openStore(r.store)
	defer counted.client.Close()
	stored, err := counted.totals(t.Context())
	require.NoError(t, err)
	t.Log(h.report(stored))

	violations := h.violations()
	for _, violation := range violations[:min(len(violations), 20)] {
		t.Error(violation)
	}
	assert.Equal(t, stored.FencedWrites, stored.Fenced, updateLost)
	for _, missing := range h.notDone(d.can) {
		t.Error(missing)
	}
	for _, f := range h.notLanded(slices.Concat(workerFaults, r.servers.faults)) {
		t.Errorf("the fault %q never landed on a running body", f.name)
	}
}
