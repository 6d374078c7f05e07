package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers/pglocker"
	"github.com/taglock/taglock/lockers/zklocker"
)

const (
	createLeases = `CREATE TABLE leases (key text PRIMARY KEY, token text NOT NULL, expires timestamptz NOT NULL)`
	takeLease    = `INSERT INTO leases VALUES ($1, $2, now() + interval '30 seconds')
		ON CONFLICT (key) DO UPDATE SET token = excluded.token, expires = excluded.expires WHERE leases.expires < now()`
	freeLease = `DELETE FROM leases WHERE key = $1 AND token = $2`
)

// leaseRow is a lock by hand: one prepared upsert to take, one delete to free.
func leaseRow(pool *pgxpool.Pool, interval time.Duration) guarded {
	return oneByOne(func(ctx context.Context, key string) (func() error, error) {
		token := rand.Text()
		for {
			taken, err := pool.Exec(ctx, takeLease, key, token)
			if err != nil || taken.RowsAffected() == 1 {
				return func() error {
					_, err := pool.Exec(ctx, freeLease, key, token)
					return err
				}, err
			}
			time.Sleep(pause(interval).NextBackoff())
		}
	})
}

// advisory pins a connection for each lock, and writes nothing.
func advisory(pool *pgxpool.Pool) guarded {
	return oneByOne(func(ctx context.Context, key string) (func() error, error) {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return nil, err
		}
		_, err = conn.Exec(ctx, `SELECT pg_advisory_lock(hashtextextended($1, 0))`, key)
		return func() error {
			defer conn.Release()
			_, err := conn.Exec(ctx, `SELECT pg_advisory_unlock(hashtextextended($1, 0))`, key)
			return err
		}, err
	})
}

func TestPostgres(t *testing.T) {
	server := testserver.Postgres(t, "max_connections=500")
	_, err := server.Pool().Exec(t.Context(), createLeases)
	require.NoError(t, err)
	pool := func(t *testing.T, size int) *pgxpool.Pool {
		return testserver.PostgresPool(t, fmt.Sprint(server.URL(), "&pool_max_conns=", size))
	}
	ours := library{name: "taglock", open: func(t *testing.T) guarded {
		locker, err := pglocker.New(testserver.PostgresPool(t, server.URL()))
		require.NoError(t, err)
		return tagged(t, locker)
	}}
	peers := polling("lease row", func(t *testing.T, interval time.Duration) guarded { return leaseRow(pool(t, 64), interval) })
	peers = append(peers, library{name: "lease row", setting: ", 16 connections, 10ms", open: func(t *testing.T) guarded {
		return leaseRow(pool(t, 16), 10*time.Millisecond)
	}})
	floor := library{name: "advisory lock", open: func(t *testing.T) guarded { return advisory(pool(t, 64)) }}
	race{name: "postgres", window: 600 * time.Millisecond, ours: ours, peers: peers, floor: &floor}.run(t, lone, ownKeys, hotKey, sleeping(hotKey))
}

type quiet struct{}

func (quiet) Printf(string, ...any) {}

func TestZooKeeper(t *testing.T) {
	servers := []string{testserver.StartZooKeeper(t).Addr()}
	ours := library{name: "taglock", open: func(t *testing.T) guarded {
		locker, err := zklocker.New(servers)
		require.NoError(t, err)
		require.NoError(t, locker.Ping(t.Context()))
		return tagged(t, locker)
	}}
	peer := library{name: "zk.Lock", open: func(t *testing.T) guarded {
		conn, _, err := zk.Connect(servers, lease, zk.WithLogger(quiet{}))
		require.NoError(t, err)
		t.Cleanup(conn.Close)
		return oneByOne(func(_ context.Context, key string) (func() error, error) {
			lock := zk.NewLock(conn, "/peer/"+key, zk.WorldACL(zk.PermAll))
			err := lock.Lock()
			if errors.Is(err, zk.ErrNodeExists) { // two callers made the parent at once
				err = lock.Lock()
			}
			return lock.Unlock, err
		})
	}}
	race{name: "zookeeper", window: 600 * time.Millisecond, ours: ours, peers: []library{peer}}.run(t, lone, ownKeys, hotKey, sleeping(hotKey))
}
