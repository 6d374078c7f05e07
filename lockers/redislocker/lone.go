package redislocker

import (
	"strconv"
	"time"

	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

// A loneMemo keeps arguments from one lone op for the next. A release follows its
// acquire, and one acquire is mostly like the last.
type loneMemo struct {
	key  string
	keys [2]any // its lock and queue, boxed once

	verb       string
	ttl, place time.Duration
	plan, ms   any
}

// loneCall makes the call for one plain op with no heir. A lone caller runs all this
// with cold caches, and each argument adds to its wait.
func (b *batch) loneCall(op *engine.Op, cutoff int64) redisx.Call {
	m := &b.lone
	if m.keys[0] == nil || m.key != op.Key {
		key := lockKey(op.Key)
		m.key, m.keys = op.Key, [2]any{key, queues().key(key)}
	}
	b.addValue(op)
	if op.Kind == engine.Release {
		call := batchScript.Call(2, 1)
		call.Add(m.keys[0], m.keys[1], string(b.text))
		return call
	}
	if m.verb != verb(op) || m.ttl != op.TTL || m.place != op.Place {
		b.plan = appendNumbers(b.plan, 0, 1)
		b.planSeries(op, 1, 1)
		m.verb, m.ttl, m.place = verb(op), op.TTL, op.Place
		m.plan, m.ms = string(b.plan), strconv.FormatInt(millis(op.TTL), 10)
	}
	call := batchScript.Call(2, 4)
	call.Add(m.keys[0], m.keys[1], cutoff, m.plan, string(b.text), m.ms)
	return call
}
