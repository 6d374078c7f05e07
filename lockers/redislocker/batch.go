package redislocker

import (
	"cmp"
	_ "embed"
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
	"sync"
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
	// overlap is about where the ops of a batch cost as much as its round trip.
	overlap = 20

	valuePrefix = "taglock:1 "
	// relieve is the verb for an acquire with a donor, whose value follows its own.
	relieve = "relieve"
)

var verbs = [...]string{engine.Acquire: "acquire", engine.Renew: "renew", engine.Release: "release", engine.Fence: "fence"}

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
	call redisx.Call
	// Most values differ from the one before only in their token.
	value struct {
		op         *engine.Op
		head, tail span
	}

	// Working memory, which is used again. The call gets a copy, since the client's
	// hooks may keep its arguments.
	text, plan []byte
	words      []span
	arranged   []*engine.Op
	lone       loneMemo
}

// A span is a word's place in batch.text.
type span struct{ from, to int }

var spareBatches = sync.Pool{New: func() any { return new(batch) }}

// newBatch makes a call that does nothing after the cutoff, unless that is 0.
func newBatch(ops []*engine.Op, layout layout, cutoff int64) *batch {
	b := spareBatches.Get().(*batch)
	if op := ops[0]; len(ops) == 1 && op.Heir == "" && groupOf(op, layout) != otherOps {
		b.ops, b.call = ops, b.loneCall(op, cutoff)
		return b
	}
	releases, plain := b.arrange(ops, layout)
	b.words = slices.Grow(b.words, 2*plain)[:2*plain]
	for i, op := range b.ops[:plain] {
		key := lockKey(op.Key)
		queue := b.sideKey(key, queues())
		b.words[i], b.words[plain+i] = span{queue.from, queue.from + len(key)}, queue
	}
	for _, op := range b.ops[plain:] {
		b.addKeys(op, layout)
	}
	keys := len(b.words)
	b.addInt(cutoff)
	b.words = append(b.words, span{})
	b.plan = appendNumbers(b.plan, int64(releases), int64(plain))
	for _, rest := range [...][]*engine.Op{b.ops[:plain], b.ops[plain:]} {
		for len(rest) > 0 {
			rest = b.addSeries(rest)
		}
	}
	b.words[keys+1] = span{len(b.text), len(b.text) + len(b.plan)}
	b.text = append(b.text, b.plan...)

	// Pointers into one slice of one string take a few allocations, whatever their number.
	text, words := string(b.text), make([]string, len(b.words))
	b.call = batchScript.Call(keys, len(words)-keys)
	for i, word := range b.words {
		words[i] = text[word.from:word.to]
		b.call.Add(&words[i])
	}
	return b
}

func (b *batch) recycle() {
	clear(b.arranged)
	b.ops, b.call, b.value.op = nil, redisx.Call{}, nil
	b.text, b.plan, b.words, b.arranged = b.text[:0], b.plan[:0], b.words[:0], b.arranged[:0]
	spareBatches.Put(b)
}

// The groups of a batch, in their order.
const (
	plainReleases uint8 = iota
	plainAcquires
	otherOps
)

// groupOf is for the first op on a key.
func groupOf(op *engine.Op, layout layout) uint8 {
	switch {
	case layout == moving || op.Spec.Shared():
	case op.Kind == engine.Acquire:
		return plainAcquires
	case op.Kind == engine.Release && op.TTL <= 0:
		return plainReleases
	}
	return otherOps
}

// arrange puts plain releases first, and then plain acquires. Only a key's
// first op may move forward, which keeps the order of ops on each key.
func (b *batch) arrange(ops []*engine.Op, layout layout) (releases, plain int) {
	var counts [3]int
	groups := make([]uint8, 0, maxBatch)
	var seen *keySet
	if len(ops) > 1 {
		seen = new(keySet)
	}
	for i, op := range ops {
		group := otherOps
		if seen == nil || seen.add(ops, i) {
			group = groupOf(op, layout)
		}
		groups = append(groups, group)
		counts[group]++
	}
	b.ops = ops
	if len(ops) > 1 {
		b.arranged = slices.Grow(b.arranged, len(ops))[:len(ops)]
		b.ops = b.arranged
		next := [3]int{0, counts[plainReleases], counts[plainReleases] + counts[plainAcquires]}
		for i, group := range groups {
			b.ops[next[group]] = ops[i]
			next[group]++
		}
		slices.SortStableFunc(b.ops[:next[plainReleases]], byValue)
		slices.SortStableFunc(b.ops[next[plainReleases]:next[plainAcquires]], byValue)
	}
	return counts[plainReleases], counts[plainReleases] + counts[plainAcquires]
}

// byValue brings together the ops that can share a value.
func byValue(a, b *engine.Op) int {
	return cmp.Or(strings.Compare(a.Spec.Method, b.Spec.Method), strings.Compare(a.Token, b.Token))
}

// A keySet finds the repeated keys of a batch without allocating: it has a bit
// for each hash seen, and compares keys only when a bit is already set.
type keySet [256]uint64

