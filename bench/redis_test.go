package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	redsyncredis "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers/redislocker"
	"github.com/taglock/taglock/lockers/redlocker"
	"github.com/taglock/taglock/proxy"
)

// Peers that poll are tried at each of these intervals, and the fastest counts.
var pollIntervals = []time.Duration{time.Millisecond, 10 * time.Millisecond, 100 * time.Millisecond}

// A pause is jittered, so that waiters do not all ask in the same instant.
type pause time.Duration

func (p pause) NextBackoff() time.Duration { return time.Duration(p/2 + rand.N(p)) }

func redisClient(t *testing.T, addr string, poolSize int) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: poolSize})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// ourRedis uses a client at go-redis's defaults.
func ourRedis(name, addr string, opts ...proxy.Option) library {
	return library{name: name, open: func(t *testing.T) guarded {
		locker, err := redislocker.New(redisClient(t, addr, 0))
		require.NoError(t, err)
		return tagged(t, locker, opts...)
	}}
}

// oneByOne makes a guarded of a library that takes one key at a time.
func oneByOne(lock func(ctx context.Context, key string) (unlock func() error, err error)) guarded {
	var turn atomic.Uint32
	var all guarded
	all = func(ctx context.Context, m mode, keys []string) error {
		if len(keys) == 0 {
			return perform(ctx)
		}
		unlock, err := lock(ctx, spread(m, keys[0], &turn))
		if err != nil {
			return err
		}
		return errors.Join(all(ctx, m, keys[1:]), unlock())
	}
	return all
}

func polling(name string, open func(t *testing.T, interval time.Duration) guarded) (libraries []library) {
	for i, interval := range pollIntervals {
		libraries = append(libraries, library{
			name: name, setting: fmt.Sprint(", ", interval), polls: i > 0,
			open: func(t *testing.T) guarded { return open(t, interval) },
		})
	}
	return libraries
}

func bsm(client redislock.RedisClient, interval time.Duration) guarded {
	locks, opts := redislock.New(client), &redislock.Options{RetryStrategy: pause(interval)}
	var turn atomic.Uint32
	return func(ctx context.Context, m mode, keys []string) error {
		if m == permits {
			keys = []string{spread(m, keys[0], &turn)}
		}
		lock, err := locks.ObtainMulti(ctx, keys, lease, opts)
		if err != nil {
			return err
		}
		bodyOf(ctx)()
		return lock.Release(ctx)
	}
}

func redsyncOn(addrs ...string) []library {
	return polling("redsync", func(t *testing.T, interval time.Duration) guarded {
		var pools []redsyncredis.Pool
		for _, addr := range addrs {
			pools = append(pools, goredis.NewPool(redisClient(t, addr, 64)))
		}
		locks := redsync.New(pools...)
		opts := []redsync.Option{
			redsync.WithExpiry(lease), redsync.WithTries(math.MaxInt), redsync.WithRetryDelayFunc(func(int) time.Duration { return pause(interval).NextBackoff() }),
		}
		return oneByOne(func(ctx context.Context, key string) (func() error, error) {
			mutex := locks.NewMutex(key, opts...)
			return func() error {
				_, err := mutex.UnlockContext(ctx)
				return err
			}, mutex.LockContext(ctx)
		})
	})
}

func redisRace(name, addr string) race {
	peers := polling("redislock", func(t *testing.T, interval time.Duration) guarded {
		return bsm(redisClient(t, addr, 64), interval)
	})
	peers = append(peers, library{name: "redislock, auto-pipelined", open: func(t *testing.T) guarded {
		pipelined, err := redisClient(t, addr, 64).AutoPipeline()
		require.NoError(t, err)
		return bsm(pipelined, time.Millisecond)
	}})
	peers = append(peers, redsyncOn(addr)...)
	peers = append(peers, library{name: "rueidislock", open: func(t *testing.T) guarded {
		locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption: rueidis.ClientOption{InitAddress: []string{addr}},
			KeyMajority:  1, KeyValidity: lease, NoLoopTracking: true, TryNextAfter: time.Second,
		})
		require.NoError(t, err)
		t.Cleanup(locks.Close)
		return oneByOne(func(ctx context.Context, key string) (func() error, error) {
			// It has no polling behind its notifications, and a waiter that misses the
			// last one would wait for ever. So a long wait is started again.
			for {
				try, giveUp := context.WithCancel(ctx)
				backstop := time.AfterFunc(time.Second/2, giveUp)
				_, unlock, err := locks.WithContext(try, key)
				if backstop.Stop() {
					return func() error {
						unlock()
						giveUp()
						return nil
					}, err
				}
				if err == nil {
					unlock()
				}
			}
		})
	}})
	return race{name: name, window: 300 * time.Millisecond, ours: ourRedis("taglock", addr), peers: peers}
}

