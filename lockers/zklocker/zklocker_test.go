package zklocker

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
)

func TestKeyNamesAreAStoredFormat(t *testing.T) {
	for key, name := range map[string]string{
		"lock:shop.Inventory:42": "lock:shop.Inventory:42",
		"a/b c%~\x00\xffé":       "a%2Fb%20c%25%7E%00%FF%C3%A9",
		"..":                     "%2E.",
		"":                       "~e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
		strings.Repeat("a", 128): strings.Repeat("a", 128),
		strings.Repeat("a", 129): strings.Repeat("a", 63) + "~c12cb024a2e5551cca0e08fce8f1c5e314555cc3fef6329ee994a3db752166ae",
	} {
		assert.Equal(t, name, keyName(key))
	}
}

func TestBlockers(t *testing.T) {
	for _, c := range []struct {
		own, queue, want string
	}{
		{"w-me-5", "w-a-9", ""},
		{"w-me-5", "r-a-1 r-b-3 w-c-2", "r-b-3"},
		{"r-me-5", "r-a-1 r-b-3 w-c-7", ""},
		{"r-me-5", "w-a-1 p-b-2 r-c-3", "p-b-2"},
		{"p-me-5", "p-a-1", ""},
		{"p-me-5", "p-a-1 p-b-2 p-c-3", "p-c-3 p-b-2"},
		{"p-me-5", "r-a-1 p-b-2", "r-a-1"},
		{"w-me-5", "w-overflowed--2147483648", ""},
		{"r-me-0", "unknown", "unknown"},
	} {
		var got []string
		for _, e := range blockers(parseEntry(c.own), 2, append(strings.Fields(c.queue), c.own)) {
			got = append(got, e.name)
		}
		assert.Equal(t, c.want, strings.Join(got, " "), "%s among %s", c.own, c.queue)
	}
}

func TestOnlyWhatTheLeaderHasHeardCounts(t *testing.T) {
	zero := time.Now()
	at := func(seconds int) time.Time { return zero.Add(time.Duration(seconds) * time.Second) }
	l := &link{dialed: zero, timeout: 30 * time.Second, down: make(chan struct{})}
	l.beat(at(5), at(6))
	l.beat(at(12), at(13))
	assert.Negative(t, l.left(zero), "reads prove nothing")
	l.committed(at(15))
	assert.Equal(t, 15*time.Second, l.left(at(15)), "the follower may not have reported a heartbeat yet")
	l.committed(at(16))
	assert.Equal(t, 19*time.Second, l.left(at(16)))
	close(l.down)
	l.committed(at(25))
	assert.Equal(t, 10*time.Second, l.left(at(25)), "another server may have taken that write")
}

func TestAddressesAndRootsAsPeopleTypeThem(t *testing.T) {
	addrs, err := parseServers([]string{" zk1:2182, zk2,", "[::1]"})
	require.NoError(t, err)
	assert.Equal(t, []string{"zk1:2182", "zk2:2181", "[::1]:2181"}, addrs)
	root, err := parseRoot(" shop//locks/ ")
	require.NoError(t, err)
	assert.Equal(t, "/shop/locks", root)
}

func TestBadSettings(t *testing.T) {
	for _, server := range []string{"", "zk1:2181/shop", "zk://me:secret@zk1", "zk1:99999", ":2181"} {
		_, err := parseServers([]string{server})
		require.Error(t, err, server)
		assert.NotContains(t, err.Error(), "secret")
	}
	_, err := New(nil, WithRoot("/"), WithSessionTimeout(30), WithDigest("a:b", "secret"))
	for _, cause := range []string{"no servers", `root "/"`, "session timeout 30ns", "colon"} {
		assert.ErrorContains(t, err, cause)
	}
}

func TestRefusalsNeedNoServer(t *testing.T) {
	l := start(t, []string{fmt.Sprint("127.0.0.1:", testserver.FreePort(t))})
	assert.NoError(t, l.Supports(&lockers.Spec{Lease: time.Second}))
	assert.NoError(t, l.Supports(&lockers.Spec{Lease: 30 * time.Second, LeaseSet: true}))
	assert.ErrorContains(t, l.Supports(&lockers.Spec{Lease: time.Second, LeaseSet: true}), "session timeout of 30s")
	assert.ErrorContains(t, l.Supports(&lockers.Spec{Lease: time.Minute, Hold: time.Minute}), "cannot honour hold")
	assert.ErrorIs(t, l.Ping(within(t, 200*time.Millisecond)), lockers.ErrUnavailable)
}
