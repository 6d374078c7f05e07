package redisx

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers/engine"
)

// ErrRepeat says that the server or its replicas changed under a durable call.
// The call took effect, but only a repeated write can be acknowledged.
var ErrRepeat = errors.New("the server or its replicas changed before they acknowledged the lock")

// A Script is Lua source and its digest.
type Script struct {
	source, digest any // boxed once, as they go into every command
}

// NewScript prepares source for [Script.Call].
func NewScript(source string) *Script {
	return &Script{source: source, digest: redis.NewScript(source).Hash()}
}

// A Call is one run of a script.
type Call struct {
	// Asking sends ASKING first, to follow a Cluster's ASK redirection.
	Asking bool
	// Reply and Err are set by [Node.Run]. A nil reply is the error [redis.Nil].
	Reply any
	Err   error

	script *Script
	args   []any
	cmd    *redis.Cmd
}

// Call starts a call that will be given that many keys and then other arguments.
func (s *Script) Call(keys, others int) Call {
	return Call{script: s, args: append(make([]any, 0, 3+keys+others), nil, nil, keys)}
}

// Add appends keys or, after the last key, other arguments.
func (c *Call) Add(args ...any) { c.args = append(c.args, args...) }

// command makes the command that c will take its result from.
func (c *Call) command(ctx context.Context, withSource bool) redis.Cmder {
	c.args[0], c.args[1] = "evalsha", c.script.digest
	if withSource {
		c.args[0], c.args[1] = "eval", c.script.source
	}
	c.cmd = redis.NewCmd(ctx, c.args...)
	return once{c.cmd}
}

// once keeps go-redis from sending a command again after a broken connection.
// A second release would find the lock gone, and report a loss that never was.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

// Run sends calls in one round trip and sets the result of each. None is carried
// out twice. If durable, it also waits for the replicas, and returns an error if
// they did not acknowledge: what the calls wrote then stands, but a fail-over
// may undo it.
//
// It uses the client's pool for pipelines, which the application's own commands
// do not exhaust.
func (n *Node) Run(ctx context.Context, durable bool, calls ...*Call) error {
	if n.view.Load() == nil {
		if err := n.probe(ctx); err != nil {
			fail(calls, err)
			return nil
		}
	}
	unconfirmed := n.send(ctx, durable, calls, false)
	var missed []*Call
	for _, c := range calls {
		if c.Err != nil && redis.HasErrorPrefix(c.Err, "NOSCRIPT") {
			missed = append(missed, c)
		}
	}
	if missed != nil {
		if err := n.send(ctx, durable, missed, true); err != nil || len(missed) == len(calls) {
			return err
		}
	}
	return unconfirmed
}

// send is one round trip. With load, each script's first call carries its source.
func (n *Node) send(ctx context.Context, durable bool, calls []*Call, load bool) error {
	before := n.view.Load()
	waits := durable && before.replicas > 0
	if c := calls[0]; len(calls) == 1 && !c.Asking && !load && !waits && n.overLine(ctx, c) {
		return n.collect(calls, c.cmd.Err())
	}
	pipe, _ := n.pipes.Get().(redis.Pipeliner)
	if pipe == nil {
		pipe = n.client.Pipeline()
	}
	home := n.goHome(ctx, pipe)
	// A look at the server rides along, so that it costs no round trip.
	var survey *survey
	var identity *redis.Cmd
	if before.stale() {
		survey = n.survey(ctx, pipe, before.blind)
	} else if n.replaceable && !before.blind {
		identity = askReplication(ctx, pipe) // a pool can hold connections to two servers
	}
	var loaded *Script
	for _, c := range calls {
		if c.Asking {
			pipe.Do(ctx, "asking")
		}
		_ = pipe.Process(ctx, c.command(ctx, load && c.script != loaded)) // only queues
		loaded = c.script
	}
	var wait *redis.Cmd
	if waits {
		wait = pipe.Do(ctx, "wait", before.replicas, n.ackTimeout.Milliseconds())
	}
	_, err := pipe.Exec(ctx)
	n.pipes.Put(pipe)
	if err := n.collect(calls, err); err != nil {
		return err
	}
	if err := n.cameHome(home, calls); err != nil {
		return err
	}
	if slices.ContainsFunc(calls, (*Call).metReplica) {
		pipe := n.client.Pipeline() // the pool gives out the connection that it got back last
		discard(ctx, pipe)
		_, _ = pipe.Exec(ctx)
	}
	if identity != nil && historyOf(identity) != before.history {
		n.expire()
		if err := n.vouch(ctx, historyOf(identity)); err != nil || !durable {
			return n.disbelieve(calls, err)
		}
		return ErrRepeat
	}
	after := before
	if survey != nil {
		if after, err = n.learn(ctx, survey); err != nil {
			return n.disbelieve(calls, err)
		}
	}
	if !durable {
		return nil
	}
	return n.confirm(ctx, wait, before, after)
}

// collect sets the results of calls whose round trip ended with err, and returns
// an error if the server was not heard.
func (n *Node) collect(calls []*Call, err error) error {
	for _, c := range calls {
		c.Reply, c.Err = c.cmd.Result()
		if c.Reply == nil && c.Err == nil {
			c.Err = err // a hook failed the pipeline without running it
		}
		c.Err = Classify(c.Err)
	}
	if !Unanswered(err) {
		return nil
	}
	n.expire() // the next connection may lead to another server
	return Classify(err)
}

// disbelieve returns err, and fails calls with it if they may have reached a
// replaced primary, whose no is worth as little as its yes.
func (n *Node) disbelieve(calls []*Call, err error) error {
	if err != nil && n.replaceable {
		fail(calls, err)
	}
	return err
}

func fail(calls []*Call, err error) {
	for _, c := range calls {
		c.Reply, c.Err = nil, err
	}
}

// confirm judges the reply to WAIT, which is nil if no replica was known.
func (n *Node) confirm(ctx context.Context, wait *redis.Cmd, before, after *view) error {
	acked := 0
	if wait != nil {
		var err error
		if acked, err = wait.Int(); denied(err) {
			return fmt.Errorf("%w: it has replicas but refuses WAIT: allow +wait, or accept that a fail-over loses locks with ReplicaGrace(0): %w", engine.ErrUnfit, err)
		} else if err != nil {
			return err
		}
	}
	if acked >= before.replicas {
		if acked < after.replicas {
			return ErrRepeat
		}
		if !after.missing.IsZero() {
			n.allPresent()
		}
		return nil
	}
	// This probe may reach another server than the write did, so even good news
	// from it confirms nothing.
	if err := n.probe(ctx); err != nil {
		return err
	}
	if now := n.view.Load(); now.replicas < before.replicas || now.history != before.history {
		return ErrRepeat
	}
	return fmt.Errorf("only %d of %d Redis replicas acknowledged within %v; one that stays away is left out after at most %v",
		acked, before.replicas, n.ackTimeout, n.policy.ReplicaGrace.Round(time.Millisecond))
}
