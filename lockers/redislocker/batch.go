package redislocker

import (
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

//go:embed batch.lua
var batchSource string

var batchScript = redisx.NewScript(batchSource)

const (
	// maxBatch keeps a script call to about a millisecond of the server's time.
	maxBatch = 256

	valuePrefix = "taglock:1 "

	// A waiter near the front asks this often in case a notification was lost,
	// or at the faster rate if none can come. Each frontRow waiters ahead of it
	// add as much again.
	backupPoll = 200 * time.Millisecond
	deafPoll   = 20 * time.Millisecond
	frontRow   = 8
)

var verbs = [...]any{engine.Acquire: "acquire", engine.Renew: "renew", engine.Release: "release", engine.Fence: "fence"}

// A layout says which keys a batch may name.
type layout uint8

const (
	single  layout = iota
	cluster        // all are in one slot
	moving         // that slot is migrating, so the queue is done without
)

// A batch is the ops of one call of batch.lua, in the script's order.
type batch struct {
	ops  []*engine.Op
	call *redisx.Call

	// The arguments are slices of text, and are passed as pointers into words,
	// so that a batch takes a few allocations whatever its size.
	text  strings.Builder
	words []string
}

func newBatch(ops []*engine.Op, layout layout) *batch {
	b := &batch{}
	releases, plain := b.arrange(ops, layout)
	others := len(ops) - plain
	b.call = batchScript.Call(2*plain+3*others, 2+releases+3*(plain-releases)+4*others)
	b.words = make([]string, 0, 5*plain+6*others)
	size := 0
	for _, op := range ops {
		size += len(op.Key) + len(op.Token) + len(op.Spec.Method) + len(redisx.Process()) + 80
	}
	b.text.Grow(size)

	for _, op := range b.ops[:plain] {
		b.add(lockKey(op.Key))
	}
	for _, op := range b.ops[:plain] {
		b.addSideKey(lockKey(op.Key), queueSuffix)
	}
	for _, op := range b.ops[plain:] {
		b.addKeys(op, layout)
	}
	b.call.Add(releases, plain-releases)
	for _, op := range b.ops[:releases] {
		b.addValue(op, 0)
	}
	if releases == len(ops) {
		return b
	}
	now := time.Now().UnixMilli()
	for i, op := range b.ops[releases:] {
		if releases+i >= plain {
			b.call.Add(verbs[op.Kind])
		}
		b.addValue(op, now)
		b.addMillis(op.TTL)
		b.addMillis(op.Place)
	}
	return b
}

// arrange puts plain releases first, and then plain acquires. Only a key's
// first op may move forward, which keeps the order of ops on each key.
func (b *batch) arrange(ops []*engine.Op, layout layout) (releases, plain int) {
	const release, acquire, other = 0, 1, 2
	var counts [3]int
	groups := make([]uint8, 0, maxBatch)
	var seen keySet
	for i, op := range ops {
		group := uint8(other)
		if first := len(ops) == 1 || seen.add(ops, i); first && layout != moving && !op.Spec.Shared() {
			if op.Kind == engine.Acquire {
				group = acquire
			} else if op.Kind == engine.Release && op.TTL <= 0 {
				group = release
			}
		}
		groups = append(groups, group)
		counts[group]++
	}
	b.ops = ops
	if max(counts[release], counts[acquire], counts[other]) < len(ops) {
		b.ops = make([]*engine.Op, len(ops))
		next := [3]int{0, counts[release], counts[release] + counts[acquire]}
		for i, group := range groups {
			b.ops[next[group]] = ops[i]
			next[group]++
		}
	}
	return counts[release], counts[release] + counts[acquire]
}

// A keySet finds the repeated keys of a batch without allocating: it has a bit
// for each checksum seen, and compares keys only when a bit is already set.
type keySet [64]uint64

// add reports whether ops[i] is the first op on its key.
func (s *keySet) add(ops []*engine.Op, i int) bool {
	sum := crc(0, ops[i].Key)
	word, bit := &s[sum/64%64], uint64(1)<<(sum%64)
	if *word&bit != 0 {
		for _, op := range ops[:i] {
			if op.Key == ops[i].Key {
				return false
			}
		}
	}
	*word |= bit
	return true
}

func (b *batch) add(word string) {
	b.words = append(b.words, word)
	b.call.Add(&b.words[len(b.words)-1])
}

// addText adds what was written to text after its first start bytes.
func (b *batch) addText(start int, more ...string) {
	b.write(more...)
	b.add(b.text.String()[start:])
}

func (b *batch) write(parts ...string) {
	for _, part := range parts {
		b.text.WriteString(part)
	}
}

func (b *batch) writeInt(n int64) {
	b.text.Write(strconv.AppendInt(make([]byte, 0, 20), n, 10))
}

func (b *batch) addSideKey(key, suffix string) {
	b.addText(b.text.Len(), key, suffix, sidePad(key, suffix))
}

func (b *batch) addMillis(d time.Duration) {
	start, millis := b.text.Len(), max(d, 0).Milliseconds()
	if d%time.Millisecond > 0 {
		millis++
	}
	b.writeInt(millis)
	b.addText(start)
}

// addKeys names no more keys than op needs, as a migrating slot serves only
// calls whose keys all exist on one side.
func (b *batch) addKeys(op *engine.Op, layout layout) {
	key := lockKey(op.Key)
	b.add(key)
	// A fair acquire must not jump the queue: it fails until the slot has moved.
	if op.Kind == engine.Acquire && (layout != moving || op.Spec.Fair) || op.Kind == engine.Release && layout != moving {
		b.addSideKey(key, queueSuffix)
	} else {
		b.add(key)
	}
	switch {
	case op.Kind == engine.Fence:
		b.add(fenceKey(key, layout != single))
	case op.Spec.Shared():
		b.addSideKey(key, holdersSuffix)
	default:
		b.add(key)
	}
}

// addValue adds op's stored value, or only its head if that tells it apart.
func (b *batch) addValue(op *engine.Op, since int64) {
	start := b.text.Len()
	b.write(valuePrefix, mode(op.Spec), " ", op.Token, " ")
	if op.Kind == engine.Acquire || op.Spec.Shared() {
		b.write(redisx.Process(), " ", op.Spec.Method, " ")
		b.writeInt(since)
	}
	b.addText(start)
}

func mode(spec *lockers.Spec) string {
	switch {
	case spec.Read:
		return "read"
	case spec.Permits > 1:
		return "permits=" + strconv.Itoa(spec.Permits)
	default:
		return "write"
	}
}

var errBadReply = errors.New("unexpected reply from the lock script")

// settle sets the result of each op from the call's. poll is how often a waiter
// at the front should ask.
func (b *batch) settle(poll time.Duration) {
	replies, _ := b.call.Reply.([]any)
	for i, op := range b.ops {
		op.OK, op.Err = false, b.call.Err
		reply := b.call.Reply
		if len(replies) == len(b.ops) {
			reply = replies[i]
		}
		switch reply := reply.(type) {
		case int64:
			op.OK = reply > 0
			if op.Kind == engine.Fence {
				op.Fence = reply
			} else if reply < 0 {
				op.Retry = retryAfter(-reply, poll)
			}
		case string:
			op.Err = redisx.Classify(redisx.ReplyError(reply))
		default:
			if op.Err == nil {
				op.Err = fmt.Errorf("%w: %T", errBadReply, reply)
			}
		}
	}
}

// retryAfter decodes a refusal.
func retryAfter(code int64, poll time.Duration) time.Duration {
	ahead, change := code/1000, time.Duration(code%1000)*time.Millisecond
	if ahead < frontRow {
		return min(poll, change)
	}
	return poll * time.Duration(1+ahead/frontRow)
}
