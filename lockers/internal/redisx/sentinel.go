package redisx

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

var errReplaced = errors.New("the connection leads to a Redis primary that Sentinel has replaced")

// followsSentinel reports whether client came from [redis.NewFailoverClient].
func followsSentinel(client *redis.Client) bool { return client.Options().Addr == "FailoverClient" }

// vouch returns an error unless Sentinel names the server with that history.
//
// A replaced primary stays writable for a while, and connections to it stay open.
// Its missing replicas give it away only to those who saw them. A new connection,
// though, goes where a sentinel says.
func (n *Node) vouch(ctx context.Context, history string) error {
	options := *n.client.Options()
	options.MinIdleConns, options.PipelinePoolSize, options.PushNotificationProcessor = 0, -1, nil
	options.MaxRetries, options.DialerRetries, options.ContextTimeoutEnabled = -1, 1, true
	fresh := redis.NewClient(&options)
	defer func() { _ = fresh.Close() }() // nothing was written
	replication, err := fresh.Info(ctx, "replication").Result()
	if err != nil && !denied(err) {
		return fmt.Errorf("asking Sentinel for the primary: %w", Classify(err))
	}
	if field(replication, "master_replid") != history {
		return errReplaced
	}
	return nil
}
