package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/taglock/taglock/lockers/redislocker"
)

const unlockHelp = `Usage: taglock unlock [-url URL] [-token TOKEN] [-yes] KEY

Unlock shows who holds KEY, asks for confirmation, and frees that hold and no
other. Waiters are woken, and the holder's context is cancelled, but its work may
go on for a moment beside its successor's. KEY is as taglock ls prints it.

It exits with 0 if it freed the hold, with 3 if the hold was not there, with 2
for a wrong command line, and otherwise with 1.
` + urlHelp

var errDeclined = errors.New("not confirmed, so nothing was freed: answer y, or add -yes")

func (c console) unlock(args []string) error {
	flags := flag.NewFlagSet("unlock", flag.ContinueOnError)
	server := serverFlags(flags)
	yes := flags.Bool("yes", false, "do not ask for confirmation")
	var token *string // an empty one, as from an unset shell variable, must not mean any holder
	flags.Func("token", "free only the hold with this `TOKEN`, as taglock ls prints it", func(text string) error {
		token = new(unescapeWord(strings.TrimSpace(text)))
		return nil
	})
	args, err := c.parse(flags, unlockHelp, args)
	if err != nil {
		return err
	}
	if len(args) != 1 || args[0] == "" {
		return usagef("it takes one key, as taglock ls prints it")
	}
	if err := server.open(c, args); err != nil {
		return err
	}
	defer server.client.Close()
	key := unescapeWord(args[0])
	shown := escapeWord(key)

	var lock redislocker.Info
	err = server.ask(func(ctx context.Context) (err error) {
		lock, err = redislocker.Inspect(ctx, server.client, key)
		return err
	})
	switch {
	case errors.Is(err, redislocker.ErrNotHeld):
		return notHeldf("nobody holds %s: give the whole key, with its prefix, as taglock ls prints it", shown)
	case err != nil:
		return err
	case len(lock.Holders) == 0:
		return fmt.Errorf("%s is another library's lock or is data, with no holder to name: it was left alone", shown)
	}
	if token != nil {
		lock.Holders = slices.DeleteFunc(lock.Holders, func(h redislocker.Holder) bool { return h.Token != *token })
		if len(lock.Holders) == 0 {
			return notHeldf("%s has no holder with that token: nothing was freed", shown)
		}
	}
	holder, err := c.choose(lock, *yes)
	if err != nil {
		return err
	}

	err = server.ask(func(ctx context.Context) error { return redislocker.Unlock(ctx, server.client, key, holder.Token) })
	if errors.Is(err, redislocker.ErrNotHeld) {
		return notHeldf("that hold of %s has ended meanwhile: nothing was freed", shown)
	}
	if err == nil {
		fmt.Fprintf(c.out, "Freed %s from %s\n", shown, process(holder))
	}
	return err
}

// choose shows the holders, and returns the one that the user agrees to free.
func (c console) choose(lock redislocker.Info, yes bool) (holder redislocker.Holder, err error) {
	fmt.Fprintf(c.err, "%s (%s, %d waiting) is held by\n", escapeWord(lock.Key), mode(lock), lock.Waiters)
	for i, h := range lock.Holders {
		fmt.Fprintf(c.err, "  %d. %s in %s, for %s, %s left, token %s\n",
			i+1, process(h), escapeText(h.Method), short(age(h, time.Now())), short(h.TTL), escapeWord(h.Token))
	}
	answers := bufio.NewScanner(c.in)
	ask := func(format string, args ...any) string {
		fmt.Fprintf(c.err, format, args...)
		if !answers.Scan() {
			fmt.Fprintln(c.err)
			return ""
		}
		return strings.ToLower(strings.TrimSpace(answers.Text()))
	}

	choice := 1
	if count := len(lock.Holders); count > 1 {
		if yes {
			return holder, usagef("the lock has %d holders: name one with -token", count)
		}
		if choice, _ = strconv.Atoi(ask("Which hold? [1-%d] ", count)); choice < 1 || choice > count {
			return holder, fmt.Errorf("no hold was chosen, so nothing was freed: answer with a number from 1 to %d, or add -token", count)
		}
	}
	holder = lock.Holders[choice-1]
	if yes {
		return holder, nil
	}
	if answer := ask("If %s is alive, its work may overlap the next holder's. Free its hold? [y/N] ", process(holder)); answer != "y" && answer != "yes" {
		return holder, errDeclined
	}
	return holder, nil
}
