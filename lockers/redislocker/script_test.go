package redislocker

import (
	"context"
	_ "embed"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
)

// A model is one key as [engine.Driver] describes it, with nothing expiring.
type model struct {
	holders, waiters []*engine.Op
}

//go:embed testdata/noheirs.lua
var olderSource string

// older reports whether op belongs to a process that runs olderSource.
func older(op *engine.Op) bool { return op.Token[0] == 'o' }

func doOlder(ctx context.Context, client *redis.Client, op *engine.Op) {
	keys := allKeys(op.Key)
	if op.Kind == engine.Fence {
		keys[2] = fenceKey(op.Key, false)
	}
	value := fmt.Sprintf("taglock:1 %s %s 1 host a method 1", mode(op.Spec), op.Token)
	n, err := client.Eval(ctx, olderSource, keys, 0, 0, verbs[op.Kind], value, millis(op.TTL), millis(op.Place)).Int64Slice()
	op.OK, op.Err = err == nil && n[0] > 0, err
}

func (m *model) apply(op *engine.Op) bool {
	same := func(other *engine.Op) bool { return other.Token == op.Token }
	holds, waits := slices.ContainsFunc(m.holders, same), m.waits(op)
	switch {
	case op.Kind == engine.Release:
		m.waiters = slices.DeleteFunc(m.waiters, same)
		if holds && op.TTL > 0 {
			return true
		}
		m.holders = slices.DeleteFunc(m.holders, same)
		if (holds || waits) && !older(op) {
			m.bequeath(op)
		}
		return holds
	case op.Donor != nil:
		donor := slices.IndexFunc(m.holders, func(h *engine.Op) bool { return h.Token == op.Donor.Token })
		if donor >= 0 {
			m.holders = append(slices.DeleteFunc(slices.Delete(m.holders, donor, donor+1), same), op)
		}
		return donor >= 0 || holds
	case op.Kind != engine.Acquire || holds:
		return holds
	}
	ahead, place := m.waiters, slices.IndexFunc(m.waiters, same)
	if place >= 0 {
		ahead = ahead[:place]
	}
	if fits(op, slices.Concat(m.holders, ahead)) {
		m.holders, m.waiters = append(m.holders, op), slices.DeleteFunc(m.waiters, same)
		return true
	}
	if place < 0 && op.Place > 0 {
		m.waiters = append(m.waiters, op)
	}
	return false
}

func (m *model) waits(op *engine.Op) bool {
	return slices.ContainsFunc(m.waiters, func(other *engine.Op) bool { return other.Token == op.Token })
}

func fits(op *engine.Op, rivals []*engine.Op) bool {
	conflict := slices.ContainsFunc(rivals, func(other *engine.Op) bool { return other.Spec != op.Spec })
	return !conflict && (op.Spec.Read || len(rivals) < max(op.Spec.Permits, 1))
}

// bequeath makes holders of the fair waiters that can enter, and of the shared ones
// if the release named the set of holders.
func (m *model) bequeath(release *engine.Op) {
	var passed []*engine.Op
	for len(m.waiters) > 0 && fits(m.waiters[0], slices.Concat(m.holders, passed)) {
		if next := m.waiters[0]; !older(next) && (next.Spec.Fair || next.Spec.Shared() && release.Spec.Shared()) {
			m.holders = append(m.holders, next)
		} else {
			passed = append(passed, next)
		}
		m.waiters = m.waiters[1:]
	}
	m.waiters = append(passed, m.waiters...)
}

func TestMixedBatchesMatchTheModel(t *testing.T) {
	t.Parallel()
	matchModel(t, "n")
}

func TestOlderProcessesShareLocksAndQueues(t *testing.T) {
	t.Parallel()
	matchModel(t, "no")
}

