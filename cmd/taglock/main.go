// Taglock generates and checks code for lock-tagged structs, and inspects and
// frees locks in Redis. Run it without arguments for a list of its commands.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/redis/go-redis/v9/logging"
)

const usage = `Usage: taglock COMMAND [flags] [arguments]

  gen      write typed wrappers and adapters for tagged structs
  vet      report mistakes in lock tags and their use
  ls       list the locks held in Redis
  unlock   free one hold of a lock in Redis

Run "taglock COMMAND -h" for a command's flags.
`

// Exit codes.
const (
	exitOK = iota
	exitFailed
	exitUsage
	exitNotHeld
)

// A console is the process's surroundings.
type console struct {
	in       io.Reader
	out, err io.Writer
	getenv   func(string) string
}

// A usageError is a mistake on the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// A notHeldError says that there was nothing to unlock.
type notHeldError struct{ error }

func notHeldf(format string, args ...any) error { return notHeldError{fmt.Errorf(format, args...)} }

func main() {
	logging.Disable() // go-redis would log each failure that it also returns
	if isVetTool(os.Args[1:]) {
		os.Exit(runVet(os.Args[1:]))
	}
	os.Exit(console{os.Stdin, os.Stdout, os.Stderr, os.Getenv}.run(os.Args[1:]))
}

func (c console) run(args []string) int {
	if len(args) == 0 {
		fmt.Fprint(c.err, usage)
		return exitUsage
	}
	var err error
	command := strings.ToLower(args[0])
	switch args = args[1:]; command {
	case "gen":
		err = c.gen(args)
	case "vet":
		return runVet(args)
	case "ls":
		err = c.ls(args)
	case "unlock":
		err = c.unlock(args)
	case "help", "-h", "-help", "--help":
		if len(args) > 0 && command == "help" {
			return c.run([]string{args[0], "-h"})
		}
		fmt.Fprint(c.out, usage)
	default: // not quoted: it may be a URL with a password
		fmt.Fprint(c.err, "taglock: the first argument is not a command\n\n", usage)
		return exitUsage
	}
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return exitOK
	}
	fmt.Fprintf(c.err, "taglock %s: %v\n", command, err)
	if _, ok := errors.AsType[usageError](err); ok {
		fmt.Fprintf(c.err, "Run \"taglock %s -h\" for help.\n", command)
		return exitUsage
	}
	if _, ok := errors.AsType[notHeldError](err); ok {
		return exitNotHeld
	}
	return exitFailed
}

// parse reads flags wherever they are before a "--", and returns the rest.
func (c console) parse(flags *flag.FlagSet, help string, args []string) (rest []string, err error) {
	flags.SetOutput(io.Discard)
	for len(args) > 0 {
		if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
			fmt.Fprint(c.out, help, "\nFlags:\n")
			flags.SetOutput(c.out)
			flags.PrintDefaults()
			return nil, err
		} else if err != nil && strings.ContainsAny(err.Error(), "@/") { // it quotes what may be a password
			return nil, usagef("a flag is unknown or has a wrong value: a URL goes after -url and a space")
		} else if err != nil {
			return nil, usageError{err}
		}
		left := flags.Args()
		if read := len(args) - len(left); len(left) == 0 || read > 0 && args[read-1] == "--" {
			return append(rest, left...), nil
		}
		rest, args = append(rest, left[0]), left[1:]
	}
	return rest, nil
}
