package redislocker_test

import (
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
)

func TestOtherLibrariesExcludeAndAreExcluded(t *testing.T) {
	t.Parallel()
	const key = "lock:stock:42"
	server := testserver.Redis(t)
	client, l := server.Client(), open(t, server.URL())

	// Each returns a function that renews and releases, or nil if the key is taken.
	peers := map[string]func(t *testing.T) (finish func()){
		"redislock": func(t *testing.T) func() {
			lock, err := redislock.Obtain(t.Context(), client, key, time.Minute, nil)
			if err != nil {
				assert.ErrorIs(t, err, redislock.ErrNotObtained)
				return nil
			}
			return func() {
				assert.NoError(t, lock.Refresh(t.Context(), time.Minute, nil))
				assert.NoError(t, lock.Release(t.Context()))
			}
		},
		"redsync": func(t *testing.T) func() {
			mutex := redsync.New(goredis.NewPool(client)).NewMutex(key, redsync.WithExpiry(time.Minute))
			if err := mutex.TryLock(); err != nil {
				assert.ErrorContains(t, err, "already taken")
				return nil
			}
			return func() {
				for _, step := range []func() (bool, error){mutex.Extend, mutex.Unlock} {
					ok, err := step()
					assert.True(t, ok, err)
				}
			}
		},
	}
	for name, obtain := range peers {
		t.Run(name, func(t *testing.T) {
			for _, spec := range modes {
				h := take(t, l, spec, key)
				assert.Nil(t, obtain(t), spec.Method)
				require.NoError(t, h.Release())

				finish := obtain(t)
				require.NotNil(t, finish, spec.Method)
				assert.ErrorIs(t, try(t, l, spec, key), lockers.ErrBusy)
				done := queue(t, l, client, spec, key, 1)
				finish()
				require.NoError(t, <-done)
			}
		})
	}
	t.Run("a waiter that leaves does not pass their lock on", func(t *testing.T) {
		for _, spec := range modes[1:] {
			finish := peers["redislock"](t)
			done := queue(t, l, client, spec, key, 1)
			brief := *spec
			brief.Wait = 20 * time.Millisecond
			assert.Error(t, try(t, l, &brief, key))
			finish()
			require.NoError(t, <-done)
		}
	})
	t.Run("a key of another type", func(t *testing.T) {
		do(t, client, "hset", key, "owner", 1)
		for _, spec := range modes {
			assert.ErrorIs(t, try(t, l, spec, key), lockers.ErrBusy)
		}
		assert.Equal(t, "1", client.HGet(t.Context(), key, "owner").Val())
	})
}
