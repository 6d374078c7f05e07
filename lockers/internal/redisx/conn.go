package redisx

import (
	"context"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// This file sees to it that a pooled connection leads to where the locks are.

// A processor is a pipeline or a connection.
type processor interface {
	Process(context.Context, redis.Cmder) error
}

// caches reports whether the client has a client-side cache.
func caches(o *redis.Options) bool { return o.ClientSideCache != nil || o.ClientSideCacheConfig != nil }

// selectable reports whether DB is certain to be the client's database, and go-redis
// will send a SELECT. OnConnect may choose another, as that of
// [redis.NewFailoverClusterClient] does.
func selectable(o *redis.Options) bool { return o.OnConnect == nil && !caches(o) }

// goHome selects the client's database, or returns nil. go-redis leaves a pooled
// connection wherever the application's own SELECT took it, and there every lock
// would be free.
func (n *Node) goHome(ctx context.Context, via processor) *redis.Cmd {
	if !n.selects.Load() {
		return nil
	}
	cmd := redis.NewCmd(ctx, "select", n.client.Options().DB)
	_ = via.Process(ctx, once{cmd}) // cmd has the error
	return cmd
}

// cameHome judges the result of goHome, and fails calls that may have run elsewhere.
func (n *Node) cameHome(home *redis.Cmd, calls []*Call) error {
	switch {
	case home == nil || home.Err() == nil:
	case replyHas(home.Err(), "BUSY", "LOADING"): // these can end between two commands
		fail(calls, home.Err())
		return home.Err()
	case calls[0].Err == nil:
		n.selects.Store(false) // it refuses SELECT and nothing else, so nobody has used that
	}
	return nil
}

// metReplica reports whether the server refused to write, for all of c or a part.
func (c *Call) metReplica() bool {
	reply, err := c.cmd.Result()
	parts, _ := reply.([]any)
	return err != nil && replyHas(err, "READONLY") || slices.ContainsFunc(parts, func(part any) bool {
		text, _ := part.(string)
		return strings.Contains(text, "READONLY")
	})
}

// discard has go-redis close a connection, which it does when the first command of a
// request meets a replica. The address may lead to the new primary by now.
func discard(ctx context.Context, via processor) {
	_ = via.Process(ctx, once{redis.NewCmd(ctx, "eval", "return redis.error_reply('READONLY so connect again')", 0)})
}
