//go:build linux || darwin

package faults

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/pglocker"
	"github.com/taglock/taglock/lockers/redislocker"
	"github.com/taglock/taglock/lockers/redlocker"
	"github.com/taglock/taglock/lockers/zklocker"
)

// backendConfig says how a process reaches a deployment.
type backendConfig struct {
	Name  string
	Lease time.Duration
	// Seeds are the addresses that a client is given.
	Seeds []string
	// Via maps the address of every server to the one to dial for it.
	Via map[string]string
}

// silenceClients stops the client libraries from logging each broken connection.
func silenceClients() {
	logging.Disable()
	log.SetOutput(io.Discard)
}

// open returns a locker at its defaults, and a function that closes its clients.
func (c backendConfig) open() (lockers.Locker, func(), error) {
	var direct []string
	for _, seed := range c.Seeds {
		direct = append(direct, c.Via[seed])
	}
	var clients []redis.UniversalClient
	closeClients := func() {
		for _, client := range clients {
			_ = client.Close()
		}
	}
	switch c.Name {
	case "zookeeper":
		locker, err := zklocker.New(direct, zklocker.WithSessionTimeout(c.Lease))
		return locker, closeClients, err
	case "postgres":
		pool, err := pgxpool.New(context.Background(), testserver.PostgresURL(direct[0], "postgres"))
		if err != nil {
			return nil, nil, err
		}
		locker, err := pglocker.New(pool)
		return locker, pool.Close, err
	case "redlock":
		for _, addr := range direct {
			clients = append(clients, redis.NewClient(&redis.Options{Addr: addr}))
		}
		locker, err := redlocker.New(clients)
		return locker, closeClients, err
	case "sentinel":
		clients = append(clients, redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: c.Seeds, Dialer: c.dial}))
	case "cluster":
		clients = append(clients, redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Seeds, Dialer: c.dial}))
	default:
		clients = append(clients, redis.NewClient(&redis.Options{Addr: direct[0]}))
	}
	locker, err := redislocker.New(clients[0])
	return locker, closeClients, err
}

// dial is for clients that learn addresses from their servers.
func (c backendConfig) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	via, known := c.Via[addr]
	if !known {
		return nil, fmt.Errorf("%s is not a server of this deployment", addr)
	}
	return new(net.Dialer).DialContext(ctx, network, via)
}
