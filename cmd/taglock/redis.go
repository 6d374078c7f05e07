package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/internal/redisurl"
	"github.com/taglock/taglock/lockers/redislocker"
)

const urlVariable = "TAGLOCK_URL"

const urlHelp = `
The server is named by -url or, which keeps a password out of the process list,
by ` + urlVariable + `. Write rediss in place of redis for TLS.

  redis://[user:password@]host[:port][/db]
  redis+sentinel://[user:password@]host[:port][,host[:port]...]/primary[/db]
  redis+cluster://[user:password@]host[:port][,host[:port]...]
  unix://[user:password@]/path[?db=N]
`

var redisURL = regexp.MustCompile(`(?i)^\s*(redis[\w+-]*|unix)://`)

// A server is the Redis that the flags name.
type server struct {
	url     string
	timeout time.Duration
	client  redis.UniversalClient
}

func serverFlags(flags *flag.FlagSet) *server {
	s := new(server)
	flags.StringVar(&s.url, "url", "", "the Redis `URL` (default $"+urlVariable+")")
	flags.DurationVar(&s.timeout, "timeout", 30*time.Second, "how long to wait for Redis")
	return s
}

// open makes the client, which the caller must close. args are the command's own.
func (s *server) open(c console, args []string) (err error) {
	url := cmp.Or(s.url, c.getenv(urlVariable))
	switch {
	case slices.ContainsFunc(args, redisURL.MatchString): // a message about such a key would show its password
		return usagef("an argument is a URL: put -url before it")
	case url == "":
		return usagef("no server is named: add -url redis://HOST:PORT, or set %s", urlVariable)
	case s.timeout <= 0:
		return usagef("-timeout must be positive, such as 30s")
	}
	if s.client, err = redisurl.Client(url); err != nil {
		return usageError{err}
	}
	return nil
}

// ask runs one exchange, and makes its error fit to print.
func (s *server) ask(exchange func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), s.timeout)
	defer cancel()
	err := s.checkTopology(ctx)
	if err == nil {
		err = exchange(ctx)
	}
	if err == nil || errors.Is(err, redislocker.ErrNotHeld) {
		return err
	}
	// A server that lacks AUTH quotes its arguments.
	text, _, _ := strings.Cut(escapeText(err.Error()), ", with args beginning with")
	if deadline, _ := ctx.Deadline(); !time.Now().Before(deadline) {
		text += fmt.Sprintf(": no answer in %v: check the URL, or raise -timeout", s.timeout)
	}
	return errors.New(text)
}

// checkTopology refuses one node of a Cluster, whose keys would pass for all.
func (s *server) checkTopology(ctx context.Context) error {
	if node, ok := s.client.(*redis.Client); ok {
		// A failure recurs in the exchange, unless it is only that INFO is denied.
		if strings.Contains(node.Info(ctx, "cluster").Val(), "cluster_enabled:1") {
			return errors.New("the server is one node of a Cluster: write redis+cluster:// in the URL")
		}
	}
	return nil
}
