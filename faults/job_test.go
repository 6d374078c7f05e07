//go:build linux || darwin

package faults

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/proxy"
)

var errBody = errors.New("the body's own error")

// A job is one call: the argument of the guarded method, and its record.
type job struct {
	Key  int
	Keys []int
	record

	worker   *worker
	slot     int64
	length   time.Duration
	stubborn bool // the body works on after its context has ended
	fails    bool

	runs int
	told bool // the body saw ErrLost
	odd  error
}

func (j *job) save() { j.worker.journal.save(j.slot, &j.record) }

func (j *job) call(ctx context.Context) error {
	for _, key := range j.record.Keys[:j.NumKeys] {
		j.Keys = append(j.Keys, int(key))
	}
	j.Key, j.slot = j.Keys[0], j.worker.journal.newSlot()
	j.Asked = now()
	err := j.worker.methods[j.Mode](ctx, j)
	j.Returned = now()
	if j.Outcome = j.judge(ctx, err); j.Outcome == unexpected {
		fmt.Fprintf(os.Stderr, "%v call: body ran %d times (told of a loss: %v, trouble: %v) and the call returned: %v\n",
			j.Mode, j.runs, j.told, j.odd, err)
	}
	j.save()
	return err
}

// judge holds the error against what the body saw.
func (j *job) judge(ctx context.Context, err error) outcome {
	ran := j.runs == 1
	switch {
	case j.runs > 1 || j.odd != nil || ran == proxy.NotRun(err):
	case ran && errors.Is(err, lockers.ErrLost):
		return lost
	case j.told:
	case ran && err == nil:
		return succeeded
	case ran && errors.Is(err, errBody):
		return failed
	case ran:
	case errors.Is(err, lockers.ErrBusy):
		return busy
	case errors.Is(err, lockers.ErrUnavailable):
		return unavailable
	case errors.Is(err, ctx.Err()):
		return cancelled
	}
	return unexpected
}

func (j *job) body(ctx context.Context) error {
	if j.Entered != 0 && j.Left == 0 && j.Mode == nested {
		return j.reentered(ctx)
	}
	j.runs++
	j.Entered = now()
	j.look(ctx)
	defer func() {
		// An inner call's context also ends with the loss of the outer lock.
		j.told = j.Mode != inner && errors.Is(context.Cause(ctx), lockers.ErrLost)
		j.Left = now()
	}()

	var done bool
	switch j.Mode {
	case nested:
		err := j.worker.methods[exclusive](ctx, j)
		if done = err == nil; errors.Is(err, lockers.ErrBusy) || errors.Is(err, lockers.ErrDeadlock) {
			j.odd = fmt.Errorf("re-entry: %w", err)
		}
	case fenced, fair:
		done = j.count(ctx)
	default:
		done = j.work(ctx)
	}
	if !done || j.fails {
		return errBody
	}
	return nil
}

func (j *job) reentered(ctx context.Context) error {
	child := &job{worker: j.worker, length: j.length, stubborn: j.stubborn}
	child.Mode, child.NumKeys = inner, 1
	child.record.Keys[0] = j.record.Keys[0] &^ 1 // shared with a neighbour, for contention
	err := child.call(ctx)
	if j.look(ctx); err != nil {
		return errBody
	}
	return nil
}

// count does the work between reading the key's counter and writing it.
func (j *job) count(ctx context.Context) bool {
	fence, err := proxy.Fence(ctx)
	if err != nil {
		return false
	}
	j.Fence, j.Fenced = fence, now()
	finish, err := j.worker.store.begin(lockID{modes[j.Mode].family, j.record.Keys[0]}, fence)
	if j.odd = err; err != nil || !j.work(ctx) {
		return false
	}
	j.Write, j.odd = finish()
	return j.Write == accepted
}

// work passes the body's time, and reports whether it got to the end.
func (j *job) work(ctx context.Context) bool {
	for end := now() + j.length; now() < end; {
		time.Sleep(min(beat, end-now()))
		if !j.look(ctx) && (!j.stubborn || j.worker.resting.Err() != nil) {
			return false
		}
	}
	return true
}

// look records that the context is alive, if it is. The clock is read first, so
// the record errs on the early side.
func (j *job) look(ctx context.Context) bool {
	at := now()
	alive := ctx.Err() == nil
	if alive {
		j.Seen = at
	}
	j.save()
	return alive
}
