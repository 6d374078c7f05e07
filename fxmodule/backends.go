package fxmodule

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
	"go.uber.org/fx"

	"github.com/taglock/taglock/internal/redisurl"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/lockers/redislocker"
	"github.com/taglock/taglock/lockers/redlocker"
)

// Memory keeps locks in this process. They do not exclude other processes.
func Memory() fx.Option { return Backend("", memlocker.New) }

// Redis keeps locks in the Redis at url, through a client of its own. See
// [redislocker.Open] for the URLs of TLS, Sentinel and Cluster.
func Redis(url string, opts ...redislocker.Option) fx.Option {
	return Backend("", func() (*redislocker.Locker, error) { return redislocker.Open(url, opts...) })
}

type redisClients struct {
	fx.In
	Universal redis.UniversalClient `optional:"true"`
	Single    *redis.Client         `optional:"true"`
	Cluster   *redis.ClusterClient  `optional:"true"`
}

// RedisClient keeps locks in Redis through the graph's own client, which it never
// closes: a redis.UniversalClient, a *redis.Client or a *redis.ClusterClient.
func RedisClient(opts ...redislocker.Option) fx.Option {
	return Backend("", func(in redisClients) (*redislocker.Locker, error) {
		absent := []redis.UniversalClient{nil, (*redis.Client)(nil), (*redis.ClusterClient)(nil)}
		clients := slices.Compact(slices.DeleteFunc(
			[]redis.UniversalClient{in.Single, in.Universal, in.Cluster},
			func(client redis.UniversalClient) bool { return slices.Contains(absent, client) }))
		if len(clients) != 1 {
			return nil, fmt.Errorf("taglock: fxmodule.RedisClient needs one Redis client in the graph, and found %d: "+
				"provide one, or choose among them with fxmodule.Backend and redislocker.New", len(clients))
		}
		return redislocker.New(clients[0], opts...)
	})
}

// Redlock keeps locks on a majority of the independent Redis servers at urls,
// through clients of its own.
func Redlock(urls ...string) fx.Option {
	return Backend("", func() (lockers.Locker, error) { return openRedlock(urls) })
}

// ownRedlock closes its clients after the locker that uses them.
type ownRedlock struct {
	*redlocker.Locker
	closeClients func() error
}

func openRedlock(urls []string, opts ...redlocker.Option) (lockers.Locker, error) {
	var clients []redis.UniversalClient
	closeClients := sync.OnceValue(func() (err error) {
		for _, client := range clients {
			err = errors.Join(err, client.Close())
		}
		return err
	})
	for i, url := range urls {
		client, err := redisurl.Client(url)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("taglock: Redlock server %d: %w", i+1, err), closeClients())
		}
		clients = append(clients, client)
	}
	locker, err := redlocker.New(clients, opts...)
	if err != nil {
		return nil, errors.Join(err, closeClients())
	}
	return &ownRedlock{locker, closeClients}, nil
}

func (l *ownRedlock) Close(ctx context.Context) error {
	if err := l.Locker.Close(ctx); err != nil {
		return err // holders still need the clients
	}
	return l.closeClients()
}
