// Package redisurl makes a Redis client from a URL.
//
//	redis://[user:password@]host[:port][/db]
//	redis+sentinel://[user:password@]host[:port][,host[:port]…]/primary[/db]
//	redis+cluster://[user:password@]host[:port][,host[:port]…]
//	unix://[user:password@]/path[?db=N]
//
// With rediss in place of redis, each uses TLS. Query parameters are those of
// go-redis, whose own spellings for Sentinel (master_name=) and Cluster (addr=)
// are accepted too.
package redisurl

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

const escapeHint = "in a password, write characters such as / ? # @ % and space percent-encoded"

// Client returns a client that the caller must close. It does no I/O. Its errors
// quote nothing from the URL: in a malformed one, any part may be the password.
func Client(rawURL string) (redis.UniversalClient, error) {
	client, err := newClient(strings.TrimSpace(rawURL))
	if err != nil {
		return nil, fmt.Errorf("invalid Redis URL: %w", err)
	}
	return client, nil
}

func newClient(rawURL string) (redis.UniversalClient, error) {
	t, err := parse(rawURL)
	if err != nil {
		return nil, err
	}
	switch t.topology {
	case "sentinel":
		return t.sentinel()
	case "cluster":
		return t.cluster()
	}
	opt, err := redis.ParseURL(t.String())
	if err != nil {
		return nil, withoutValues(err)
	}
	return redis.NewClient(opt), nil
}

// A target is a URL on its way to the spelling that go-redis reads.
type target struct {
	url      *url.URL
	query    url.Values
	topology string // "", "sentinel" or "cluster"
	native   bool   // the scheme did not name the topology
}

func (t *target) String() string {
	t.url.RawQuery = t.query.Encode()
	return t.url.String()
}

func parse(rawURL string) (*target, error) {
	scheme, rest, found := strings.Cut(rawURL, "://")
	scheme, topology, _ := strings.Cut(strings.ReplaceAll(strings.ToLower(scheme), "-", "+"), "+")
	tcp := scheme == "redis" || scheme == "rediss"
	known := tcp && (topology == "" || topology == "sentinel" || topology == "cluster") || scheme == "unix" && topology == ""
	if !found || !known {
		return nil, errors.New("it must start with redis://, redis+sentinel://, redis+cluster://, the same with rediss for TLS, or unix://")
	}

	// net/url reads one host only, so the list is taken out first.
	end := strings.IndexAny(rest+"/", "/?#")
	start := strings.LastIndexByte(rest[:end], '@') + 1
	hosts := strings.Split(rest[start:end], ",")
	// An @ past the hosts ends a password that was cut short, whose start would
	// be taken for an address and show up in dial errors.
	if tcp && strings.Contains(rest[end:], "@") || strings.Contains(rest, "#") {
		return nil, errors.New("it has a stray @ or #: " + escapeHint)
	}
	// Dropping a host would name another socket, or one spelt with half a password.
	if !tcp && start < end {
		return nil, errors.New("a socket has no host: write three slashes, as in unix:///run/redis.sock; " + escapeHint)
	}
	u, err := url.Parse(scheme + "://" + rest[:start] + rest[end:])
	if err != nil {
		return nil, errors.New("it cannot be parsed: " + escapeHint)
	}
	query, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errors.New("its query cannot be parsed: " + escapeHint)
	}

	t := &target{url: u, query: query, topology: topology, native: topology == ""}
	switch {
	case !tcp:
		return t, nil
	case t.native && query.Has("master_name"):
		t.topology = "sentinel"
	case t.native && query.Has("addr"):
		t.topology = "cluster"
	case t.native && len(hosts) > 1:
		return nil, errors.New("several hosts need redis+sentinel:// or redis+cluster://")
	}
	if !query.Has("context_timeout_enabled") {
		query.Set("context_timeout_enabled", "true")
	}
	return t, t.setHosts(hosts)
}

func (t *target) setHosts(hosts []string) error {
	for i, text := range hosts {
		u, err := url.Parse("//" + strings.TrimSpace(text))
		if err != nil || u.Hostname() == "" && (len(hosts) > 1 || u.Port() == "") {
			return errors.New("a host is missing or is not host:port; " + escapeHint)
		}
		port := u.Port()
		if port == "" {
			if port = "6379"; t.topology == "sentinel" {
				port = "26379"
			}
		}
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
			return errors.New("a port is not between 1 and 65535")
		}
		if addr := net.JoinHostPort(u.Hostname(), port); i == 0 {
			t.url.Host = addr
		} else {
			t.query.Add("addr", addr)
		}
	}
	return nil
}

func (t *target) sentinel() (redis.UniversalClient, error) {
	if !t.native {
		t.respellSentinel()
	}
	opt, err := redis.ParseFailoverURL(t.String())
	switch {
	case err != nil:
		return nil, withoutValues(err)
	case opt.MasterName == "":
		return nil, errors.New("it does not name the primary: write redis+sentinel://host:26379/NAME")
	case opt.ReplicaOnly || opt.RouteByLatency || opt.RouteRandomly:
		return nil, errors.New("locks live on the primary: remove replica_only, route_by_latency and route_randomly")
	}
	if opt.TLSConfig != nil {
		opt.TLSConfig.ServerName = "" // each server is checked against its own name
	}
	return redis.NewFailoverClient(opt), nil
}

// respellSentinel moves the primary's name and credentials into the query:
// go-redis gives those before the host to the Sentinels.
func (t *target) respellSentinel() {
	if !t.query.Has("master_name") {
		name, db, _ := strings.Cut(strings.TrimPrefix(t.url.Path, "/"), "/")
		t.query.Set("master_name", name)
		t.url.Path = "/" + db
	}
	if user := t.url.User; user != nil {
		password, _ := user.Password()
		t.query.Set("username", user.Username())
		t.query.Set("password", password)
	}
	t.url.User = nil
	if t.query.Has("sentinel_password") {
		t.url.User = url.UserPassword(t.query.Get("sentinel_username"), t.query.Get("sentinel_password"))
		t.query.Del("sentinel_username")
		t.query.Del("sentinel_password")
	}
}

func (t *target) cluster() (redis.UniversalClient, error) {
	if db := strings.Trim(t.url.Path, "/"); db != "" && db != "0" {
		return nil, errors.New("a Cluster has only database 0: remove the path")
	}
	// go-redis turns this on through its options alone.
	timeouts, _ := strconv.ParseBool(t.query.Get("context_timeout_enabled"))
	t.query.Del("context_timeout_enabled")
	opt, err := redis.ParseClusterURL(t.String())
	if err != nil {
		return nil, withoutValues(err)
	}
	opt.ContextTimeoutEnabled = timeouts
	return redis.NewClusterClient(opt), nil
}

// withoutValues keeps the part of a go-redis error that says what is wrong, as
// in "redis: invalid database number: …", and drops what it quotes.
func withoutValues(err error) error {
	text, ours := strings.CutPrefix(err.Error(), "redis: ")
	if !ours {
		return errors.New("it cannot be parsed: " + escapeHint)
	}
	what, _, _ := strings.Cut(text, ":")
	if what == "unexpected option" {
		what = "it has a query parameter that go-redis does not know"
	}
	return errors.New(what)
}
