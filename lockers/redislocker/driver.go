package redislocker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

// base is what the drivers for one primary and for a Cluster share.
type base struct {
	client redis.UniversalClient
	owned  bool
	inbox  inbox
}

func (d *base) Start(host engine.Host) { d.inbox.start(d.client, host) }

func (*base) Supports(*lockers.Spec) error { return nil }

func (d *base) Close() (err error) {
	// The subscription goes first, or go-redis would log its end as a failure.
	d.inbox.stop()
	if d.owned {
		err = d.client.Close()
	}
	return err
}

// A delivery is some calls of batch.lua on their way to one node.
type delivery struct {
	node   *redisx.Node
	layout layout
	asking bool
	poll   time.Duration
	cutoff int64 // the server's time after which to do nothing, or 0
}

func (d *base) deliveryTo(node *redisx.Node, layout layout) delivery {
	if d.inbox.listening.Load() {
		return delivery{node: node, layout: layout, poll: backupPoll}
	}
	return delivery{node: node, layout: layout, poll: deafPoll}
}

// do carries out each group of ops in a script call, all in one round trip, and
// lets only those grants stand that the server is fit to keep.
func (d delivery) do(ctx context.Context, groups ...[]*engine.Op) {
	if err := d.node.Fit(ctx); err != nil {
		// What is held is still renewed and released on a server that turned unfit.
		unfit := errors.Is(err, engine.ErrUnfit)
		groups = filter(groups, func(op *engine.Op) bool {
			op.Err = err
			return unfit && op.Kind != engine.Acquire
		})
		if len(groups) == 0 {
			return
		}
	}
	err := d.send(ctx, groups)
	if errors.Is(err, redisx.ErrRepeat) {
		err = d.repeat(ctx, filter(groups, promised))
	}
	unfit := d.node.Unfit()
	for _, ops := range groups {
		for _, op := range ops {
			if err != nil && promised(op) {
				op.Err = err
			} else if unfit != nil && op.Kind == engine.Acquire {
				op.Err = unfit
			}
		}
	}
}

// within is [engine.Prompt.DoWithin].
func (d delivery) within(limit time.Duration, ops []*engine.Op) bool {
	return d.node.Within(limit, func(ctx context.Context, hurried *redisx.Node, cutoff int64) (inDoubt bool) {
		// A try that arrived after its caller had come and gone would hold the key for a
		// lease. A release is welcome at any time.
		if d.node = hurried; ops[0].Kind == engine.Acquire {
			d.cutoff = cutoff
		}
		d.do(ctx, ops)
		return d.cutoff > 0 && slices.ContainsFunc(ops, unanswered)
	})
}

func unanswered(op *engine.Op) bool { return redisx.Unanswered(op.Err) }

// bequeaths reports whether a waiter may rely on a grant that a release made. That
// waits for no replica, and on a Cluster it may come from a node with another clock.
func (d delivery) bequeaths() bool { return d.layout == single && !d.node.Replicated() }

// promised reports whether a caller will rely on what op wrote. A release that
// a fail-over undoes only blocks others for the rest of its lease.
func promised(op *engine.Op) bool {
	return op.Err == nil && op.OK && op.Kind != engine.Release
}

// send sets the ops' results, and returns an error if replicas may lack them.
func (d delivery) send(ctx context.Context, groups [][]*engine.Op) error {
	batches, calls := make([]*batch, 0, 1), make([]*redisx.Call, 0, 1)
	durable := false
	for _, ops := range groups {
		b := newBatch(ops, d.layout, d.cutoff)
		b.call.Asking = d.asking
		batches, calls = append(batches, b), append(calls, &b.call)
		for _, op := range ops {
			durable = durable || op.Kind != engine.Release
		}
	}
	err := d.node.Run(ctx, durable, calls...)
	for _, b := range batches {
		b.settle(d.poll, d.bequeaths())
		// One forbidden key stops a call before it starts. The others get their own.
		if len(b.ops) > 1 && forbiddenKey(b.call.Err) {
			err = errors.Join(err, d.send(ctx, apart(b.ops)))
		}
		b.recycle()
	}
	return err
}

func forbiddenKey(err error) bool {
	return err != nil && strings.Contains(err.Error(), "NOPERM") &&
		strings.Contains(err.Error(), "permissions to access") && !strings.Contains(err.Error(), "script")
}

// repeat writes again what the groups wrote, for replicas that were not waited
// for. Acquires become renewals, which cannot undo a release that followed them.
func (d delivery) repeat(ctx context.Context, groups [][]*engine.Op) error {
	if len(groups) == 0 {
		return nil
	}
	var acquires []*engine.Op
	for _, ops := range groups {
		for _, op := range ops {
			if op.Kind == engine.Acquire {
				op.Kind, acquires = engine.Renew, append(acquires, op)
			}
		}
	}
	err := d.send(ctx, groups)
	for _, op := range acquires {
		op.Kind, op.Retry = engine.Acquire, time.Millisecond
	}
	return err
}

// filter returns the groups with only the ops to keep, and none empty.
func filter(groups [][]*engine.Op, keep func(*engine.Op) bool) (kept [][]*engine.Op) {
	for _, ops := range groups {
		var group []*engine.Op
		for _, op := range ops {
			if keep(op) {
				group = append(group, op)
			}
		}
		if group != nil {
			kept = append(kept, group)
		}
	}
	return kept
}

// apart makes a group of each op.
func apart(ops []*engine.Op) [][]*engine.Op {
	groups := make([][]*engine.Op, len(ops))
	for i := range ops {
		groups[i] = ops[i : i+1]
	}
	return groups
}

// singleDriver serves one primary, fixed or named by Sentinel.
type singleDriver struct {
	base
	node *redisx.Node
}

var errClusterNode = fmt.Errorf("%w: it is part of a Cluster: use redis.NewClusterClient, or a redis+cluster:// URL", engine.ErrUnfit)

func (d *singleDriver) Ping(ctx context.Context) error {
	if err := d.node.Ping(ctx); err != nil {
		return err
	}
	pipe := d.client.Pipeline() // has its own pool, which the application does not exhaust
	info := pipe.Info(ctx, "cluster")
	if _, err := pipe.Exec(ctx); err == nil && strings.Contains(info.Val(), "cluster_enabled:1") {
		return errClusterNode
	}
	return nil
}

func (d *singleDriver) Close() error {
	d.node.Settle()
	return d.base.Close()
}

func (d *singleDriver) DoWithin(limit time.Duration, ops []*engine.Op) bool {
	return d.deliveryTo(d.node, single).within(limit, ops)
}

func (d *singleDriver) Do(ctx context.Context, ops []*engine.Op) {
	d.deliveryTo(d.node, single).do(ctx, ops)
	for _, op := range ops {
		if op.Err != nil && (redis.HasErrorPrefix(op.Err, "MOVED") || redis.HasErrorPrefix(op.Err, "CROSSSLOT")) {
			op.Err = errClusterNode
		}
	}
}