// matchModel sends random batches. The tokens of each start with one of the letters.
func matchModel(t *testing.T, letters string) {
	client := testserver.Redis(t).Client()
	d, err := newDriver(client, false, nil)
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(3, 4))
	specs := []*lockers.Spec{{}, {Read: true}, {Permits: 2}, {Fair: true, Method: "with spaces 7"}}
	kinds := []engine.Kind{engine.Acquire, engine.Acquire, engine.Release, engine.Release, engine.Renew, engine.Fence}
	var models [4]model
	for range 2500 {
		var ops []*engine.Op
		var want []bool
		letter := letters[random.IntN(len(letters))]
		for range 1 + random.IntN(8) {
			key, claim := random.IntN(len(models)), random.IntN(12/len(letters))
			op := &engine.Op{
				Kind: kinds[random.IntN(len(kinds))], Key: fmt.Sprint("lock:", key), Token: fmt.Sprintf("%c%016d", letter, claim),
				Spec: specs[claim%len(specs)], TTL: time.Duration(1+random.IntN(3)) * time.Hour, Place: time.Duration(random.IntN(2)) * time.Hour,
			}
			if op.Kind == engine.Fence && op.Spec.Shared() {
				continue
			}
			if op.Kind == engine.Release && random.IntN(8) > 0 {
				op.TTL = 0
			}
			if op.Kind == engine.Acquire && op.Spec.Permits > 1 && !older(op) && random.IntN(2) == 0 && !models[key].waits(op) {
				donor := fmt.Sprintf("%c%016d", letter, (claim+len(specs))%12)
				op.Donor = &engine.Op{Kind: engine.Release, Token: donor, Spec: op.Spec}
			}
			ops, want = append(ops, op), append(want, models[key].apply(op))
			for op.Donor == nil && random.IntN(4) == 0 { // a run, as of a call with several keys
				next := *op
				key = (key + 1) % len(models)
				next.Key = fmt.Sprint("lock:", key)
				ops, want = append(ops, &next), append(want, models[key].apply(&next))
			}
		}
		if len(ops) == 0 {
			continue
		}
		if older(ops[0]) {
			for _, op := range ops {
				doOlder(t.Context(), client, op)
			}
		} else {
			d.Do(t.Context(), ops)
		}
		for i, op := range ops {
			require.NoError(t, op.Err)
			require.Equal(t, want[i], op.OK, "%+v", op)
		}
		info, _ := Inspect(t.Context(), client, "lock:0")
		require.Len(t, info.Holders, len(models[0].holders))
		var longest time.Duration
		for _, h := range info.Holders {
			longest = max(longest, h.TTL)
		}
		require.InDelta(t, longest, info.TTL, float64(time.Second), "the lock lasts as long as its last holder")
	}
}

func TestAReleaseFreesNoKeyOfItsNeighbourInTheBatch(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	d, err := newDriver(client, false, nil)
	require.NoError(t, err)
	spec := &lockers.Spec{}
	d.Do(t.Context(), []*engine.Op{
		{Kind: engine.Acquire, Key: "a", Token: "holder", Spec: spec, TTL: time.Hour},
		{Kind: engine.Acquire, Key: "b", Token: "holder", Spec: spec, TTL: time.Hour},
	})
	d.Do(t.Context(), []*engine.Op{
		{Kind: engine.Release, Key: "a", Token: "holder", Spec: spec},
		{Kind: engine.Release, Key: "b", Token: "stranger", Spec: spec},
	})
	require.Equal(t, []string{"b"}, client.Keys(t.Context(), "*").Val())
}

func TestKeysWithOneValueGetOnlyWhatIsFreeAndTheirOwnLease(t *testing.T) {
	t.Parallel()
	for _, right := range []string{"+copy", "-copy"} {
		t.Run(right, func(t *testing.T) {
			t.Parallel()
			ctx, client := t.Context(), testserver.Redis(t).Client()
			require.NoError(t, client.Do(ctx, "acl", "setuser", "default", right).Err())
			require.NoError(t, client.MSet(ctx, "first", "foreign", "third", "foreign").Err())
			require.NoError(t, client.HSet(ctx, "hash", "field", 1).Err())
			d, err := newDriver(client, false, nil)
			require.NoError(t, err)
			short, long := &lockers.Spec{Method: "short", Lease: time.Minute}, &lockers.Spec{Method: "long", Lease: time.Hour}
			var ops []*engine.Op
			for _, key := range []string{"first", "a", "third", "b", "hash", "c"} {
				ops = append(ops,
					&engine.Op{Kind: engine.Acquire, Key: key, Token: "party", Spec: short, TTL: short.Lease},
					&engine.Op{Kind: engine.Acquire, Key: key + ":long", Token: "party", Spec: long, TTL: long.Lease})
			}
			d.Do(ctx, ops)
			for _, op := range ops {
				require.NoError(t, op.Err)
				require.Equal(t, !slices.Contains([]string{"first", "third", "hash"}, op.Key), op.OK, op.Key)
				if op.OK {
					require.Contains(t, client.Get(ctx, op.Key).Val(), " "+op.Spec.Method+" ")
					require.InDelta(t, op.TTL, client.PTTL(ctx, op.Key).Val(), float64(20*time.Second))
				}
			}
			require.Equal(t, []any{"foreign", "foreign"}, client.MGet(ctx, "first", "third").Val())
			stats := client.InfoMap(ctx, "commandstats").Item("Commandstats", "cmdstat_copy")
			require.Equal(t, right == "+copy", stats != "", stats)
		})
	}
}

