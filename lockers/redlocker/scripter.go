package redlocker

import (
	"context"
	"errors"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers/internal/redisx"
)

// maxRepeats bounds how often a write is repeated for replicas that changed.
const maxRepeats = 2

// scripts are redislock's, by digest. It keeps them private, but shows each one
// when told that the server lacks it.
var scripts sync.Map

type durableKey struct{}

// durably marks a call of redislock whose write the replicas must acknowledge.
func durably(ctx context.Context) context.Context {
	return context.WithValue(ctx, durableKey{}, true)
}

// scripter carries redislock's scripts over a node, which sends each just once
// and can wait for replicas.
type scripter struct {
	redis.Scripter // nil: redislock calls only the two methods below
	plain, durable *convoy
}

func (s scripter) EvalSha(ctx context.Context, digest string, keys []string, args ...any) *redis.Cmd {
	script, known := scripts.Load(digest)
	if !known {
		return redis.NewCmdResult(nil, redis.ErrNoScript)
	}
	return redis.NewCmdResult(s.run(ctx, script.(*redisx.Script), keys, args))
}

func (s scripter) Eval(ctx context.Context, source string, keys []string, args ...any) *redis.Cmd {
	digest := redis.NewScript(source).Hash()
	scripts.Store(digest, redisx.NewScript(source))
	return s.EvalSha(ctx, digest, keys, args...)
}

func (s scripter) run(ctx context.Context, script *redisx.Script, keys []string, args []any) (any, error) {
	call := script.Call(len(keys), len(args))
	for _, key := range keys {
		call.Add(key)
	}
	call.Add(args...)
	if ctx.Value(durableKey{}) == nil {
		_ = s.plain.run(ctx, &call) // there is nothing to confirm
		return call.Reply, call.Err
	}
	for repeats := 0; ; repeats++ {
		unconfirmed := s.durable.run(ctx, &call)
		if call.Err != nil || unconfirmed == nil {
			return call.Reply, call.Err
		}
		// Obtaining and refreshing can both be repeated under the same value.
		if !errors.Is(unconfirmed, redisx.ErrRepeat) || repeats == maxRepeats {
			return nil, unconfirmed
		}
	}
}
