package redislocker_test

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/redislocker"
)

// Two releases in one rolling deploy must agree on all of this.
func TestStoredFormat(t *testing.T) {
	t.Parallel()
	const key = "lock:stock:42"
	const queueKey, holdersKey = key + "#taglock:queue:beyz", key + "#taglock:holders:afht"
	ctx, server := t.Context(), testserver.Redis(t)
	admin, a, b := server.Client(), open(t, server.URL()), open(t, server.URL())
	host, _ := os.Hostname()

	for mode, spec := range map[string]*lockers.Spec{"write": write, "read": read, "permits=2": permits} {
		h := take(t, a, spec, key)
		waiter, place := fair, fmt.Sprintf(`^write [a-z0-9]+ %d %s %s$`, os.Getpid(), host, fair.Method)
		if spec.Read {
			waiter, place = write, `^write [a-z0-9]+$`
		}
		done := queue(t, b, admin, waiter, key, 1)

		value := admin.Get(ctx, key).Val()
		assert.Regexp(t, `^taglock:1 \S+ [a-z0-9]{17,} .* \d{13}$`, value)
		fields := strings.Fields(value)
		entry := fmt.Sprint(fields[2], " ", os.Getpid(), " ", host, " ", spec.Method)
		assert.Equal(t, "taglock:1 "+mode+" "+entry+" "+fields[6], value)
		assert.InDelta(t, time.Minute, admin.PTTL(ctx, key).Val(), float64(patience))

		want := []string{key, queueKey}
		if spec.Shared() {
			want = append(want, holdersKey)
			assert.Equal(t, []string{"~" + entry, entry}, admin.ZRange(ctx, holdersKey, 0, -1).Val())
			assert.Equal(t, "-"+fields[6], fmt.Sprintf("%.0f", admin.ZScore(ctx, holdersKey, "~"+entry).Val()))
			assert.InDelta(t, time.Now().Add(time.Minute).UnixMilli(), admin.ZScore(ctx, holdersKey, entry).Val(), 20e3)
			assert.Positive(t, admin.PTTL(ctx, holdersKey).Val())
		}
		assert.ElementsMatch(t, want, admin.Keys(ctx, "*").Val())
		if places := admin.ZRangeWithScores(ctx, queueKey, 0, -1).Val(); assert.Len(t, places, 2) {
			assert.Regexp(t, place, places[1].Member)
			assert.Equal(t, fmt.Sprint("~", places[1].Member), places[0].Member)
			assert.InDelta(t, 1, places[1].Score, 0)
			assert.InDelta(t, -time.Now().UnixMilli(), places[0].Score, 20e3)
		}
		assert.Positive(t, admin.PTTL(ctx, queueKey).Val())

		assert.NoError(t, h.Release())
		require.NoError(t, <-done)
	}
	n := fence(t, a, key)
	assert.Equal(t, fmt.Sprint(n), admin.Get(ctx, "lock:#taglock:fence:afps").Val())
	assert.InDelta(t, time.Now().UnixMicro(), n, 20e6)
}

func TestAUsersKeyNeverNamesASideKey(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, l := server.Client(), open(t, server.URL())
	fence(t, l, "lock:a")
	h := take(t, l, read, "lock:a")
	done := queue(t, l, admin, write, "lock:a", 1)
	sideKeys := admin.Keys(t.Context(), "*#*").Val()
	assert.Len(t, sideKeys, 3)
	assert.NoError(t, try(t, l, write, sideKeys...))
	assert.NoError(t, h.Release())
	assert.NoError(t, <-done)
}

func TestListDescribesLocks(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	admin, l := server.Client(), open(t, server.URL())
	odd := *write
	odd.Method = "a method\nwith 2 lines 7"
	defer take(t, l, &odd, "lock:w").Abandon()
	defer take(t, l, permits, "lock:p").Abandon()
	defer take(t, l, leased(permits, time.Hour), "lock:p").Abandon()
	reader := take(t, l, read, "lock:r")
	done := queue(t, l, admin, write, "lock:r", 1)
	do(t, admin, "set", "lock:f", "theirs")
	do(t, admin, "set", "other", "data")

	infos, err := redislocker.List(t.Context(), admin, "lock:*")
	assert.NoError(t, reader.Release())
	assert.NoError(t, <-done)
	require.NoError(t, err)
	var rows []string
	host, _ := os.Hostname()
	for _, info := range infos {
		row := fmt.Sprint(info.Key, " ", info.Mode, " ", info.Permits, " ", info.Waiters, " ", info.TTL.Round(time.Minute))
		var left time.Duration
		for _, h := range info.Holders {
			row += " " + h.Method
			left += h.TTL.Round(time.Minute)
			assert.Equal(t, host, h.Host)
			assert.Equal(t, os.Getpid(), h.PID)
			assert.WithinDuration(t, time.Now(), h.Since, patience)
		}
		rows = append(rows, row+" "+left.String())
	}
	assert.Equal(t, []string{
		"lock:f foreign 0 0 0s 0s",
		"lock:p permits 2 0 1h0m0s shop.Inventory.Export shop.Inventory.Export 1h1m0s",
		"lock:r read 0 1 1m0s shop.Inventory.Stock 1m0s",
		"lock:w write 0 0 1m0s a method\nwith 2 lines 7 1m0s",
	}, rows)
	assert.Negative(t, infos[0].TTL)
}

func TestUnlockFreesOneHoldAndTellsItsHolder(t *testing.T) {
	t.Parallel()
	const key = "lock:a"
	ctx, server := t.Context(), testserver.Redis(t)
	admin, a, b := server.Client(), open(t, server.URL()), open(t, server.URL())
	awaitSubscribers(t, admin, 2)
	for _, spec := range []*lockers.Spec{write, permits} {
		victim := take(t, a, spec, key)
		info, err := redislocker.Inspect(ctx, admin, key)
		require.NoError(t, err)
		token := info.Holders[0].Token
		if spec.Shared() {
			other := take(t, a, spec, key)
			defer func() { assert.NoError(t, other.Release()) }()
		}
		done := queue(t, b, admin, spec, key, 1)

		assert.ErrorIs(t, redislocker.Unlock(ctx, admin, key, token[:len(token)-1]), redislocker.ErrNotHeld)
		assert.NoError(t, redislocker.Unlock(ctx, admin, key, token))
		requireLost(t, victim)
		assert.NoError(t, <-done)
		assert.ErrorIs(t, redislocker.Unlock(ctx, admin, key, token), redislocker.ErrNotHeld)
	}
	do(t, admin, "set", "lock:f", "theirs")
	assert.ErrorIs(t, redislocker.Unlock(ctx, admin, "lock:f", "theirs"), redislocker.ErrNotHeld)
	assert.Equal(t, "theirs", admin.Get(ctx, "lock:f").Val())
}
