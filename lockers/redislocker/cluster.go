package redislocker

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

// maxHops allows for MOVED, then TRYAGAIN, then ASK, and one change of mind.
const maxHops = 5

// clusterDriver serves a Cluster. It talks to the nodes itself, and follows their
// redirections, because WAIT must share a connection with the write.
type clusterDriver struct {
	base
	cluster  *redis.ClusterClient
	policy   redisx.Policy
	lookouts lookouts

	mu      sync.Mutex
	nodes   map[string]*redisx.Node // by address, on the cluster client's connections
	detours map[string]*redisx.Node // by address, on clients of our own
	closed  bool
}

// spent is a context that has ended, with which go-redis uses the slot map that
// it has and does not fetch one.
var spent = func() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}()

func (d *clusterDriver) Start(host engine.Host) {
	d.base.Start(host)
	d.lookouts.start(host)
}

func (d *clusterDriver) Route(key string) string {
	client, err := d.cluster.MasterForKey(spent, lockKey(key))
	if err != nil {
		return ""
	}
	return client.Options().Addr
}

func (d *clusterDriver) Ping(ctx context.Context) error {
	return redisx.Classify(d.cluster.ForEachMaster(ctx, func(ctx context.Context, client *redis.Client) error {
		return d.node(client).Ping(ctx)
	}))
}

func (d *clusterDriver) Do(ctx context.Context, ops []*engine.Op) {
	bySlot := make(map[uint16][]*engine.Op)
	for _, op := range ops {
		s := slot(lockKey(op.Key))
		bySlot[s] = append(bySlot[s], op)
	}
	byNode := make(map[*redis.Client][][]*engine.Op, 1)
	for _, group := range bySlot {
		client, err := d.cluster.MasterForKey(ctx, lockKey(group[0].Key))
		if err != nil {
			for _, op := range ops {
				op.Err = redisx.Classify(err)
			}
			return
		}
		byNode[client] = append(byNode[client], group)
	}
	var others sync.WaitGroup
	left := len(byNode)
	for client, groups := range byNode {
		via := d.deliveryTo(d.node(client), cluster)
		if left--; left == 0 {
			d.deliver(ctx, via, groups, maxHops)
		} else {
			others.Go(func() { d.deliver(ctx, via, groups, maxHops) })
		}
	}
	others.Wait()
}

func (d *clusterDriver) DoWithin(limit time.Duration, ops []*engine.Op) bool {
	if len(ops) > 1 {
		return false // a node might carry out some and turn others away
	}
	op := ops[0]
	client, err := d.cluster.MasterForKey(spent, lockKey(op.Key))
	if err != nil {
		return false
	}
	node := d.node(client)
	d.lookouts.post(node)
	if !d.deliveryTo(node, cluster).within(limit, ops) {
		return false
	}
	_, moved := redis.IsMovedError(op.Err)
	_, ask := redis.IsAskError(op.Err)
	return !moved && !ask && !redis.IsTryAgainError(op.Err) // Do follows these
}

// deliver sends groups of ops, each in one slot, and sends on what the node
// turns away. A node turns a call away before it has carried out any of it.
func (d *clusterDriver) deliver(ctx context.Context, via delivery, groups [][]*engine.Op, hops int) {
	d.lookouts.post(via.node)
	via.do(ctx, groups...)
	onward := make(map[delivery][][]*engine.Op)
	for _, ops := range groups {
		switch next, turned := d.redirect(ctx, via, ops); {
		case len(turned) == 0 || hops == 0:
		case next.layout == moving:
			onward[next] = append(onward[next], apart(turned)...)
		default:
			onward[next] = append(onward[next], turned)
		}
	}
	for next, groups := range onward {
		d.deliver(ctx, next, groups, hops-1)
	}
}

// redirect picks, from the ops of one call, those to send again, and says where to.
//
// While a slot migrates, a node serves a call only if it has all the keys named,
// or the call names one key. Side keys seldom exist, so ops then go one by one
// and without the queue. An exclusive lock is one key, and works throughout. Ops
// that need two keys fail while these are apart, and are never given half the
// picture.
func (d *clusterDriver) redirect(ctx context.Context, via delivery, ops []*engine.Op) (next delivery, turned []*engine.Op) {
	next = via
	for _, op := range ops {
		if op.Err == nil {
			continue
		}
		moved, isMoved := redis.IsMovedError(op.Err)
		ask, isAsk := redis.IsAskError(op.Err)
		switch {
		case isMoved:
			d.cluster.ReloadState(ctx)
			next.node, next.asking = d.detour(via.node, moved), false
		case via.layout != moving && (isAsk || redis.IsTryAgainError(op.Err)):
			next.layout = moving
		case isAsk:
			next.node, next.asking = d.detour(via.node, ask), true
		default:
			d.cluster.ReloadState(ctx) // the node may have been replaced
			continue
		}
		turned = append(turned, op)
	}
	if next.node == nil {
		return next, nil
	}
	return next, turned
}

func (d *clusterDriver) node(client *redis.Client) *redisx.Node {
	d.mu.Lock()
	defer d.mu.Unlock()
	addr := client.Options().Addr
	if n := d.nodes[addr]; n == nil || n.Client() != client {
		policy := d.policy
		policy.Slots = d.cluster.Options().ClusterSlots
		d.nodes[addr] = redisx.NewNode(client, policy)
	}
	return d.nodes[addr]
}

// detour returns the node that a redirection names, or nil after Close. The
// cluster client cannot be asked for it, and does not know a node that has no
// slots yet.
func (d *clusterDriver) detour(from *redisx.Node, addr string) *redisx.Node {
	opt := *from.Client().Options()
	if host, port, err := net.SplitHostPort(addr); err == nil && host == "" {
		host, _, _ = net.SplitHostPort(opt.Addr)
		addr = net.JoinHostPort(host, port)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.detours[addr] == nil && !d.closed {
		opt.Addr, opt.NodeAddress, opt.MinIdleConns = addr, addr, 0
		opt.PushNotificationProcessor = d.cluster.Options().PushNotificationProcessor
		d.detours[addr] = redisx.NewNode(d.cluster.Options().NewClient(&opt), d.policy)
	}
	return d.detours[addr]
}

func (d *clusterDriver) Close() error {
	d.lookouts.stop()
	d.mu.Lock()
	for _, n := range d.nodes {
		n.Settle()
	}
	d.mu.Unlock()
	err := d.base.Close()
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	for _, n := range d.detours {
		err = errors.Join(err, n.Client().Close())
	}
	return err
}
