package redisx

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A Hurried is a [Node] whose client waits no longer than a limit for any reply.
type Hurried struct {
	*Node
	limit time.Duration
	ctx   atomic.Pointer[context.Context]
}

// Within returns n in a hurry, and a time that the server's clock will have passed
// once limit has, in Unix milliseconds. It returns nil if it cannot promise both.
func (n *Node) Within(limit time.Duration) (h *Hurried, cutoff int64) {
	v := n.view.Load()
	if v == nil || v.clock.IsZero() || n.replaceable { // vouching cannot be hurried
		return nil, 0
	}
	age := time.Since(v.taken)
	if age > viewLife {
		return nil, 0
	}
	// Made anew for each view, since a copy of a client misses hooks added later.
	if made, ok := v.hurried.Load(limit); ok {
		h = made.(*Hurried)
	} else {
		if keepsTimeouts(n.client) {
			timeout := limit
			if own := n.client.Options().ReadTimeout; own > 0 {
				timeout = min(limit, own)
			}
			h = &Hurried{Node: &Node{client: n.client.WithTimeout(timeout), knowledge: n.knowledge}, limit: limit}
		}
		v.hurried.Store(limit, h)
	}
	return h, v.clock.Add(age + limit).UnixMilli()
}

// Context bounds the wait for a connection. It ends within the limit, and serves
// many calls, since one each would be a large part of their cost.
func (h *Hurried) Context() context.Context {
	if last := h.ctx.Load(); last != nil {
		if end, _ := (*last).Deadline(); time.Until(end) > h.limit/2 {
			return *last
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), h.limit)
	_ = cancel // the timeout frees it
	h.ctx.Store(&ctx)
	return ctx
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
