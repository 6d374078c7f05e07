package redislocker

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
)

func TestSideKeysShareTheirLocksSlot(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t, "--cluster-enabled", "yes").Client()
	random := rand.New(rand.NewPCG(1, 2))
	parts := []string{"{", "}", ":", "a", "zz", "\x00", "\xff", marker, escapeSuffix}
	for range 500 {
		var key string
		for range random.IntN(8) {
			key += parts[random.IntN(len(parts))]
		}
		keys := append(allKeys(key), fenceKey(lockKey(key), true))
		for i, name := range keys {
			want, err := server.ClusterKeySlot(t.Context(), name).Result()
			require.NoError(t, err)
			require.EqualValues(t, want, slot(keys[0]), "%q", name)
			require.True(t, strings.HasPrefix(name, key[:strings.IndexByte(key, ':')+1]))

			back, isLock := userKey(name)
			require.Equal(t, i == 0, isLock, "%q", name)
			require.True(t, !isLock || back == key)
		}
	}
}
