package testserver

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// RedisServer is a running Redis. It persists nothing unless its arguments say
// so: Restart brings it back empty.
type RedisServer struct {
	*Process
	password string
}

// Redis starts a server, with extra arguments such as "--maxmemory", "1mb".
// TAGLOCK_REDIS_SERVER names another program than redis-server, such as Valkey's.
func Redis(t testing.TB, extraArgs ...string) *RedisServer {
	t.Helper()
	return startRedis(t, func(*Process) []string { return extraArgs })
}

// startRedis picks a second port for whoever needs one.
func startRedis(t testing.TB, extraArgs func(*Process) []string) *RedisServer {
	t.Helper()
	s := &RedisServer{}
	s.Process = Start(t, Spec{
		Program: redisProgram(t),
		Ports:   2,
		Args: func(p *Process) []string {
			extra := extraArgs(p)
			if i := slices.Index(extra, "--requirepass"); i >= 0 {
				s.password = extra[i+1]
			}
			return append([]string{
				"--port", strconv.Itoa(p.Ports[0]), "--bind", "127.0.0.1", "--save", "",
				"--repl-diskless-sync-delay", "0", "--repl-diskless-load", "swapdb",
			}, extra...)
		},
		Ready: logged("Ready to accept connections"),
	})
	return s
}

func redisProgram(t testing.TB) string {
	t.Helper()
	return Find(t, cmp.Or(os.Getenv("TAGLOCK_REDIS_SERVER"), "redis-server"))
}

// logged is ready when this very process has logged text. Dialling could reach
// a stranger that took the port first.
func logged(text string) func(*Process) error {
	return func(p *Process) error {
		for line := range strings.Lines(p.Log()) {
			if strings.HasPrefix(line, strconv.Itoa(p.PID())+":") && strings.Contains(line, text) {
				return nil
			}
		}
		return fmt.Errorf("no %q in the log", text)
	}
}

// URL is the server's redis:// URL, without credentials.
func (s *RedisServer) URL() string { return "redis://" + s.Addr() }

// Client returns a new client at go-redis's defaults, closed when the test
// that started the server ends.
func (s *RedisServer) Client() *redis.Client {
	return closeAtEnd(s.t, redis.NewClient(&redis.Options{Addr: s.Addr(), Password: s.password}))
}

// Replica starts a replica of s and waits until it acknowledges writes.
func (s *RedisServer) Replica(extraArgs ...string) *RedisServer {
	s.t.Helper()
	replica := Redis(s.t, append([]string{"--replicaof", "127.0.0.1", strconv.Itoa(s.Ports[0]), "--masterauth", s.password}, extraArgs...)...)
	s.awaitReplica(replica)
	return replica
}

func (s *RedisServer) awaitReplica(replica *RedisServer) {
	s.t.Helper()
	s.awaitText(fmt.Sprintf("port=%d,state=online", replica.Ports[0]), "info", "replication")
	// The stream starts only with the replica's first acknowledgement, up to a second later.
	s.must("publish", "testserver", "sync")
	Await(s.t, func() error {
		if have, want := replica.info("master_repl_offset"), s.info("master_repl_offset"); have != want {
			return fmt.Errorf("replica at offset %s of %s", have, want)
		}
		return nil
	})
}

// do runs one command on a connection of its own, so that no restart matters.
func (s *RedisServer) do(args ...any) (string, error) {
	client := redis.NewClient(&redis.Options{
		Addr: s.Addr(), Password: s.password, Protocol: 2, DisableIdentity: true, ReadTimeout: patience, MaxRetries: -1,
	})
	defer func() { _ = client.Close() }()
	reply, err := client.Do(context.Background(), args...).Result()
	if err != nil {
		return "", fmt.Errorf("%v on %s: %w", args, s.Addr(), err)
	}
	return fmt.Sprint(reply), nil
}

func (s *RedisServer) must(args ...any) string {
	s.t.Helper()
	reply, err := s.do(args...)
	must(s.t, err)
	return reply
}

func (s *RedisServer) info(field string) string {
	s.t.Helper()
	_, rest, _ := strings.Cut(s.must("info"), "\n"+field+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// awaitText waits until the reply to a command contains text.
func (s *RedisServer) awaitText(text string, args ...any) {
	s.t.Helper()
	Await(s.t, func() error {
		reply, err := s.do(args...)
		if err == nil && !strings.Contains(reply, text) {
			err = fmt.Errorf("%v on %s: no %q in %s", args, s.Addr(), text, reply)
		}
		return err
	})
}

func closeAtEnd[C redis.UniversalClient](t testing.TB, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func addrs(servers []*RedisServer) []string {
	var all []string
	for _, s := range servers {
		all = append(all, s.Addr())
	}
	return all
}

func (p *Process) writeFile(name string, data []byte) string {
	p.t.Helper()
	path := filepath.Join(p.Dir, name)
	must(p.t, os.WriteFile(path, data, 0o600))
	return path
}
