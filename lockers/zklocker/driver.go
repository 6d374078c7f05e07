package zklocker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
)

const (
	// linkPatience is how long an op waits for a connection.
	linkPatience = time.Second

	// maxPathBytes bounds the paths of a session's nodes. The transaction that ends
	// a session lists them all, and one above 1 MiB can stop the ensemble.
	maxPathBytes = 1_000_000
)

// driver is the [engine.Driver].
type driver struct {
	cfg     *config
	client  *client
	crowded crowds

	mu            sync.Mutex
	claims        map[string]*claim // by token
	pathBytes     int
	shortestLease time.Duration // of the explicit ones that Supports accepted
}

// A claim is what the driver knows of one token. The engine never overlaps a
// token's Acquire with another of its ops, and Release writes only fields that
// Renew and Fence do not read, so there is no mutex.
type claim struct {
	token  string
	parent string // the path of the key's node
	prefix string // the path of the entry, less its sequence number

	session  *session // the owner of path
	path     string   // the entry, if it is known to have been created
	held     bool
	unsure   bool // a create or delete went unanswered
	watching []string
	// asleep is the link on which the waiter last looked, until a watch fires.
	asleep atomic.Pointer[link]
}

func (c *claim) pathBytes() int { return 4 + len(c.prefix) + len(firstSequence) }

func newDriver(cfg *config) *driver {
	d := &driver{cfg: cfg, claims: map[string]*claim{}, shortestLease: lockers.Forever}
	d.crowded.seed = maphash.MakeSeed()
	return d
}

func (d *driver) Start(host engine.Host) { d.client = startClient(d.cfg, host) }

func (d *driver) Close() error {
	d.client.close()
	return nil
}

func (d *driver) Supports(spec *lockers.Spec) error {
	switch {
	case spec.Hold > 0:
		return errors.New("ZooKeeper cannot honour hold, because its locks end with their holder's session: " +
			"remove hold, or use another backend for this lock")
	case !spec.LeaseSet:
		return nil
	case spec.Lease < d.cfg.timeout:
		return fmt.Errorf("ZooKeeper cannot honour lease=%v, because a dead holder blocks others for the session timeout of %v: "+
			"remove or raise the lease, or lower zklocker.WithSessionTimeout", spec.Lease, d.cfg.timeout)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.shortestLease = min(d.shortestLease, spec.Lease)
	return nil
}

// checkLease refuses an explicit lease that the server has made untrue.
func checkLease(lease time.Duration, l *link) error {
	if lease >= l.timeout {
		return nil
	}
	return fmt.Errorf("%w: it raised the session timeout to %v, so a dead holder would outlast lease=%v: "+
		"raise the lease, or lower the server's minSessionTimeout", engine.ErrUnfit, l.timeout, lease)
}

func (d *driver) Ping(ctx context.Context) error {
	l, err := d.client.await(ctx)
	if err != nil {
		return err
	}
	d.mu.Lock()
	lease := d.shortestLease
	d.mu.Unlock()
	if err := checkLease(lease, l); err != nil {
		return err
	}

	// One transaction needs every permission that locking does, and leaves nothing.
	r := d.newRound(ctx, l)
	probe := &claim{parent: d.cfg.root + "/~" + rand.Text()}
	probe.prefix = probe.parent + "/"
	requests := append(r.founding(probe, ""), touch(probe.parent), check(probe.parent),
		remove(probe.prefix+firstSequence), remove(probe.parent))
	_, err = r.write(requests...)
	if errors.Is(err, zk.ErrNoNode) {
		if err = r.createRoot(); err == nil {
			_, err = r.write(requests...)
		}
	}
	return r.explain(err)
}

func (d *driver) Do(ctx context.Context, ops []*engine.Op) {
	patience, cancel := context.WithTimeout(ctx, linkPatience)
	l, err := d.client.await(patience)
	cancel()
	if err == nil {
		d.newRound(ctx, l).run(ops)
		return
	}
	for _, op := range ops {
		if op.Kind == engine.Acquire || d.find(op.Token) != nil {
			op.Err = err
		}
	}
}

func (d *driver) find(token string) *claim {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.claims[token]
}

// open returns the claim of an Acquire, which it makes if there is none.
func (d *driver) open(op *engine.Op) (*claim, error) {
	if c := d.find(op.Token); c != nil {
		return c, nil
	}
	c := &claim{token: op.Token, parent: d.cfg.root + "/" + keyName(op.Key)}
	c.prefix = c.parent + "/" + modeOf(op.Spec) + "-" + op.Token + "-"
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.pathBytes+c.pathBytes() > maxPathBytes {
		return nil, fmt.Errorf("%w: the paths of the %d locks held or awaited fill the %d bytes that one ZooKeeper session can have: "+
			"take fewer locks at once, or shorten the keys", engine.ErrUnfit, len(d.claims), maxPathBytes)
	}
	d.pathBytes += c.pathBytes()
	d.claims[c.token] = c
	return c, nil
}

// forget drops a claim that has nothing on the server.
func (d *driver) forget(c *claim) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pathBytes -= c.pathBytes()
	delete(d.claims, c.token)
}

// crowds remembers, in fixed space, keys that lately had more than one entry. A
// wrong answer costs a round trip.
type crowds struct {
	seed  maphash.Seed
	slots [1024]atomic.Uint64
}

func (c *crowds) slot(parent string) (*atomic.Uint64, uint64) {
	hash := maphash.String(c.seed, parent)
	return &c.slots[hash%uint64(len(c.slots))], hash
}

func (c *crowds) has(parent string) bool {
	slot, hash := c.slot(parent)
	return slot.Load() == hash
}

func (c *crowds) add(parent string) {
	slot, hash := c.slot(parent)
	slot.Store(hash)
}

func (c *crowds) remove(parent string) {
	slot, hash := c.slot(parent)
	slot.CompareAndSwap(hash, 0)
}
