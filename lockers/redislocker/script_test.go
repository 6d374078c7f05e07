package redislocker

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
)

// A model is one key as [engine.Driver] describes it, with nothing expiring.
type model struct {
	holders, waiters []*engine.Op
}

func (m *model) apply(op *engine.Op) bool {
	same := func(other *engine.Op) bool { return other.Token == op.Token }
	holds := slices.ContainsFunc(m.holders, same)
	switch {
	case op.Kind == engine.Release:
		m.waiters = slices.DeleteFunc(m.waiters, same)
		if op.TTL == 0 {
			m.holders = slices.DeleteFunc(m.holders, same)
		}
		return holds
	case op.Kind != engine.Acquire || holds:
		return holds
	}
	ahead, place := m.waiters, slices.IndexFunc(m.waiters, same)
	if place >= 0 {
		ahead = ahead[:place]
	}
	rivals := slices.Concat(m.holders, ahead)
	conflict := slices.ContainsFunc(rivals, func(other *engine.Op) bool { return other.Spec != op.Spec })
	if !conflict && (op.Spec.Read || len(rivals) < max(op.Spec.Permits, 1)) {
		m.holders, m.waiters = append(m.holders, op), slices.DeleteFunc(m.waiters, same)
		return true
	}
	if place < 0 && op.Place > 0 {
		m.waiters = append(m.waiters, op)
	}
	return false
}

func TestMixedBatchesMatchTheModel(t *testing.T) {
	t.Parallel()
	client := testserver.Redis(t).Client()
	d, err := newDriver(client, false, nil)
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(3, 4))
	specs := []*lockers.Spec{{}, {Read: true}, {Permits: 2}}
	kinds := []engine.Kind{engine.Acquire, engine.Acquire, engine.Release, engine.Release, engine.Renew, engine.Fence}
	var models [4]model
	for range 1500 {
		var ops []*engine.Op
		var want []bool
		for range 1 + random.IntN(8) {
			key, claim := random.IntN(len(models)), random.IntN(9)
			op := &engine.Op{
				Kind: kinds[random.IntN(len(kinds))], Key: fmt.Sprint("lock:", key), Token: fmt.Sprintf("%017d", claim),
				Spec: specs[claim%3], TTL: time.Duration(1+random.IntN(3)) * time.Hour, Place: time.Duration(random.IntN(2)) * time.Hour,
			}
			if op.Kind == engine.Fence && op.Spec.Shared() {
				continue
			}
			if op.Kind == engine.Release && random.IntN(8) > 0 {
				op.TTL = 0
			}
			ops, want = append(ops, op), append(want, models[key].apply(op))
		}
		if len(ops) == 0 {
			continue
		}
		d.Do(t.Context(), ops)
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
