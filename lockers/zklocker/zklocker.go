// Package zklocker keeps locks in ZooKeeper 3.5 or later, as queues of ephemeral
// nodes. It has exclusive, fair, read and permit locks, and fences.
//
// A lock lasts as long as its holder's session, so the session timeout takes
// the place of the lease.
package zklocker

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/engine"
)

const (
	minSessionTimeout = 100 * time.Millisecond
	maxSessionTimeout = math.MaxInt32 * time.Millisecond

	// batchSize keeps a transaction far below the server's limit of 1 MiB.
	batchSize = 128
)

// Locker is a [lockers.Locker] and a [lockers.Pinger] with one ZooKeeper session.
type Locker struct {
	engine *engine.Locker
}

// An Option configures [New].
type Option func(*config)

type config struct {
	servers []string
	timeout time.Duration
	root    string
	digest  *credentials
	acl     []zk.ACL
	// lastSequence is the highest sequence number that counts as a place in a queue.
	lastSequence int64
}

type credentials struct{ user, password string }

// WithSessionTimeout sets how long a dead holder blocks others. The default is
// 30 seconds. The server may change it to fit its own limits, by default 2 to
// 20 ticks, and its value is the one that counts.
func WithSessionTimeout(timeout time.Duration) Option {
	return func(c *config) { c.timeout = timeout }
}

// WithRoot sets the node under which locks are kept. It is created if it is
// missing. The default is /taglock. Only lockers with one root exclude each other.
func WithRoot(path string) Option {
	return func(c *config) { c.root = path }
}

// WithDigest logs in with ZooKeeper's digest scheme. Unless [WithACL] is given
// too, only this user can read or change the nodes that the Locker creates.
func WithDigest(user, password string) Option {
	return func(c *config) { c.digest = &credentials{user, password} }
}

// WithACL sets the ACL of the nodes that the Locker creates. Everyone who shares
// the locks needs the read, write, create and delete permissions.
func WithACL(acl ...zk.ACL) Option {
	return func(c *config) { c.acl = slices.Clone(acl) }
}

// New returns a Locker for the ensemble with the given servers. Each is
// host:port, a host on port 2181, or several of those with commas between. It
// connects in the background: use [Locker.Ping] to wait for that.
func New(servers []string, options ...Option) (*Locker, error) {
	// Half of the sequence numbers are left unused, so that a queue has long been
	// closed when the server's 32-bit counter overflows.
	cfg := config{timeout: 30 * time.Second, root: "/taglock", lastSequence: math.MaxInt32 / 2}
	for _, option := range options {
		option(&cfg)
	}
	var serversErr, rootErr error
	cfg.servers, serversErr = parseServers(servers)
	cfg.root, rootErr = parseRoot(cfg.root)
	if err := errors.Join(serversErr, rootErr, cfg.check()); err != nil {
		return nil, fmt.Errorf("zklocker: %w", err)
	}
	switch {
	case len(cfg.acl) > 0:
	case cfg.digest != nil:
		cfg.acl = zk.AuthACL(zk.PermAll)
	default:
		cfg.acl = zk.WorldACL(zk.PermAll)
	}
	return &Locker{engine.New(newDriver(&cfg), engine.Config{Batch: batchSize, Spacing: time.Millisecond, Sessions: true})}, nil
}

func (c *config) check() error {
	var errs []error
	if c.timeout < minSessionTimeout || c.timeout > maxSessionTimeout {
		errs = append(errs, fmt.Errorf("session timeout %v is not between %v and 24 days: try 30*time.Second",
			c.timeout, minSessionTimeout))
	}
	if d := c.digest; d != nil && (d.user == "" || d.password == "" || strings.Contains(d.user, ":")) {
		errs = append(errs, errors.New("WithDigest needs a user name without a colon, and a password"))
	}
	return errors.Join(errs...)
}

func parseServers(servers []string) ([]string, error) {
	var addrs []string
	for server := range strings.SplitSeq(strings.Join(servers, ","), ",") {
		if server = strings.TrimSpace(server); server == "" {
			continue
		}
		host, port, err := net.SplitHostPort(server)
		if err != nil {
			host, port, err = net.SplitHostPort(server + ":" + strconv.Itoa(zk.DefaultPort))
		}
		number, _ := strconv.ParseUint(port, 10, 32)
		if err != nil || host == "" || number == 0 || number > math.MaxUint16 || strings.ContainsAny(server, "/@ ") {
			// The text is left out because a URL may hold a password.
			return nil, fmt.Errorf("server %d is not host:port: give a path with WithRoot and a login with WithDigest", len(addrs)+1)
		}
		addrs = append(addrs, net.JoinHostPort(host, port))
	}
	if len(addrs) == 0 {
		return nil, errors.New(`no servers: pass the ensemble's addresses, such as "zk1:2181"`)
	}
	return addrs, nil
}

// Supports implements [lockers.Locker]. It refuses hold, and an explicit lease
// that is shorter than the session timeout.
func (l *Locker) Supports(spec *lockers.Spec) error { return l.engine.Supports(spec) }

// Acquire implements [lockers.Locker].
func (l *Locker) Acquire(ctx context.Context, req *lockers.Request) (lockers.Lock, error) {
	return l.engine.Acquire(ctx, req)
}

// Ping implements [lockers.Pinger]. It checks that a quorum accepts writes under
// the root, and that the session timeout which the server granted fits every
// lease that [Locker.Supports] has accepted.
func (l *Locker) Ping(ctx context.Context) error { return l.engine.Ping(ctx) }

// Close implements [lockers.Locker]. It ends the session.
func (l *Locker) Close(ctx context.Context) error { return l.engine.Close(ctx) }
