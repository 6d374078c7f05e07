// Package redislocker keeps locks in Redis or Valkey: on a single server, under
// Sentinel or on a Cluster, in every mode.
//
// A lock is a string at exactly its key, so it excludes and is excluded by
// bsm/redislock and redsync. By default a server that may evict keys is refused,
// and a grant counts only once the replicas have it.
package redislocker

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/internal/redisurl"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

// Locker is a [lockers.Locker] and a [lockers.Pinger] on Redis.
type Locker struct {
	engine *engine.Locker
}

// An Option changes a default of [New] or [Open].
type Option func(*settings)

type settings struct {
	policy redisx.Policy
}

// AllowEviction accepts a server whose maxmemory-policy is not noeviction, or
// that does not let INFO say. When such a server runs short of memory it may
// drop a held lock, and grant it to a second holder.
func AllowEviction() Option {
	return func(s *settings) { s.policy.AllowEviction = true }
}

// ReplicaGrace sets how long grants and renewals still need a replica that has
// fallen silent or vanished; they fail meanwhile. The default is 10 seconds, and
// a third of it applies while another replica answers. With 0, replicas are never
// waited for, and a fail-over may lose granted locks.
func ReplicaGrace(d time.Duration) Option {
	return func(s *settings) { s.policy.ReplicaGrace = d }
}

// New returns a Locker that uses client and never closes it. The client comes
// from [redis.NewClient], [redis.NewFailoverClient] or [redis.NewClusterClient],
// and needs no special options. New does not wait for the server: see
// [Locker.Ping].
func New(client redis.UniversalClient, options ...Option) (*Locker, error) {
	return newLocker(client, false, options)
}

// Open is [New] with a client of its own, which [Locker.Close] closes. The URL
// has one of these forms, with rediss in place of redis for TLS:
//
//	redis://[user:password@]host[:port][/db]
//	redis+sentinel://[user:password@]host[:port][,host[:port]…]/primary[/db]
//	redis+cluster://[user:password@]host[:port][,host[:port]…]
//	unix://[user:password@]/path[?db=N]
func Open(url string, options ...Option) (*Locker, error) {
	client, err := redisurl.Client(url)
	if err != nil {
		return nil, fmt.Errorf("redislocker: %w", err)
	}
	l, err := newLocker(client, true, options)
	if err != nil {
		_ = client.Close() // it has no connections yet
	}
	return l, err
}

func newLocker(client redis.UniversalClient, owned bool, options []Option) (*Locker, error) {
	d, err := newDriver(client, owned, options)
	if err != nil {
		return nil, fmt.Errorf("redislocker: %w", err)
	}
	return &Locker{engine.New(d, engine.Config{Batch: maxBatch, Overlap: overlap, ShareTokens: true, Donors: true})}, nil
}

func newDriver(client redis.UniversalClient, owned bool, options []Option) (engine.Driver, error) {
	if err := redisx.CheckClient(client); err != nil {
		return nil, err
	}
	s := settings{policy: redisx.Policy{ReplicaGrace: redisx.DefaultReplicaGrace, Clock: true}}
	for _, option := range options {
		if option != nil {
			option(&s)
		}
	}
	if s.policy.ReplicaGrace < 0 {
		return nil, fmt.Errorf("ReplicaGrace(%v) is negative: use 0 to wait for no replica", s.policy.ReplicaGrace)
	}
	if c, ok := client.(*redis.Client); ok {
		return &singleDriver{base: base{client: c, owned: owned}, node: redisx.NewNode(c, s.policy)}, nil
	}
	c, _ := client.(*redis.ClusterClient)
	return &clusterDriver{
		base: base{client: c, owned: owned}, cluster: c, policy: s.policy,
		nodes: make(map[string]*redisx.Node), detours: make(map[string]*redisx.Node),
	}, nil
}

// Supports implements [lockers.Locker]. Every mode is supported.
func (l *Locker) Supports(spec *lockers.Spec) error { return l.engine.Supports(spec) }

// Acquire implements [lockers.Locker].
func (l *Locker) Acquire(ctx context.Context, req *lockers.Request) (lockers.Lock, error) {
	return l.engine.Acquire(ctx, req)
}

// Ping reports whether the server, or every primary of a Cluster, can be reached
// and is fit to keep locks. Without it, the first Acquire makes the same check.
func (l *Locker) Ping(ctx context.Context) error { return l.engine.Ping(ctx) }

// Close implements [lockers.Locker].
func (l *Locker) Close(ctx context.Context) error { return l.engine.Close(ctx) }
