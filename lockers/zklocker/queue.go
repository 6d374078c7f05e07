package zklocker

import (
	"errors"
	"path"
	"slices"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/lockers/engine"
)

// watchesAtOnce bounds the requests in flight for one waiter's watches.
const watchesAtOnce = 32

func (r *round) admit(op *engine.Op) (*claim, error) {
	if op.Spec.LeaseSet {
		if err := checkLease(op.Spec.Lease, r.link); err != nil {
			return nil, err
		}
	}
	return r.open(op)
}

func (r *round) acquire(op *engine.Op) (bool, error) {
	c, err := r.admit(op)
	if err != nil {
		return false, err
	}
	if op.Place > 0 && c.asleep.Load() == r.link {
		return false, nil
	}
	c.wake()
	for r.ctx.Err() == nil {
		if c.unsure || c.path != "" && c.session != r.session {
			if c.path, err = r.search(c); err != nil {
				return false, err
			}
			c.session, c.held, c.unsure = r.session, false, false
		}
		if c.path == "" {
			if err := r.join(c, op.Spec.Method); err != nil || c.held {
				return c.held, err
			}
		}
		granted, err := r.look(c, op)
		if !errors.Is(err, zk.ErrNoNode) {
			c.held = granted
			return granted, err
		}
		c.path, c.held = "", false // someone deleted the entry
	}
	return false, r.ctx.Err()
}

// wake ends c's interest in watches.
func (c *claim) wake() {
	c.asleep.Store(nil)
	if c.watching != nil {
		c.session.watches.remove(c)
	}
}

// founding creates a key's node with c as its first entry, and so takes the lock.
// The node is a container, which the server removes if a crash leaves it empty.
func (r *round) founding(c *claim, method string) []any {
	return []any{
		&zk.CreateRequest{Path: c.parent, Acl: r.cfg.acl, Flags: zk.FlagContainer},
		&zk.CreateRequest{Path: c.prefix + firstSequence, Data: []byte(method), Acl: r.cfg.acl, Flags: zk.FlagEphemeral},
	}
}

func (r *round) founded(c *claim) {
	c.session, c.path, c.held = r.session, c.prefix+firstSequence, true
}

// join creates c's entry, whether or not the key has a queue.
func (r *round) join(c *claim, method string) error {
	for queued := r.crowded.has(c.parent); r.ctx.Err() == nil; {
		var results []zk.MultiResponse
		var err error
		if queued {
			results, err = r.write(&zk.CreateRequest{
				Path: c.prefix, Data: []byte(method), Acl: r.cfg.acl, Flags: zk.FlagEphemeralSequential,
			})
		} else {
			_, err = r.write(r.founding(c, method)...)
		}
		switch {
		case err == nil && queued:
			c.session, c.path = r.session, results[0].String
			return nil
		case err == nil:
			r.founded(c)
			return nil
		case errors.Is(err, zk.ErrNodeExists):
			queued = true
			r.crowded.add(c.parent)
		case errors.Is(err, zk.ErrNoNode) && queued:
			queued = false
			r.crowded.remove(c.parent)
		case errors.Is(err, zk.ErrNoNode):
			if err := r.createRoot(); err != nil {
				return err
			}
		default:
			c.unsure = !refused(err)
			return err
		}
	}
	return r.ctx.Err()
}

func (r *round) createRoot() error { return r.createPath(r.cfg.root) }

// createPath starts from the far end, so it needs no rights on nodes that exist.
func (r *round) createPath(node string) error {
	_, err := r.session.conn.Create(node, nil, zk.FlagPersistent, r.cfg.acl)
	if errors.Is(err, zk.ErrNoNode) {
		if err = r.createPath(path.Dir(node)); err == nil {
			_, err = r.session.conn.Create(node, nil, zk.FlagPersistent, r.cfg.acl)
		}
	}
	return except(err, zk.ErrNodeExists)
}

// search returns the entry that the present session has for c's token, if any.
// It deletes those of other sessions, which could vanish at any moment.
func (r *round) search(c *claim) (string, error) {
	conn := r.session.conn
	// The write in question may have gone through another server.
	if _, err := conn.Sync(c.parent); err != nil {
		return "", err
	}
	queue, _, err := conn.Children(c.parent)
	if err != nil {
		return "", except(err, zk.ErrNoNode)
	}
	var found string
	for _, name := range queue {
		if parseEntry(name).token != c.token {
			continue
		}
		node := c.parent + "/" + name
		_, stat, err := conn.Get(node)
		if err == nil && stat.EphemeralOwner == r.link.sessionID && found == "" {
			found = node
		} else if err == nil {
			err = conn.Delete(node, anyVersion)
		}
		if except(err, zk.ErrNoNode) != nil {
			return "", err
		}
	}
	return found, nil
}

