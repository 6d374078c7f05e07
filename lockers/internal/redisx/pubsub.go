package redisx

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// ChannelPrefix starts the name of every pub/sub channel.
const ChannelPrefix = "taglock:"

// Subscription returns one with no channels yet, which end closes. So does the end
// of ctx, since nothing else interrupts a wait for a message.
func Subscription(ctx context.Context, client redis.UniversalClient) (sub *redis.PubSub, end func()) {
	sub = client.Subscribe(ctx)
	closeSub := func() { _ = sub.Close() } // its only error is a second Close
	stop := context.AfterFunc(ctx, closeSub)
	return sub, func() {
		stop()
		closeSub()
	}
}
