package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/redislocker"
	"github.com/taglock/taglock/proxy"
)

// A fleet is some processes that lock on one Redis, and the person on call.
type fleet struct {
	t   *testing.T
	url string
}

func (f fleet) run(in io.Reader, args ...string) outcome {
	return invoke(map[string]string{urlVariable: f.url}, in, args...)
}

func (f fleet) answer(text string, args ...string) outcome {
	return f.run(strings.NewReader(text), args...)
}

func (f fleet) locks(args ...string) (locks []lockJSON) {
	got := f.run(nil, append([]string{"ls", "-json"}, args...)...)
	require.Equal(f.t, exitOK, got.code, got.err)
	require.NoError(f.t, json.Unmarshal([]byte(got.out), &locks))
	return locks
}

// A call keeps its lock until it loses it or is ended.
type call struct {
	entered chan struct{}
	result  chan error
	end     context.CancelFunc
}

// start calls from a locker of its own, as another process would. Its lease is so
// long that no renewal or expiry can do the command's work.
func (f fleet) start(tag, key string) *call {
	locker, err := redislocker.Open(f.url)
	require.NoError(f.t, err)
	b, err := proxy.NewBuilder(locker)
	require.NoError(f.t, err)
	guard, err := b.Guard("lease=1h;wait=forever;" + tag)
	require.NoError(f.t, err)
	ctx, end := context.WithCancel(f.t.Context())
	c := &call{make(chan struct{}), make(chan error, 1), end}
	go func() {
		c.result <- guard.Do(ctx, key, func(ctx context.Context) error {
			close(c.entered)
			<-ctx.Done()
			return nil
		})
	}()
	f.t.Cleanup(func() {
		assert.NoError(f.t, errors.Join(b.Close(context.Background()), locker.Close(context.Background())))
	})
	return c
}

func (f fleet) hold(tag, key string) *call {
	c := f.start(tag, key)
	receive(f.t, c.entered)
	return c
}

func receive[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(30 * time.Second):
		t.Fatal("nothing happened")
		panic("unreachable")
	}
}

func TestUnlockWakesTheWaiterAndTellsTheHolder(t *testing.T) {
	t.Parallel()
	for name, url := range map[string]func(*testing.T) string{
		"single": func(t *testing.T) string { return testserver.Redis(t).URL() },
		"cluster": func(t *testing.T) string {
			return "redis+cluster://" + strings.Join(testserver.RedisCluster(t).Addrs(), ",")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := fleet{t, url(t)}
			const key = "a b*\x1b[2J\n\xff%41{x}"
			for i := range 8 {
				f.hold("name=zone", fmt.Sprint(i))
			}
			holder, waiter := f.hold("name=stock", key), f.start("name=stock;fair", key)
			testserver.Await(t, func() error {
				if locks := f.locks(); locks[0].Waiters != 1 {
					return fmt.Errorf("nobody waits: %v", locks)
				}
				return nil
			})

			rows := strings.Split(strings.TrimSpace(f.run(nil, "ls").out), "\n")
			require.Len(t, rows, 10)
			assert.Regexp(t, fmt.Sprintf(`^lock:stock:[\w%%]+ +write +\S+\[%d\] +\S.* +\S+s +(59m\d+s|1h0m0s) +1 +\S+$`, os.Getpid()), rows[1])
			printed := strings.Fields(rows[1])[0]
			assert.Len(t, f.locks(printed), 1)

			got := f.answer(" Yes\r\n", "unlock", printed)
			require.Equal(t, exitOK, got.code, got.err)
			assert.Contains(t, got.err, fmt.Sprintf("[%d]", os.Getpid()))
			assert.NotContains(t, got.out+got.err, "\x1b")
			assert.ErrorIs(t, receive(t, holder.result), lockers.ErrLost)
			receive(t, waiter.entered)
		})
	}
}

// hook runs a function when the command first waits for an answer.
type hook func()

func (h hook) Read([]byte) (int, error) {
	h()
	return 0, io.EOF
}

