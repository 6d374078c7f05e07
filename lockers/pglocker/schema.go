package pglocker

import (
	"context"
	_ "embed" // for schema.sql and sweep.sql
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"time"
)

var (
	//go:embed schema.sql
	schemaSQL string
	//go:embed sweep.sql
	sweepSQL string

	// These names need no escaping in an identifier, a string or a function body.
	schemaName = regexp.MustCompile(`^[a-z0-9_][a-z0-9_-]{0,62}$`)
)

// installLock has replicas that start together create the tables one at a time:
// IF NOT EXISTS alone fails on a race. The number is "taglock" in ASCII.
const installLock = "SET LOCAL lock_timeout = '5s'; SELECT pg_advisory_xact_lock(32758194127201131);\n"

const sweepTimeout = 30 * time.Second

// A schema is a checked and quoted schema name.
type schema string

func parseSchema(name string) (schema, error) {
	folded := strings.ToLower(strings.TrimSpace(name))
	if !schemaName.MatchString(folded) || strings.HasPrefix(folded, "pg_") {
		return "", fmt.Errorf(`pglocker: cannot use schema %q: give 1 to 63 ASCII letters, digits, "_" or "-", not starting with "pg_"`, name)
	}
	return schema(`"` + folded + `"`), nil
}

// adapt moves SQL that was written for the schema "public" to s.
func (s schema) adapt(sql string) string { return strings.ReplaceAll(sql, `"public"`, string(s)) }

// Migration returns the SQL that creates the tables, sequence and functions of a
// [Locker] with the same options, for teams that run their own migrations. It can
// be run again. A Locker that finds these objects creates nothing.
func Migration(opts ...Option) (string, error) {
	_, s, err := resolve(opts)
	if err != nil {
		return "", err
	}
	return s.adapt(schemaSQL), nil
}

func (d *driver) install(ctx context.Context) error {
	_, err := d.query(ctx, readCommitted+installLock+d.schema.adapt(schemaSQL))
	return err
}

// sweep deletes what dead processes and ended holds left behind: once the tables
// are known to exist, so that short-lived programs do their share, and then
// regularly. Expired rows block nobody, so a failure can wait for the next round.
func (d *driver) sweep(ctx context.Context) {
	select {
	case <-d.reached:
	case <-ctx.Done():
		return
	}
	sql := readCommitted + d.schema.adapt(sweepSQL)
	for {
		round, cancel := context.WithTimeout(ctx, sweepTimeout)
		row, err := d.query(round, sql)
		cancel()
		if more := err == nil && slices.Equal(row, []string{"t"}); !more && !sleep(ctx, d.sweepEvery-rand.N(d.sweepEvery/4)) {
			return
		}
	}
}
