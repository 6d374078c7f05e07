package zklocker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/taglock/taglock/lockers/engine"
)

const anyVersion = -1

var errUnproved = errors.New("the leader may not have heard of the session for a whole timeout")

// A round is one batch of ops on its way over one link.
type round struct {
	*driver
	ctx     context.Context
	link    *link
	session *session
	started time.Time
}

func (d *driver) newRound(ctx context.Context, l *link) *round {
	return &round{driver: d, ctx: ctx, link: l, session: l.session, started: time.Now()}
}

// A shortcut is an op that takes one write, provided that nobody else is at its
// key and its entry is still there. A batch's shortcuts share one transaction.
type shortcut struct {
	op       *engine.Op
	claim    *claim
	requests []any
}

func (r *round) run(ops []*engine.Op) {
	byKey := make(map[string][]*engine.Op, len(ops))
	for _, op := range ops {
		byKey[op.Key] = append(byKey[op.Key], op)
	}
	var shortcuts []shortcut
	var others sync.WaitGroup
	for _, ops := range byKey {
		if len(ops) == 1 && len(byKey) > 1 {
			if s := r.shortcutFor(ops[0]); s.requests != nil {
				shortcuts = append(shortcuts, s)
				continue
			}
		}
		others.Go(func() { r.inOrder(ops) })
	}
	if len(shortcuts) > 0 && !r.commit(shortcuts) {
		for _, s := range shortcuts {
			others.Go(func() { r.do(s.op) })
		}
	}
	others.Wait()

	valid := r.link.left(r.started)
	for _, op := range ops {
		if op.Err == nil && op.OK && (op.Kind == engine.Acquire || op.Kind == engine.Renew) {
			if op.Valid = valid; valid <= 0 {
				op.Err = errUnproved
			}
		}
	}
}

// inOrder carries out ops on one key. Neighbours whose order makes no difference
// go out together.
func (r *round) inOrder(ops []*engine.Op) {
	var running sync.WaitGroup
	for i, op := range ops {
		if i+1 < len(ops) && commute(op, ops[i+1]) {
			running.Go(func() { r.do(op) })
			continue
		}
		r.do(op)
		running.Wait()
	}
}

func commute(a, b *engine.Op) bool {
	if a.Kind != b.Kind || a.Kind == engine.Fence {
		return false
	}
	return a.Kind != engine.Acquire || a.Spec.Read && b.Spec.Read
}

func (r *round) do(op *engine.Op) {
	var err error
	switch c := r.find(op.Token); {
	case op.Kind == engine.Acquire:
		op.OK, err = r.acquire(op)
	case c == nil:
	case op.Kind == engine.Release:
		op.OK, err = r.release(c)
	case !r.holds(c):
	case op.Kind == engine.Renew:
		op.OK, err = r.confirm(c)
	case op.Kind == engine.Fence:
		op.Fence, op.OK, err = r.fence(c)
	}
	op.Err = r.explain(err)
}

// holds reports whether c was granted in the present session.
func (r *round) holds(c *claim) bool { return c.held && c.session == r.session }

// shortcutFor returns one without requests if op has none.
func (r *round) shortcutFor(op *engine.Op) shortcut {
	s := shortcut{op: op, claim: r.find(op.Token)}
	switch c := s.claim; {
	case c == nil && op.Kind == engine.Acquire:
		if c, err := r.admit(op); err == nil && !r.crowded.has(c.parent) {
			s.claim, s.requests = c, r.founding(c, op.Spec.Method)
		}
	case c == nil || !r.holds(c):
	case op.Kind == engine.Renew:
		s.requests = []any{check(c.path)}
	case op.Kind == engine.Release && !c.unsure && !r.crowded.has(c.parent):
		s.requests = []any{remove(c.path), remove(c.parent)}
	}
	return s
}

// commit settles all of the shortcuts, or reports false and settles none.
func (r *round) commit(shortcuts []shortcut) bool {
	var requests []any
	for _, s := range shortcuts {
		requests = append(requests, s.requests...)
	}
	_, err := r.write(requests...)
	if refused(err) {
		return false
	}
	for _, s := range shortcuts {
		s.op.OK, s.op.Err = err == nil, err
		switch c := s.claim; {
		case s.op.Kind == engine.Renew:
		case err != nil:
			c.unsure = true
		case s.op.Kind == engine.Acquire:
			r.founded(c)
		default:
			r.forget(c)
		}
	}
	return true
}

// write commits requests as one transaction, which a quorum has to log.
func (r *round) write(requests ...any) ([]zk.MultiResponse, error) {
	sent := time.Now()
	results, err := r.session.conn.Multi(requests...)
	// The library stops decoding with this error at the result for a container. The
	// server sends such a result only if the whole transaction succeeded.
	if errors.Is(err, zk.ErrAPIError) && len(results) < len(requests) {
		if create, ok := requests[len(results)].(*zk.CreateRequest); ok && create.Flags == zk.FlagContainer {
			err = nil
		}
	}
	if err == nil {
		r.link.committed(sent)
	}
	return results, err
}

func check(path string) any  { return &zk.CheckVersionRequest{Path: path, Version: anyVersion} }
func touch(path string) any  { return &zk.SetDataRequest{Path: path, Version: anyVersion} }
func remove(path string) any { return &zk.DeleteRequest{Path: path, Version: anyVersion} }

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}

// refused reports whether err says for certain that a write changed nothing.
func refused(err error) bool {
	return isAny(err, zk.ErrNoNode, zk.ErrNodeExists, zk.ErrNotEmpty) || misconfigured(err)
}

func misconfigured(err error) bool {
	return isAny(err, zk.ErrNoAuth, zk.ErrInvalidACL, zk.ErrNoChildrenForEphemerals, zk.ErrBadArguments)
}

func (r *round) explain(err error) error {
	if misconfigured(err) {
		return fmt.Errorf("%w: %w under %s: check WithDigest, WithACL, and that the root is a persistent node whose ACL lets this user in",
			engine.ErrUnfit, err, r.cfg.root)
	}
	return err
}