// command is a body that makes one round trip to the Redis at addr.
func command(t *testing.T, addr string) func() {
	client := redisClient(t, addr, 64)
	return func() {
		if err := client.Incr(context.Background(), "counter").Err(); err != nil {
			t.Error(err)
		}
	}
}

func sleeping(l load) load {
	l = l.with("5 ms body", func() { time.Sleep(5 * time.Millisecond) })
	l.slow = l.hot
	return l
}

var tenKeys = load{name: "64 callers, 10 keys a call", clients: 1, callers: 64, keys: 10}

func TestRedis(t *testing.T) {
	addr := testserver.Redis(t).Addr()
	body := command(t, addr)
	r := redisRace("redis", addr)
	r.thorough = true
	names, rates := r.run(t,
		lone, ownKeys, hotKey, hotKey.with("one command", body), sleeping(hotKey), tenKeys,
		hotKey.in("fair", fair).with("one command", body),
		hotKey.in("readers", read).with("one command", body),
		hotKey.in("4 permits", permits).with("one command", body))
	if *rows == "" {
		for i := range rates {
			rates[i] = rates[i][:4]
			for j := range rates[i] {
				rates[i][j] /= 1000
			}
		}
		names[2] = "auto-pipelined" // short enough for a legend
		chart(t, "redis.svg", "Thousands of calls a second on Redis (higher is better)",
			[]string{lone.name, ownKeys.name, hotKey.name, "hot key, one command"}, names, rates)
	}
}

func TestRedisFarAway(t *testing.T) {
	far := relay.New(t, testserver.Redis(t).Addr())
	far.Delay(time.Millisecond)
	withCommand := hotKey.with("one command", command(t, far.Addr()))
	withCommand.slow = true
	redisRace("relay", far.Addr()).run(t,
		lone, ownKeys, sleeping(ownKeys), hotKey, withCommand, sleeping(hotKey), tenKeys,
		hotKey.in("fair", fair), sleeping(hotKey.in("fair", fair)),
		sleeping(hotKey.in("readers", read)), sleeping(hotKey.in("4 permits", permits)))
}

// With a short lease, a release grants the lock to a waiter in any process.
func TestRedisFarAwayWithAShortLease(t *testing.T) {
	far := relay.New(t, testserver.Redis(t).Addr())
	far.Delay(time.Millisecond)
	r := redisRace("short lease", far.Addr())
	r.ours = ourRedis("taglock", far.Addr(), proxy.WithDefaultLease(time.Second))
	r.run(t, hotKey.in("fair", fair), sleeping(hotKey.in("4 permits", permits)))
}

func TestRedlock(t *testing.T) {
	addrs := []string{testserver.Redis(t).Addr(), testserver.Redis(t).Addr(), testserver.Redis(t).Addr()}
	ours := library{name: "taglock", open: func(t *testing.T) guarded {
		var clients []redis.UniversalClient
		for _, addr := range addrs {
			clients = append(clients, redisClient(t, addr, 0))
		}
		locker, err := redlocker.New(clients)
		require.NoError(t, err)
		return tagged(t, locker)
	}}
	race{name: "redlock", window: 300 * time.Millisecond, ours: ours, peers: redsyncOn(addrs...)}.run(t, lone, ownKeys, hotKey)
}
