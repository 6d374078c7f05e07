package redislocker

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

//go:embed inspect.lua
var inspectSource string

var inspectScript = redis.NewScript(inspectSource)

// ErrNotHeld means that nobody holds the key, or that the given token does not.
var ErrNotHeld = errors.New("lock is not held")

// Mode says how a lock is held.
type Mode string

// The modes of a lock.
const (
	ModeWrite   Mode = "write"
	ModeRead    Mode = "read"
	ModePermits Mode = "permits"
	// ModeForeign is a key that something else wrote: another library's lock, or
	// data. It blocks callers all the same.
	ModeForeign Mode = "foreign"
)

// Info describes a lock at one moment. Its text comes from the server, so quote
// it before it goes to a terminal.
type Info struct {
	Key  string
	Mode Mode
	// Permits is the most holders that [ModePermits] admits.
	Permits int
	// TTL is the time left unless the lock is renewed, or negative if the key
	// never expires.
	TTL time.Duration
	// Holders are oldest first. A foreign lock has none.
	Holders []Holder
	// Waiters counts the places in the server's queue. The callers of one process
	// may wait behind a single place.
	Waiters int
}

// Holder describes one hold of a lock.
type Holder struct {
	// Token names the hold to [Unlock].
	Token  string
	Host   string
	PID    int
	Method string
	// Since is when the holder asked for its grant, by its own clock.
	Since time.Time
	// TTL is the time left unless the hold is renewed.
	TTL time.Duration

	value string
}

// List describes, in key order, the keys that match a SCAN pattern such as
// "lock:*", on every primary of a Cluster. Side keys are left out.
func List(ctx context.Context, client redis.UniversalClient, pattern string) ([]Info, error) {
	if err := redisx.CheckClient(client); err != nil {
		return nil, fmt.Errorf("redislocker: %w", err)
	}
	keys, err := scan(ctx, client, pattern)
	if err != nil {
		return nil, fmt.Errorf("redislocker: list keys: %w", err)
	}
	var infos []Info
	for chunk := range slices.Chunk(keys, maxBatch) {
		found, err := inspect(ctx, client, chunk)
		if err != nil {
			return nil, err
		}
		infos = append(infos, found...)
	}
	return infos, nil
}

// Inspect describes the lock on key, or fails with [ErrNotHeld].
func Inspect(ctx context.Context, client redis.UniversalClient, key string) (Info, error) {
	if err := redisx.CheckClient(client); err != nil {
		return Info{}, fmt.Errorf("redislocker: %w", err)
	}
	infos, err := inspect(ctx, client, []string{key})
	if err != nil {
		return Info{}, err
	}
	if len(infos) == 0 {
		return Info{}, fmt.Errorf("redislocker: %q: %w", key, ErrNotHeld)
	}
	return infos[0], nil
}

// Unlock ends the hold that token names, wakes the waiters that can now enter,
// and tells the holder of its loss. It fails with [ErrNotHeld] if that hold has
// ended, and never frees another, nor a foreign lock.
//
// The holder's work may go on for a moment beside its successor's.
func Unlock(ctx context.Context, client redis.UniversalClient, key, token string) error {
	info, err := Inspect(ctx, client, key)
	if err != nil {
		return err
	}
	released := 0
	if i := slices.IndexFunc(info.Holders, func(h Holder) bool { return h.Token == token }); i >= 0 {
		const noCutoff, oneRelease = 0, "0 0,release 0 0 1 1 "
		released, err = first(client.Eval(ctx, batchSource, allKeys(key), noCutoff, oneRelease, info.Holders[i].value))
	}
	if err != nil {
		return fmt.Errorf("redislocker: unlock %q: %w", key, err)
	}
	if released == 0 {
		return fmt.Errorf("redislocker: %q, token %q: %w", key, token, ErrNotHeld)
	}
	// Where this is denied, the holder finds out at its next renewal.
	_ = client.Publish(ctx, redisx.ChannelPrefix+token[:min(len(token), engine.IDLen)], token).Err()
	return nil
}

