package testserver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// PostgresServer is a running PostgreSQL with durable commits. It trusts every
// role but one named "guarded", which needs its password.
type PostgresServer struct {
	process   *Process
	databases atomic.Int32
}

// Postgres starts a server, with extra settings such as "max_connections=20".
func Postgres(t testing.TB, settings ...string) *PostgresServer {
	t.Helper()
	initdb := postgresProgram(t, "initdb")
	return startPostgres(t, settings, func(p *Process) {
		p.Run(initdb, "-D", "data", "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync", "-A", "trust")
		rules := "host all guarded 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\nhost replication all 127.0.0.1/32 trust\n"
		must(t, os.WriteFile(filepath.Join(p.Dir, "data", "pg_hba.conf"), []byte(rules), 0o600))
	})
}

// Standby starts a read-only streaming replica of s.
func (s *PostgresServer) Standby(t testing.TB) *PostgresServer {
	t.Helper()
	backup := postgresProgram(t, "pg_basebackup")
	return startPostgres(t, nil, func(p *Process) {
		p.Run(backup, "-D", "data", "-d", s.URL(), "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest")
	})
}

func postgresProgram(t testing.TB, name string) string {
	t.Helper()
	return Find(t, "/usr/lib/postgresql/*/bin/"+name, name)
}

func startPostgres(t testing.TB, settings []string, setup func(*Process)) *PostgresServer {
	t.Helper()
	return &PostgresServer{process: Start(t, Spec{
		Program:      postgresProgram(t, "postgres"),
		Unprivileged: true,
		Setup:        setup,
		Args: func(p *Process) []string {
			args := []string{"-D", "data", "-h", "127.0.0.1", "-p", strconv.Itoa(p.Ports[0]), "-k", "", "-N", "300"}
			for _, setting := range settings {
				args = append(args, "-c", setting)
			}
			return args
		},
		Ready: answersSQL,
		// An immediate shutdown is a crash that, unlike SIGKILL, leaves no children.
		StopSignal: syscall.SIGQUIT,
		StopAtEnd:  true,
	})}
}

// Addr is the server's host:port.
func (s *PostgresServer) Addr() string { return s.process.Addr() }

// URL connects as the superuser to the database "postgres".
func (s *PostgresServer) URL() string { return PostgresURL(s.Addr(), "postgres") }

// Log is what the server has logged.
func (s *PostgresServer) Log() string { return s.process.Log() }

// Pool returns a new pool at pgx's defaults, closed when the test that started
// the server ends.
func (s *PostgresServer) Pool() *pgxpool.Pool { return PostgresPool(s.process.t, s.URL()) }

// Kill crashes the server: what was not flushed to its log is lost.
func (s *PostgresServer) Kill() { s.process.Stop() }

// Restart crashes the server if it still runs, and waits until it has recovered.
func (s *PostgresServer) Restart() {
	s.process.t.Helper()
	s.Kill()
	s.process.Restart()
}

// NewDatabase creates an empty database and returns its name.
func (s *PostgresServer) NewDatabase(t testing.TB) string {
	t.Helper()
	name := fmt.Sprint("test", s.databases.Add(1))
	must(t, runSQL(s.URL(), "CREATE DATABASE "+name))
	return name
}

// PgBouncer starts a pooler in transaction mode in front of all databases of s,
// with four server connections for each. Use its Addr with [PostgresURL].
func (s *PostgresServer) PgBouncer(t testing.TB) *Process {
	t.Helper()
	return Start(t, Spec{
		Program:      Find(t, "pgbouncer", "/usr/sbin/pgbouncer"),
		Unprivileged: true,
		Args: func(p *Process) []string {
			config := p.writeFile("pgbouncer.ini", fmt.Appendf(nil, `[databases]
* = host=127.0.0.1 port=%d user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 4
max_client_conn = 500
`, s.process.Ports[0], p.Ports[0]))
			must(t, giveAway(config))
			return []string{config}
		},
		Ready: answersSQL,
	})
}

// PostgresURL connects as the superuser to a database at addr, which may be a
// relay or a pooler. More parameters can be appended after "&".
func PostgresURL(addr, database string) string {
	return "postgres://postgres@" + addr + "/" + database + "?sslmode=disable"
}

// PostgresPool returns a new pool for url, closed when the test ends.
func PostgresPool(t testing.TB, url string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(context.Background(), url)
	must(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func answersSQL(p *Process) error { return runSQL(PostgresURL(p.Addr(), "postgres"), "SELECT") }

func runSQL(url, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := pgconn.Connect(ctx, url)
	if err != nil {
		return err
	}
	return errors.Join(conn.Exec(ctx, sql).Close(), conn.Close(ctx))
}
