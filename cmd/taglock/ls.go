package main

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/taglock/taglock/lockers/redislocker"
)

const lsHelp = `Usage: taglock ls [-url URL] [-json] [PATTERN]

Ls lists the locks held in Redis whose keys match PATTERN, a glob as for SCAN,
with one row for each holder. It changes nothing. The default pattern is 'lock:*',
or TAGLOCK_PREFIX and a * if that is set.
Unusual characters in a key are printed as %XX, and may be typed that way.
` + urlHelp

func (c console) ls(args []string) error {
	flags := flag.NewFlagSet("ls", flag.ContinueOnError)
	server := serverFlags(flags)
	asJSON := flags.Bool("json", false, "print a JSON array in place of a table")
	args, err := c.parse(flags, lsHelp, args)
	if err != nil {
		return err
	}
	if len(args) > 1 {
		return usagef("it takes one pattern, not %d: quote it, so that the shell leaves it alone", len(args))
	}
	if err := server.open(c, args); err != nil {
		return err
	}
	defer server.client.Close()
	pattern := escapeWord(cmp.Or(c.getenv("TAGLOCK_PREFIX"), "lock:")) + "*"
	if len(args) == 1 {
		pattern = args[0]
	}

	var locks []redislocker.Info
	err = server.ask(func(ctx context.Context) (err error) {
		locks, err = redislocker.List(ctx, server.client, unescapePattern(pattern))
		return err
	})
	switch {
	case err != nil:
		return err
	case *asJSON:
		return writeJSON(c.out, locks, time.Now())
	case len(locks) == 0:
		fmt.Fprintf(c.err, "No lock matches %s\n", escapeText(pattern))
		return nil
	}
	return writeTable(c.out, locks, time.Now())
}

func writeTable(w io.Writer, locks []redislocker.Info, now time.Time) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "KEY\tMODE\tHOLDER\tMETHOD\tAGE\tLEFT\tWAITERS\tTOKEN")
	for _, lock := range locks {
		key := escapeWord(lock.Key)
		if len(lock.Holders) == 0 {
			fmt.Fprintf(table, "%s\t%s\t-\t-\t-\t%s\t%d\t-\n", key, mode(lock), short(lock.TTL), lock.Waiters)
		}
		for _, h := range lock.Holders {
			fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\t%s\t%d\t%s\n",
				key, mode(lock), process(h), escapeText(h.Method), short(age(h, now)), short(h.TTL), lock.Waiters, escapeWord(h.Token))
		}
	}
	return table.Flush()
}

func mode(lock redislocker.Info) string {
	if lock.Mode == redislocker.ModePermits {
		return "permits=" + strconv.Itoa(lock.Permits)
	}
	return string(lock.Mode)
}

func process(h redislocker.Holder) string { return fmt.Sprintf("%s[%d]", escapeText(h.Host), h.PID) }

// age is never negative, though the holder's clock may be ahead of this one.
func age(h redislocker.Holder, now time.Time) time.Duration { return max(now.Sub(h.Since), 0) }

func short(d time.Duration) string {
	switch {
	case d < 0:
		return "forever"
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

type lockJSON struct {
	Key     string       `json:"key"`
	Mode    string       `json:"mode"`
	Permits int          `json:"permits,omitempty"`
	Left    *int64       `json:"left_ms"`
	Waiters int          `json:"waiters"`
	Holders []holderJSON `json:"holders"`
}

type holderJSON struct {
	Token  string    `json:"token"`
	Host   string    `json:"host"`
	PID    int       `json:"pid"`
	Method string    `json:"method"`
	Since  time.Time `json:"since"`
	Age    int64     `json:"age_ms"`
	Left   *int64    `json:"left_ms"`
}

// writeJSON escapes as the table does: a JSON string cannot hold every key.
func writeJSON(w io.Writer, locks []redislocker.Info, now time.Time) error {
	list := make([]lockJSON, len(locks))
	for i, lock := range locks {
		holders := make([]holderJSON, len(lock.Holders))
		for j, h := range lock.Holders {
			holders[j] = holderJSON{
				escapeWord(h.Token), escapeText(h.Host), h.PID, escapeText(h.Method),
				h.Since.UTC(), age(h, now).Milliseconds(), millisLeft(h.TTL),
			}
		}
		list[i] = lockJSON{escapeWord(lock.Key), string(lock.Mode), lock.Permits, millisLeft(lock.TTL), lock.Waiters, holders}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(list)
}

// millisLeft is nil for a key that never expires.
func millisLeft(ttl time.Duration) *int64 {
	if ttl < 0 {
		return nil
	}
	return new(ttl.Milliseconds())
}