// first reads the reply to a batch of one op.
func first(cmd *redis.Cmd) (int, error) {
	replies, err := cmd.Slice()
	if err != nil {
		return 0, err
	}
	if len(replies) == 2 {
		if n, ok := replies[0].(int64); ok {
			return int(n), nil
		}
	}
	return 0, fmt.Errorf("%w: %v", errBadReply, replies)
}

func allKeys(key string) []string {
	key = lockKey(key)
	return []string{key, queues().key(key), holders().key(key)}
}

// scan returns the users' keys that match pattern, sorted.
func scan(ctx context.Context, client redis.UniversalClient, pattern string) ([]string, error) {
	var mu sync.Mutex
	keys := make(map[string]bool) // SCAN may repeat a key
	scanNode := func(ctx context.Context, node *redis.Client) error {
		found := node.Scan(ctx, 0, pattern, 1000).Iterator()
		for stored := range found.Vals(ctx) {
			if key, ok := userKey(stored); ok {
				mu.Lock()
				keys[key] = true
				mu.Unlock()
			}
		}
		return found.Err()
	}
	var err error
	switch client := client.(type) {
	case *redis.Client:
		err = scanNode(ctx, client)
	case *redis.ClusterClient:
		err = client.ForEachMaster(ctx, scanNode)
	}
	return slices.Sorted(maps.Keys(keys)), err
}

// inspect describes those of keys that are held.
func inspect(ctx context.Context, client redis.UniversalClient, keys []string) ([]Info, error) {
	pipe := client.Pipeline()
	cmds := make([]*redis.Cmd, len(keys))
	for i, key := range keys {
		cmds[i] = inspectScript.Eval(ctx, pipe, allKeys(key))
	}
	_, _ = pipe.Exec(ctx) // each command has its own error
	var infos []Info
	for i, cmd := range cmds {
		reply, err := cmd.Slice()
		if err == nil && len(reply) < 3 {
			err = errBadReply
		}
		if err != nil {
			return nil, fmt.Errorf("redislocker: inspect %q: %w", keys[i], err)
		}
		if info, held := describe(keys[i], reply); held {
			infos = append(infos, info)
		}
	}
	return infos, nil
}

var valuePattern = regexp.MustCompile(`(?s)^` + valuePrefix + `(write|read|permits=\d+) (\S+) (\d+) (\S+) (.*) (\d+)$`)

// describe decodes the reply of inspect.lua.
func describe(key string, reply []any) (info Info, held bool) {
	const absent = -2
	ttl, _ := reply[0].(int64)
	waiters, _ := reply[1].(int64)
	info = Info{Key: key, Mode: ModeForeign, TTL: time.Duration(ttl) * time.Millisecond, Waiters: int(waiters)}
	holds := reply[3:]
	if len(holds) == 0 {
		holds = []any{reply[2], ttl}
	}
	for hold := range slices.Chunk(holds, 2) {
		value, _ := hold[0].(string)
		m := valuePattern.FindStringSubmatch(value)
		if m == nil {
			continue
		}
		mode, permits, _ := strings.Cut(m[1], "=")
		info.Mode = Mode(mode)
		info.Permits, _ = strconv.Atoi(permits)
		left, _ := hold[len(hold)-1].(int64)
		pid, _ := strconv.Atoi(m[3])
		since, _ := strconv.ParseInt(m[6], 10, 64)
		info.Holders = append(info.Holders, Holder{
			Token: m[2], PID: pid, Host: m[4], Method: m[5],
			Since: time.UnixMilli(since), TTL: time.Duration(left) * time.Millisecond, value: value,
		})
	}
	slices.SortFunc(info.Holders, func(a, b Holder) int {
		return cmp.Or(a.Since.Compare(b.Since), strings.Compare(a.Token, b.Token))
	})
	return info, ttl != absent
}
