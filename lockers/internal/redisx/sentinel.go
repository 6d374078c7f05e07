package redisx

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

var errReplaced = errors.New("the connection leads to a Redis server that is no longer the primary")

// replaceable reports whether another server may take this one's place while it
// goes on accepting writes, and the policy is to keep locks through that.
func replaceable(client *redis.Client, policy Policy) bool {
	underSentinel := client.Options().Addr == "FailoverClient" // as NewFailoverClient sets it
	return policy.ReplicaGrace > 0 && (underSentinel || policy.Slots != nil)
}

// vouch returns an error unless the server with that history is the primary now.
//
// A replaced primary stays writable for a while, and connections to it stay open.
// Its missing replicas give it away only to those who once saw them.
func (n *Node) vouch(ctx context.Context, history string) error {
	check := n.vouchByDialling
	if n.policy.Slots != nil {
		check = n.vouchBySlots
	}
	for ctx.Err() == nil {
		cutShort, err, _ := n.vouching.Do(history, func() (any, error) {
			err := check(ctx, history)
			return ctx.Err() != nil, err
		})
		if err == nil {
			return nil
		}
		if !cutShort.(bool) { // or else the check may have been another caller's
			return fmt.Errorf("checking which server is the primary: %w", Classify(err))
		}
	}
	return ctx.Err()
}

// vouchBySlots passes any node of a real Cluster, where a replaced primary steps
// down by itself. Sentinel's slots are one range.
func (n *Node) vouchBySlots(ctx context.Context, _ string) error {
	slots, err := n.policy.Slots(ctx)
	if len(slots) == 1 && len(slots[0].Nodes) > 0 && slots[0].Nodes[0].Addr != n.client.Options().NodeAddress {
		return errReplaced
	}
	return err
}

// vouchByDialling subscribes, as that always makes a new connection, which goes
// where a sentinel says. A message reaches it only if sent to the same server.
//
// For a user with no channels, there is still the dial: go-redis drops its old
// connections when a sentinel names a new address.
func (n *Node) vouchByDialling(ctx context.Context, history string) error {
	sub, end := Subscription(ctx, n.client)
	defer end()
	channel := ChannelPrefix + rand.Text()
	receiveAfter := func(sendErr error) (any, error) {
		if sendErr != nil {
			return nil, sendErr
		}
		return sub.ReceiveTimeout(ctx, n.client.Options().ReadTimeout)
	}
	_, err := receiveAfter(sub.Subscribe(ctx, channel))
	if err != nil && !denied(err) {
		return err
	}
	listening := err == nil

	pipe := n.client.Pipeline()
	replication, publish := askReplication(ctx, pipe), pipe.Publish(ctx, channel, "")
	if _, err := pipe.Exec(ctx); err != nil && !denied(err) {
		return err
	}
	if listening && publish.Err() == nil {
		// The count that PUBLISH returns has strangers' patterns in it. The message
		// itself comes before the reply to PING, or never.
		first, err := receiveAfter(sub.Ping(ctx))
		if err != nil && !denied(err) {
			return err
		}
		if _, heard := first.(*redis.Message); !heard {
			// The pool would go on using that connection, and is likely to pick it now.
			pipe.Do(ctx, "quit")
			_, _ = pipe.Exec(ctx)
			return errReplaced
		}
	}
	if historyOf(replication) != history {
		return errReplaced
	}
	return nil
}
