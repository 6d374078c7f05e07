package redisx

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"
)

// ChannelPrefix starts the name of every pub/sub channel.
const ChannelPrefix = "taglock:"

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
	_, err, _ := n.vouching.Do(history, func() (any, error) {
		if n.policy.Slots != nil {
			return nil, n.vouchBySlots(ctx)
		}
		return nil, n.vouchByDialling(ctx, history)
	})
	if err != nil {
		return fmt.Errorf("checking which server is the primary: %w", Classify(err))
	}
	return nil
}

func (n *Node) vouchBySlots(ctx context.Context) error {
	slots, err := n.policy.Slots(ctx)
	if err == nil && !slices.ContainsFunc(slots, func(s redis.ClusterSlot) bool {
		return len(s.Nodes) > 0 && s.Nodes[0].Addr == n.client.Options().NodeAddress
	}) {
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
	sub := n.client.Subscribe(ctx)
	closeSub := func() { _ = sub.Close() } // its only error is a second Close
	defer closeSub()
	defer context.AfterFunc(ctx, closeSub)()
	channel := ChannelPrefix + rand.Text()
	err := sub.Subscribe(ctx, channel)
	if err == nil {
		_, err = sub.ReceiveTimeout(ctx, n.client.Options().ReadTimeout)
	}
	if err != nil && !denied(err) {
		return err
	}
	listening := err == nil

	pipe := n.client.Pipeline()
	replication, heard := askReplication(ctx, pipe), pipe.Publish(ctx, channel, "")
	if _, err := pipe.Exec(ctx); err != nil && !denied(err) {
		return err
	}
	if listening && heard.Err() == nil && heard.Val() == 0 {
		// The pool would go on using that connection, and is likely to pick it now.
		pipe.Do(ctx, "quit")
		_, _ = pipe.Exec(ctx)
		return errReplaced
	}
	if historyOf(replication) != history {
		return errReplaced
	}
	return nil
}