var keySeed = maphash.MakeSeed()

// add reports whether ops[i] is the first op on its key.
func (s *keySet) add(ops []*engine.Op, i int) bool {
	hash := maphash.String(keySeed, ops[i].Key)
	word, bit := &s[uint8(hash/64)], uint64(1)<<(hash%64)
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

// add makes a word of the text from start on.
func (b *batch) add(start int) { b.words = append(b.words, span{start, len(b.text)}) }

func (b *batch) write(parts ...string) span {
	start := len(b.text)
	for _, part := range parts {
		b.text = append(b.text, part...)
	}
	return span{start, len(b.text)}
}

func (b *batch) addInt(n int64) {
	start := len(b.text)
	b.text = strconv.AppendInt(b.text, n, 10)
	b.add(start)
}

func (b *batch) sideKey(key string, side *side) span { return b.write(key, side.suffix, side.pad(key)) }

// millis rounds up.
func millis(d time.Duration) int64 {
	n := max(d, 0).Milliseconds()
	if d%time.Millisecond > 0 {
		n++
	}
	return n
}

// addKeys names no more keys than op needs, as a migrating slot serves only
// calls whose keys all exist on one side.
func (b *batch) addKeys(op *engine.Op, layout layout) {
	key := lockKey(op.Key)
	lock := b.write(key)
	queue, extra := lock, lock
	// A fair acquire must not jump the queue: it fails until the slot has moved.
	if op.Kind == engine.Acquire && (layout != moving || op.Spec.Fair) || op.Kind == engine.Release && layout != moving {
		queue = b.sideKey(key, queues())
	}
	switch {
	case op.Kind == engine.Fence:
		extra = b.write(fenceKey(key, layout != single))
	case op.Spec.Shared():
		extra = b.sideKey(key, holders())
	}
	b.words = append(b.words, lock, queue, extra)
}

// addSeries adds the values of as many ops as make one series, and the series to the
// plan. It returns the rest.
func (b *batch) addSeries(ops []*engine.Op) []*engine.Op {
	first, width, count := ops[0], sameValue(ops), 0
	for ; len(ops) > 0 && alike(first, ops[0]) && sameValue(ops) == width; ops = ops[width:] {
		if b.addValue(ops[0]); verb(first) == relieve {
			b.addValue(ops[0].Donor)
		}
		count++
	}
	b.planSeries(first, width, count)
	return ops
}

func (b *batch) planSeries(first *engine.Op, width, count int) {
	plan := append(append(b.plan, ','), verb(first)...)
	plan = appendNumbers(plan, millis(first.TTL), millis(max(first.Place, first.HeirTTL)), int64(width), int64(count))
	b.plan = append(append(plan, ' '), first.Heir...)
}

func appendNumbers(plan []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		if len(plan) > 0 {
			plan = append(plan, ' ')
		}
		plan = strconv.AppendInt(plan, n, 10)
	}
	return plan
}

// alike reports whether two ops can be in one series.
func alike(a, b *engine.Op) bool {
	return a.Kind == b.Kind && a.TTL == b.TTL && a.Place == b.Place && a.Heir == b.Heir && verb(a) == verb(b)
}

func verb(op *engine.Op) string {
	switch {
	case op.Kind != engine.Acquire || !inherits(op.Spec):
		return verbs[op.Kind]
	case op.Donor != nil:
		return relieve
	}
	return "inherit"
}

// inherits reports whether a release grants the lock to a waiter with this spec,
// rather than only waking it. The others need a full lease, to hand the lock off.
func inherits(spec *lockers.Spec) bool { return spec.Fair || spec.Shared() }

// sameValue counts the leading ops that differ in nothing but their key.
func sameValue(ops []*engine.Op) int {
	n := 1
	for n < len(ops) && ops[n].Token == ops[0].Token && ops[n].Spec == ops[0].Spec && alike(ops[n], ops[0]) {
		n++
	}
	return n
}

// addValue adds op's stored value, or as much of its start as the script needs.
func (b *batch) addValue(op *engine.Op) {
	start := len(b.text)
	if last := &b.value; last.op == nil || last.op.Spec != op.Spec || last.op.Kind != op.Kind {
		last.op, last.head = op, b.write(valuePrefix, mode(op.Spec), " ")
		b.write(op.Token)
		last.tail = b.writeTail(op)
	} else {
		b.text = append(append(b.text, b.text[last.head.from:last.head.to]...), op.Token...)
		b.text = append(b.text, b.text[last.tail.from:last.tail.to]...)
	}
	b.add(start)
}

func (b *batch) writeTail(op *engine.Op) span {
	tail := b.write(" ")
	if op.Kind == engine.Acquire || inherits(op.Spec) {
		b.write(redisx.Process(), " ", op.Spec.Method, " ")
	}
	if op.Kind == engine.Acquire {
		b.text = strconv.AppendInt(b.text, time.Now().UnixMilli(), 10)
	}
	return span{tail.from, len(b.text)}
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
