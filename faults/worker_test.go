//go:build linux || darwin

package faults

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"sync"
	"time"

	"go.uber.org/goleak"

	"github.com/taglock/taglock/proxy"
)

const (
	// Keys below slowKeys get long bodies. The next hotKeys get a good share of the
	// quick calls, and so pass from caller to caller inside each process.
	slowKeys = 5
	hotKeys  = 4
	allKeys  = 128

	slowCallers  = 4
	rivalCallers = 4
	// A crowd wants the permits of one key, and so passes them on inside its process.
	crowdCallers = 4

	// beat is how often bodies look at their context, and the process at the clock.
	beat = 10 * time.Millisecond
	// stallGap is the time between two beats that counts as not having run.
	stallGap = 25 * time.Millisecond
)

// workerConfig is all that a worker process is told.
type workerConfig struct {
	Backend backendConfig
	Can     abilities
	Load    load
	Seed    [2]uint64
	Journal string
	Store   string
}

// load sizes the work of one worker.
type load struct {
	QuickCallers int
	Pause        time.Duration // the longest between two quick calls
	Threads      int
}

type worker struct {
	workerConfig
	methods map[modeID]method
	journal *journal
	store   store
	resting context.Context // ends when the harness wants no more calls
}

// runWorker makes calls until it reads a line. It then stays alive with its
// locker open, so that anything it leaked stays visible. On the second line
// it takes every key, and on the third it shuts down.
func runWorker(args []string) error {
	w := &worker{}
	if err := json.Unmarshal([]byte(args[0]), &w.workerConfig); err != nil {
		return err
	}
	runtime.GOMAXPROCS(w.Load.Threads)
	file, err := os.OpenFile(w.Journal, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	w.journal, w.store = &journal{file: file}, openStore(w.Store)
	locker, closeClients, err := w.Backend.open()
	if err != nil {
		return err
	}
	builder, methods, err := newMethods(locker, w.Can, w.Backend.Lease, proxy.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		return err
	}
	resting, rest := context.WithCancel(context.Background())
	w.methods, w.resting = methods, resting
	go w.watchClock()

	var callers sync.WaitGroup
	seeds := rand.New(rand.NewPCG(w.Seed[0], w.Seed[1]))
	for i := range slowCallers + rivalCallers + w.Load.QuickCallers {
		rng := rand.New(rand.NewPCG(seeds.Uint64(), seeds.Uint64()))
		callers.Go(func() { w.keepCalling(rng, i) })
	}
	for range crowdCallers {
		if rng := rand.New(rand.NewPCG(seeds.Uint64(), seeds.Uint64())); w.Can.has(permit) {
			callers.Go(func() { w.keepCrowding(rng) })
		}
	}
	orders := bufio.NewScanner(os.Stdin)
	fmt.Println("calling")
	orders.Scan()
	rest()
	callers.Wait()
	fmt.Println("idle")
	orders.Scan()
	fmt.Println(w.takeEveryKey())
	orders.Scan()

	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err = errors.Join(builder.Close(ctx), w.store.client.Close())
	closeClients()
	return errors.Join(err, eventually(func() error {
		return goleak.Find(goleak.IgnoreAnyFunction("github.com/taglock/taglock/faults.(*worker).watchClock"))
	}))
}

func (w *worker) takeEveryKey() error {
	for key := range uint8(allKeys) {
		if err := eventually(func() error {
			j := &job{worker: w, record: record{Mode: exclusive, Keys: [3]uint8{key}, NumKeys: 1}}
			return j.call(context.Background())
		}); err != nil {
			return err
		}
	}
	return nil
}

// watchClock records when the process did not run, whether it was stopped or the
// machine was busy. No timer can cancel a context then.
func (w *worker) watchClock() {
	for last := now(); ; {
		time.Sleep(beat)
		at := now()
		if at-last > stallGap {
			w.journal.save(w.journal.newSlot(), &record{Asked: last, Returned: at, Outcome: stalled})
		}
		last = at
	}
}

// keepCalling is one caller. The first few run long bodies, so that faults find
// locks held; their rivals are always waiting for those locks; the rest make
// the volume.
func (w *worker) keepCalling(rng *rand.Rand, caller int) {
	lease := w.Backend.Lease
	for w.resting.Err() == nil {
		j := &job{worker: w, stubborn: rng.IntN(2) == 0, fails: rng.IntN(20) == 0}
		j.Mode = w.pickMode(rng)
		firstKey, keys := 0, slowKeys
		timeout, pause := patience, 3*beat
		if rng.IntN(8) == 0 {
			j.length = upTo(rng, 2*time.Millisecond)
		}
		switch {
		case caller < slowCallers:
			j.length = upTo(rng, lease/2)
			if rng.IntN(2) == 0 {
				j.length += lease
			}
		case caller >= slowCallers+rivalCallers:
			firstKey, keys = slowKeys, allKeys-slowKeys
			if rng.IntN(5) == 0 {
				keys = hotKeys
			}
			// A dead holder of one key must not bring all callers to a halt.
			timeout, pause = 10*w.Load.Pause, w.Load.Pause
			if j.Mode == hold {
				continue
			}
		}
		if firstKey == 0 && w.Can.Fences && rng.IntN(3) == 0 {
			j.Mode, j.stubborn = fenced, true
		}
		if j.Mode == permit && firstKey == 0 || j.Mode == hold {
			keys = 1
		}
		if rng.IntN(10) == 0 {
			timeout = upTo(rng, j.length+2*time.Millisecond)
		}
		j.NumKeys = 1
		if j.Mode == several || j.Mode == read && rng.IntN(4) == 0 {
			j.NumKeys = uint8(2 + rng.IntN(2))
		}
		for i := range j.NumKeys {
			j.record.Keys[i] = uint8(firstKey + rng.IntN(keys))
		}

		ctx, cancel := context.WithTimeout(w.resting, timeout)
		_ = j.call(ctx) // it is in the journal
		cancel()
		time.Sleep(upTo(rng, pause))
	}
}

func (w *worker) keepCrowding(rng *rand.Rand) {
	for w.resting.Err() == nil {
		j := &job{worker: w, stubborn: rng.IntN(2) == 0, length: upTo(rng, beat)}
		j.record = record{Mode: permit, Keys: [3]uint8{allKeys - 1}, NumKeys: 1}
		ctx, cancel := context.WithTimeout(w.resting, upTo(rng, w.Backend.Lease))
		if j.call(ctx) != nil {
			time.Sleep(3 * beat)
		}
		cancel()
	}
}

func (w *worker) pickMode(rng *rand.Rand) modeID {
	for {
		if m := modeID(rng.IntN(int(modeCount))); w.Can.has(m) && rng.IntN(modes[exclusive].weight) < modes[m].weight {
			return m
		}
	}
}

func upTo(rng *rand.Rand, limit time.Duration) time.Duration {
	return time.Duration(rng.Int64N(int64(limit)))
}
