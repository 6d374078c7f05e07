package redisx

import (
	"context"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// Within calls do with a copy of n that waits no longer than limit for any reply, a
// context that bounds the wait for a connection, and a time that the server's clock
// will have passed once limit has, in Unix milliseconds. If it cannot promise all
// that, it only reports false. If do is in doubt of a request, Within returns after
// that time: a connection may break before it.
func (n *Node) Within(limit time.Duration, do func(ctx context.Context, hurried *Node, cutoff int64) (inDoubt bool)) bool {
	v := n.view.Load()
	if v == nil || v.clock.IsZero() || n.replaceable { // vouching cannot be hurried
		return false
	}
	age := time.Since(v.taken)
	if age > viewLife {
		return false
	}
	hurried := n.hurried(v, limit)
	if hurried == nil {
		return false
	}
	f := n.fuse.Swap(nil)
	if f == nil || !f.timer.Reset(limit) {
		f = newFuse(limit)
	}
	if do(f.ctx, hurried, v.clock.Add(age+limit).UnixMilli()) {
		time.Sleep(age + limit - time.Since(v.taken))
	}
	n.fuse.Store(f)
	return true
}

// A fuse is a context whose end is put off for each request. One for each would be a
// large part of their cost, and so would timers that fire.
type fuse struct {
	ctx   context.Context
	timer *time.Timer
}

func newFuse(limit time.Duration) *fuse {
	ctx, cancel := context.WithCancel(context.Background())
	return &fuse{ctx, time.AfterFunc(limit, cancel)}
}

// A hurry is the copy of a node for one limit, or nil if none can be held to it.
type hurry struct {
	limit time.Duration
	node  *Node
}

// hurried makes the copy anew for each view, since it misses hooks added later.
func (n *Node) hurried(v *view, limit time.Duration) *Node {
	for _, h := range v.hurries {
		if h.limit == limit {
			return h.node
		}
	}
	h := hurry{limit: limit}
	if keepsTimeouts(n.client) {
		if own := n.client.Options().ReadTimeout; own > 0 {
			limit = min(limit, own)
		}
		h.node = &Node{client: n.client.WithTimeout(limit), line: n.newLine(), knowledge: n.knowledge}
	}
	n.amend(func(v *view) { v.hurries = append(slices.Clip(v.hurries), h) })
	return h.node
}

// keepsTimeouts reports whether a copy of client can be held to limit, and without
// harm to client, whose connections it shares.
func keepsTimeouts(client *redis.Client) bool {
	o := client.Options()
	setsDeadlines := o.ReadTimeout >= 0 && o.WriteTimeout >= 0 // or ours would stay on the socket
	callsOut := o.Limiter != nil || o.OnConnect != nil ||
		o.CredentialsProvider != nil || o.CredentialsProviderContext != nil || o.StreamingCredentialsProvider != nil
	// go-redis stretches timeouts while a server announces maintenance.
	return setsDeadlines && !callsOut && client.GetMaintNotificationsManager() == nil
}
