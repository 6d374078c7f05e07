// Package redlocker keeps locks in Redis through github.com/bsm/redislock: on one
// server, or on a majority of several independent ones (the Redlock algorithm).
//
// Its locks are exclusive and have no fences. Package redislocker has every
// mode, and is faster, on one Redis deployment.
package redlocker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

// Locker is a [lockers.Locker] and a [lockers.Pinger].
type Locker struct{ engine *engine.Locker }

// An Option changes a default of [New].
type Option func(*settings)

type settings struct{ policy redisx.Policy }

// AllowEviction accepts servers whose maxmemory-policy is not noeviction. Short
// of memory, such a server drops held locks, and lets a second holder in.
func AllowEviction() Option {
	return func(s *settings) { s.policy.AllowEviction = true }
}

// ReplicaGrace sets how long a server's grants and renewals keep waiting for a
// replica that has fallen silent. The default is 10 s. With 0 no replica is ever
// waited for, and a fail-over may lose a lock.
func ReplicaGrace(d time.Duration) Option {
	return func(s *settings) { s.policy.ReplicaGrace = d }
}

// New returns a Locker with one client for each server, made by
// [redis.NewClient] or [redis.NewFailoverClient]. Every process must name the
// same servers. New does not wait for them, and the Locker never closes the clients.
func New(clients []redis.UniversalClient, options ...Option) (*Locker, error) {
	s := settings{policy: redisx.Policy{ReplicaGrace: redisx.DefaultReplicaGrace}}
	for _, option := range options {
		option(&s)
	}
	if s.policy.ReplicaGrace < 0 {
		return nil, fmt.Errorf("redlocker: ReplicaGrace(%v) is negative: use 0 to wait for no replica", s.policy.ReplicaGrace)
	}
	checked, err := checkClients(clients)
	if err != nil {
		return nil, fmt.Errorf("redlocker: %w", err)
	}
	// Standing back for one poll lets a waiter in another process in.
	return &Locker{engine.New(newDriver(checked, s.policy), engine.Config{Yield: minPoll})}, nil
}

func checkClients(clients []redis.UniversalClient) ([]*redis.Client, error) {
	if len(clients) == 0 {
		return nil, errors.New("no Redis clients: pass one, or one for each of several independent servers")
	}
	var checked []*redis.Client
	for i, given := range clients {
		if err := redisx.CheckClient(given); err != nil {
			return nil, fmt.Errorf("client %d: %w", i+1, err)
		}
		client, ok := given.(*redis.Client)
		if !ok {
			return nil, fmt.Errorf("client %d is for a Redis Cluster: use redislocker for a Cluster, or redis.NewClient for each independent server", i+1)
		}
		for j, earlier := range checked {
			if client == earlier || address(client) != "" && address(client) == address(earlier) {
				return nil, sameServer(j+1, i+1)
			}
		}
		checked = append(checked, client)
	}
	return checked, nil
}

func sameServer(a, b int) error {
	return fmt.Errorf("clients %d and %d lead to the same server, which would vote twice: list each server once", min(a, b), max(a, b))
}

// address is the client's host:port in one spelling, or "" if it has none, as
// under Sentinel. Other aliases come to light when the servers are first asked.
func address(client *redis.Client) string {
	host, port, err := net.SplitHostPort(strings.ToLower(client.Options().Addr))
	if err != nil {
		return ""
	}
	if host == "" || host == "localhost" {
		host = "127.0.0.1"
	}
	return net.JoinHostPort(host, port)
}

// Supports implements [lockers.Locker]. It refuses fair, mode=read and permits.
func (l *Locker) Supports(spec *lockers.Spec) error { return l.engine.Supports(spec) }

// Acquire implements [lockers.Locker].
func (l *Locker) Acquire(ctx context.Context, req *lockers.Request) (lockers.Lock, error) {
	lock, err := l.engine.Acquire(ctx, req)
	if err != nil {
		return nil, err
	}
	return unfenced{lock}, nil
}

// unfenced answers Fence itself: the engine would report the driver's refusal as
// an outage, which callers retry.
type unfenced struct{ lockers.Lock }

func (unfenced) Fence(context.Context) (int64, error) { return 0, errNoFences }

// Ping implements [lockers.Pinger]. It fails unless a majority answers, and if
// any server that answers is unfit to keep locks.
func (l *Locker) Ping(ctx context.Context) error { return l.engine.Ping(ctx) }

// Close implements [lockers.Locker]. It leaves the clients open.
func (l *Locker) Close(ctx context.Context) error { return l.engine.Close(ctx) }
