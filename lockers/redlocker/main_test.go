package redlocker_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/redlocker"
)

const (
	key = "lock:k"
	// patience is for what must happen, however busy the machine. It is well
	// below the lease of spec, so that no expiry can stand in for a release.
	patience = 20 * time.Second
)

func TestMain(m *testing.M) {
	logging.Disable()
	testserver.RunWorkers(map[string]func([]string) error{"increment": increment})
	// go-redis lets a pool that cannot dial sleep for a second before it sees Close.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

func spec(wait time.Duration) *lockers.Spec {
	return &lockers.Spec{Method: "shop.Inventory.Deduct", Wait: wait, Lease: 5 * time.Minute}
}

func leased(lease time.Duration) *lockers.Spec {
	return &lockers.Spec{Wait: patience, Lease: lease}
}

// A fleet is independent servers, and a client of each to look at it with.
type fleet struct {
	t       *testing.T
	servers []*testserver.RedisServer
	admins  []*redis.Client
	addrs   []string
}

func newFleet(t *testing.T, n int, args ...string) *fleet {
	f := &fleet{t: t}
	for range n {
		s := testserver.Redis(t, args...)
		f.servers, f.admins, f.addrs = append(f.servers, s), append(f.admins, s.Client()), append(f.addrs, s.Addr())
	}
	return f
}

func clientsAt(t *testing.T, addrs ...string) []redis.UniversalClient {
	var clients []redis.UniversalClient
	for _, addr := range addrs {
		clients = append(clients, client(t, &redis.Options{Addr: addr}))
	}
	return clients
}

func client(t *testing.T, options *redis.Options) *redis.Client {
	c := redis.NewClient(options)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func open(t *testing.T, clients []redis.UniversalClient, options ...redlocker.Option) *redlocker.Locker {
	l, err := redlocker.New(clients, options...)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		require.NoError(t, l.Close(ctx))
	})
	return l
}

func (f *fleet) open(options ...redlocker.Option) *redlocker.Locker {
	return open(f.t, clientsAt(f.t, f.addrs...), options...)
}

// relayed opens a Locker that has used every server once, each through a relay.
func (f *fleet) relayed(options redis.Options) (*redlocker.Locker, []*relay.Relay) {
	var relays []*relay.Relay
	var clients []redis.UniversalClient
	for _, addr := range f.addrs {
		r, options := relay.New(f.t, addr), options
		options.Addr = r.Addr()
		relays, clients = append(relays, r), append(clients, client(f.t, &options))
	}
	l := open(f.t, clients)
	require.NoError(f.t, f.takeEverywhere(l, spec(patience)).Release())
	f.awaitKeys(strings.Repeat("0", len(f.addrs)))
	return l, relays
}

func (f *fleet) take(l lockers.Locker, spec *lockers.Spec) *lockertest.Holder {
	f.t.Helper()
	h, err := lockertest.Acquire(f.t.Context(), l, spec, key)
	require.NoError(f.t, err)
	return h
}

// takeEverywhere also waits for the servers beyond the majority.
func (f *fleet) takeEverywhere(l lockers.Locker, spec *lockers.Spec) *lockertest.Holder {
	f.t.Helper()
	h := f.take(l, spec)
	f.awaitKeys(strings.Repeat("1", len(f.addrs)))
	return h
}

// try takes and releases the key, and returns why it could not.
func (f *fleet) try(l lockers.Locker, wait time.Duration) error {
	h, err := lockertest.Acquire(f.t.Context(), l, spec(wait), key)
	if err != nil {
		return err
	}
	return h.Release()
}

// awaitKeys waits until the servers have these numbers of keys, a digit for each.
func (f *fleet) awaitKeys(want string) {
	f.t.Helper()
	testserver.Await(f.t, func() error {
		var have string
		for _, admin := range f.admins {
			n, err := admin.DBSize(f.t.Context()).Result()
			if err != nil {
				return err
			}
			have += fmt.Sprint(n)
		}
		if have != want {
			return fmt.Errorf("the servers have %s keys, want %s", have, want)
		}
		return nil
	})
}

func (f *fleet) do(server int, args ...any) {
	f.t.Helper()
	require.NoError(f.t, f.admins[server].Do(f.t.Context(), args...).Err())
}

func requireLost(t *testing.T, h *lockertest.Holder) {
	t.Helper()
	select {
	case <-h.Interrupted():
	case <-time.After(patience):
	}
	require.ErrorIs(t, h.Cause(), lockers.ErrLost)
	require.ErrorIs(t, h.Release(), lockers.ErrLost)
}

// Not parallel, as its loads would starve the other tests' short leases.
func TestConformance(t *testing.T) {
	for _, n := range []int{1, 3} {
		t.Run(fmt.Sprint(n, " servers"), func(t *testing.T) {
			f := newFleet(t, n)
			openAt := func(t *testing.T, addrs []string) lockers.Locker {
				l, err := redlocker.New(clientsAt(t, addrs...))
				require.NoError(t, err)
				return l
			}
			lockertest.Run(t, lockertest.Backend{
				Open:   func(t *testing.T) lockers.Locker { return openAt(t, f.addrs) },
				Addrs:  f.addrs,
				OpenAt: openAt,
				Delete: func(t *testing.T, key string) {
					for _, admin := range f.admins {
						require.NoError(t, admin.Del(t.Context(), key).Err())
					}
				},
				Leftovers: func(t *testing.T, prefix string) (all []string) {
					for _, admin := range f.admins {
						keys, err := admin.Keys(context.Background(), prefix+"*").Result()
						require.NoError(t, err)
						all = append(all, keys...)
					}
					return all
				},
			})
		})
	}
}
