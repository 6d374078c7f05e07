package main

import (
	"errors"
	"flag"
	"fmt"

	"github.com/taglock/taglock/internal/gen"
)

const genHelp = `Usage: taglock gen [-check] [-tags LIST] [packages]

Gen writes taglock_gen.go for each package that has lock-tagged structs, or for
the current one if none is named. With that file, calls need no reflection and
keys can use the parameter names of the source. Run it from a Go file with

  //go:generate go tool taglock gen

Comments directly above a struct ask for more, or less:

  //taglock:adapter [name=NAME] [embed=pkg.Type]   a type with real methods
  //taglock:reflect                                no wrappers for this struct
`

func (c console) gen(args []string) error {
	var cfg gen.Config
	flags := flag.NewFlagSet("gen", flag.ContinueOnError)
	check := flags.Bool("check", false, "write nothing, and exit with 1 if a generated file is missing, stale or left over")
	flags.StringVar(&cfg.Tags, "tags", "", "build tags, as a comma-separated `list`")
	patterns, err := c.parse(flags, genHelp, args)
	if err != nil {
		return err
	}
	if len(patterns) == 0 {
		patterns = []string{"."}
	}
	plan, err := gen.Prepare(cfg, patterns...)
	if err != nil {
		return err
	}
	for _, note := range plan.Notes {
		fmt.Fprintln(c.err, note)
	}
	for _, change := range plan.Changes {
		switch {
		case !*check:
			if err := change.Apply(); err != nil {
				return err
			}
		case change.Content == nil:
			fmt.Fprintln(c.out, change.Path, "is no longer needed")
		default:
			fmt.Fprintln(c.out, change.Path, "is missing or stale")
		}
	}
	if *check && len(plan.Changes) > 0 {
		return errors.New("generated code is out of date: run taglock gen without -check")
	}
	return nil
}