func TestALoneOpTakesNothingOverFromTheOneBefore(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	d, err := newDriver(client, false, nil)
	require.NoError(t, err)
	ctx, plain, fair := t.Context(), &lockers.Spec{}, &lockers.Spec{Fair: true}
	alone := func(kind engine.Kind, key, token string, spec *lockers.Spec, ttl, place time.Duration) bool {
		op := &engine.Op{Kind: kind, Key: key, Token: token, Spec: spec, TTL: ttl, Place: place}
		d.Do(ctx, []*engine.Op{op})
		require.NoError(t, op.Err)
		return op.OK
	}
	require.True(t, alone(engine.Acquire, "a", "holder", plain, time.Hour, 0))
	require.True(t, alone(engine.Acquire, "b", "holder", plain, 2*time.Hour, 0))
	require.Greater(t, client.PTTL(ctx, "b").Val(), time.Hour)

	require.False(t, alone(engine.Acquire, "b", "gone", plain, 2*time.Hour, time.Hour))
	require.False(t, alone(engine.Acquire, "b", "heir", fair, 2*time.Hour, time.Hour))
	require.EqualValues(t, 4, client.ZCard(ctx, queues().key("b")).Val(), "two waiters and their twins")
	require.False(t, alone(engine.Release, "b", "gone", plain, 0, 0))
	require.True(t, alone(engine.Release, "b", "holder", plain, 0, 0))
	require.Contains(t, client.Get(ctx, "b").Val(), " heir ")

	require.False(t, alone(engine.Release, "a", "stranger", plain, 0, 0))
	require.True(t, alone(engine.Release, "a", "holder", plain, 0, 0))
	require.Equal(t, []string{"b"}, client.Keys(ctx, "*").Val())
}

func TestAPermitIsPassedOnOnlyWithinTheNewHoldersLimit(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	d, err := newDriver(client, false, nil)
	require.NoError(t, err)
	granted := func(token string, spec *lockers.Spec, donor *engine.Op) bool {
		op := &engine.Op{Kind: engine.Acquire, Key: "a", Token: token, Spec: spec, TTL: time.Hour, Donor: donor}
		d.Do(t.Context(), []*engine.Op{op})
		require.NoError(t, op.Err)
		return op.OK
	}
	three, two := &lockers.Spec{Permits: 3, Method: "old"}, &lockers.Spec{Permits: 2, Method: "new"}
	for _, token := range []string{"x", "y", "z"} {
		require.True(t, granted(token, three, nil))
	}
	donor := &engine.Op{Kind: engine.Release, Key: "a", Token: "x", Spec: three}
	require.False(t, granted("heir", two, donor))
	d.Do(t.Context(), []*engine.Op{{Kind: engine.Release, Key: "a", Token: "y", Spec: three}})
	require.True(t, granted("heir", two, donor))

	info, err := Inspect(t.Context(), client, "a")
	require.NoError(t, err)
	var holders []string
	for _, h := range info.Holders {
		holders = append(holders, h.Token+" "+h.Method)
	}
	require.ElementsMatch(t, []string{"z old", "heir new"}, holders)

	require.NoError(t, client.Del(t.Context(), "a").Err())
	require.False(t, granted("late", two, &engine.Op{Kind: engine.Release, Token: "heir", Spec: two}), "its lock was deleted")
}