// look reads the queue and reports whether c holds the lock. If not, c waits or
// leaves. It fails with [zk.ErrNoNode] if c's entry is gone.
//
// A server that lags can only show too many entries ahead: it has c's entry, and
// so has seen every earlier one created.
func (r *round) look(c *claim, op *engine.Op) (bool, error) {
	own := parseEntry(path.Base(c.path))
	if own.sequence > r.cfg.lastSequence {
		// The queue is closed until it drains, and the last to leave deletes it.
		return false, r.withdraw(c, op)
	}
	queue, _, err := r.session.conn.Children(c.parent)
	if err != nil {
		return false, err
	}
	if !slices.Contains(queue, own.name) {
		return false, zk.ErrNoNode
	}
	ahead := blockers(own, op.Spec.Permits, queue)
	switch {
	case len(ahead) > 0 && op.Place == 0:
		return false, r.withdraw(c, op)
	case len(ahead) > 0:
		return false, r.watch(c, ahead)
	case r.link.left(r.started) < r.link.timeout/2:
		_, err = r.write(check(c.path))
	}
	return err == nil, err
}

// withdraw takes a refused claim out of the queue.
func (r *round) withdraw(c *claim, op *engine.Op) error {
	if _, err := r.leave(c); err != nil {
		return err
	}
	c.path = ""
	if op.Place == 0 {
		r.forget(c) // no Release will follow
	}
	return nil
}

func (r *round) watch(c *claim, ahead []entry) error {
	c.asleep.Store(r.link)
	var group errgroup.Group
	group.SetLimit(watchesAtOnce)
	for _, e := range ahead {
		node := c.parent + "/" + e.name
		if !r.session.watches.add(node, c) {
			continue
		}
		group.Go(func() error {
			// Unlike ExistsW, this leaves no watch on a node that is already gone.
			_, _, _, err := r.session.conn.GetW(node)
			if err != nil {
				r.session.watches.fire(node)
			}
			return except(err, zk.ErrNoNode)
		})
	}
	return group.Wait()
}

func (r *round) release(c *claim) (bool, error) {
	c.wake()
	held, err := r.leave(c)
	if err == nil {
		r.forget(c)
	}
	return held, err
}

// leave deletes c's entry, and the key's node with the last one. It reports false
// if the entry was certainly gone already.
func (r *round) leave(c *claim) (existed bool, err error) {
	node, existed := c.path, c.unsure
	if node == "" && c.unsure {
		if node, err = r.search(c); err != nil {
			return false, err
		}
	} else if node == "" {
		return false, nil
	}

	c.unsure = true
	var deleted bool
	if node != "" {
		deleted, err = r.deleteEntry(node, c.parent)
	} else {
		err = r.deleteIfEmpty(c.parent)
	}
	c.unsure = err != nil
	return existed || deleted, err
}

func (r *round) deleteEntry(node, parent string) (bool, error) {
	if !r.crowded.has(parent) {
		_, err := r.write(remove(node), remove(parent))
		if !isAny(err, zk.ErrNotEmpty, zk.ErrNoNode) {
			return err == nil, err
		}
		r.crowded.add(parent)
	}
	results, err := r.write(remove(node), touch(parent))
	if except(err, zk.ErrNoNode) != nil || err == nil && results[1].Stat.NumChildren > 0 {
		return err == nil, err
	}
	r.crowded.remove(parent)
	return err == nil, r.deleteIfEmpty(parent)
}

func (r *round) deleteIfEmpty(parent string) error {
	return except(r.session.conn.Delete(parent, anyVersion), zk.ErrNoNode, zk.ErrNotEmpty)
}

// confirm has the quorum check that c's entry exists.
func (r *round) confirm(c *claim) (bool, error) {
	_, err := r.write(check(c.path))
	return err == nil, except(err, zk.ErrNoNode)
}

// fence returns the id of a transaction that found c's entry. Those ids rise
// across the whole ensemble. It writes to the key's node, which nobody watches.
func (r *round) fence(c *claim) (fence int64, held bool, err error) {
	results, err := r.write(check(c.path), touch(c.parent))
	if err != nil {
		return 0, false, except(err, zk.ErrNoNode)
	}
	return results[1].Stat.Mzxid, true, nil
}

// except returns err, or nil if it is one of the expected ones.
func except(err error, expected ...error) error {
	if isAny(err, expected...) {
		return nil
	}
	return err
}
