//go:build linux || darwin

package faults

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// An instant is a reading of the system's monotonic clock. Unlike that of a
// time.Time, it means the same in every process. Zero means never.
type instant = time.Duration

func now() instant {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts); err != nil {
		panic(err)
	}
	return instant(ts.Nano())
}

type period struct{ from, to instant }

type outcome uint8

const (
	unfinished outcome = iota // the process was killed
	succeeded
	failed // with the body's own error, under a lock that lasted
	lost
	busy
	unavailable
	cancelled
	unexpected
	stalled // no call: the process did not run from Asked to Returned
)

func (o outcome) String() string {
	return [...]string{"killed", "ok", "body failed", "lost", "busy", "unavailable", "cancelled", "unexpected", "stalled"}[o]
}

type write uint8

const (
	notWritten write = iota
	accepted
	refused
)

// A record is what a worker saw of one call.
type record struct {
	Asked, Entered, Left, Returned instant
	// Seen is the last time at which the body found its context alive.
	Seen    instant
	Fenced  instant // when Fence had arrived
	Fence   int64
	Keys    [3]uint8
	NumKeys uint8
	Mode    modeID
	Outcome outcome
	Write   write
}

// protected reports whether the caller was told that the lock outlasted the body.
func (r *record) protected() bool { return r.Outcome == succeeded || r.Outcome == failed }

// slotSize divides a page, so that a kill cannot tear a record.
const slotSize = 64

// A journal is one process's file of records. Each is rewritten in place as its
// call goes on, with no buffer, so that it survives SIGKILL.
type journal struct {
	file  *os.File
	slots atomic.Int64
}

func (j *journal) newSlot() int64 { return j.slots.Add(1) - 1 }

func (j *journal) save(slot int64, r *record) {
	var data [slotSize]byte
	_, err := binary.Encode(data[:], binary.LittleEndian, r)
	if err == nil {
		_, err = j.file.WriteAt(data[:], slot*slotSize)
	}
	if err != nil {
		panic(fmt.Errorf("journal: %w", err))
	}
}

func readJournal(path string) ([]record, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var records []record
	for slot := range slices.Chunk(data, slotSize) {
		var r record
		if _, err := binary.Decode(slot, binary.LittleEndian, &r); err != nil {
			return nil, err
		}
		if r.Asked != 0 {
			records = append(records, r)
		}
	}
	return records, nil
}
