package redislocker

import (
	"errors"
	"fmt"
	"time"

	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

// A waiter near the front asks this often in case a notification was lost, or at
// the faster rate if none can come. Each frontRow waiters ahead of it add as much
// again.
const (
	backupPoll = 200 * time.Millisecond
	deafPoll   = 20 * time.Millisecond
	frontRow   = 8
)

var errBadReply = errors.New("unexpected reply from the lock script")

// settle sets the result of each op from the call's. poll is how often a waiter
// at the front should ask. With tickets, each heir gets one: the end of its place.
func (b *batch) settle(poll time.Duration, tickets bool) {
	replies, _ := b.call.Reply.([]any)
	var now int64
	if len(replies) == len(b.ops)+1 {
		now, _ = replies[len(b.ops)].(int64)
	}
	for i, op := range b.ops {
		op.OK, op.Err = false, b.call.Err
		reply := b.call.Reply
		if now > 0 {
			reply = replies[i]
		}
		switch reply := reply.(type) {
		case int64:
			op.OK = reply > 0
			if op.Kind == engine.Fence {
				op.Fence = reply
			} else if reply < 0 {
				op.Retry = retryAfter(-reply, poll)
				if tickets && inherits(op.Spec) {
					op.Ticket = now + millis(op.Place)
				}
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