func TestUnlockFreesOnlyWhatWasAgreed(t *testing.T) {
	t.Parallel()
	f := fleet{t, testserver.Redis(t).URL()}
	first := f.hold("name=job", "1")
	for _, answer := range []string{"", "\n", "n\n", "yep\n"} {
		assert.Equal(t, exitFailed, f.answer(answer, "unlock", "lock:job:1").code)
	}
	assert.Equal(t, exitNotHeld, f.run(nil, "unlock", "lock:job:1", "-yes", "-token", "").code)
	assert.Equal(t, exitNotHeld, f.run(nil, "unlock", "lock:job:*", "-yes").code)
	require.Len(t, f.locks(), 1)

	changeHands := hook(func() {
		first.end()
		assert.NoError(t, receive(t, first.result))
		f.hold("name=job", "1")
	})
	got := f.run(io.MultiReader(changeHands, strings.NewReader("y\n")), "unlock", "lock:job:1")
	assert.Equal(t, exitNotHeld, got.code)
	assert.Contains(t, got.err, "ended meanwhile")
	require.Len(t, f.locks(), 1)

	assert.Equal(t, exitOK, f.run(nil, "unlock", "lock:job:1", "-yes").code)
	assert.Equal(t, outcome{out: "[]\n"}, f.run(nil, "ls", "-json"))
}

func TestUnlockChoosesAmongSharedHolders(t *testing.T) {
	t.Parallel()
	f := fleet{t, testserver.Redis(t).URL()}
	for range 3 {
		f.hold("name=pool;permits=3", "1")
	}
	tokens := func() (tokens []string) {
		for _, h := range f.locks()[0].Holders {
			tokens = append(tokens, h.Token)
		}
		return tokens
	}
	all := tokens()
	assert.Equal(t, 3, strings.Count(f.run(nil, "ls").out, "permits=3"))
	assert.Equal(t, exitUsage, f.run(nil, "unlock", "-yes", "lock:pool:1").code)
	for _, answer := range []string{"", "y\n", "4\ny\n", "2\n"} {
		assert.Equal(t, exitFailed, f.answer(answer, "unlock", "lock:pool:1").code)
	}
	assert.Equal(t, exitOK, f.answer("2\ny\n", "unlock", "lock:pool:1").code)
	assert.Equal(t, []string{all[0], all[2]}, tokens())
	assert.Equal(t, exitOK, f.run(nil, "unlock", "-yes", "-token", all[2], "lock:pool:1").code)
	assert.Equal(t, all[:1], tokens())
}

func TestKeysOfOthersAreShownAndLeftAlone(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	f, client := fleet{t, server.URL()}, server.Client()
	require.NoError(t, client.MSet(t.Context(), "lock:data", "secret", "app:data", "secret").Err())

	assert.Regexp(t, `\nlock:data +foreign +- +- +- +forever +0 +-\n$`, f.run(nil, "ls").out)
	assert.Equal(t, []lockJSON{{Key: "app:data", Mode: "foreign", Holders: []holderJSON{}}}, f.locks("app:*"))
	assert.Contains(t, invoke(map[string]string{"TAGLOCK_PREFIX": "app:"}, nil, "ls", "-url", f.url).out, "app:data")
	assert.Equal(t, outcome{err: "No lock matches none*\n"}, f.run(nil, "ls", "none*"))
	assert.Equal(t, exitFailed, f.run(nil, "unlock", "-yes", "lock:data").code)
	assert.Equal(t, "secret", client.Get(t.Context(), "lock:data").Val())
}

func TestServerFailuresShowNoPassword(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	require.NoError(t, server.Client().ConfigSet(t.Context(), "requirepass", "right").Err())
	f := fleet{t, "redis://:hunter2@" + server.Addr()}
	assert.Equal(t, exitOK, f.run(nil, "ls", "-url", "redis://:right@"+server.Addr()).code, "the flag wins")

	got := f.run(nil, "ls")
	assert.Equal(t, exitFailed, got.code)
	assert.Contains(t, got.err, "WRONGPASS")
	assert.NotContains(t, got.err, "hunter2")

	server.Pause()
	defer server.Resume()
	got = f.run(nil, "unlock", "key", "-timeout", "100ms")
	assert.Equal(t, exitFailed, got.code)
	assert.Contains(t, got.err, "no answer in 100ms")
}

func TestOneNodeOfAClusterIsNotTakenForAll(t *testing.T) {
	t.Parallel()
	cluster := testserver.RedisCluster(t)
	got := fleet{t, cluster.Primaries[0].URL()}.run(nil, "ls")
	assert.Equal(t, exitFailed, got.code)
	assert.Contains(t, got.err, "write redis+cluster://")
}
