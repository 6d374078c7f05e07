package main

import (
	"os"
	"slices"
	"strings"

	"golang.org/x/tools/go/analysis/singlechecker"

	"github.com/taglock/taglock/vet"
)

// isVetTool reports whether args are those that go vet gives to its -vettool: a
// question about the tool, or flags and the file that describes one package.
func isVetTool(args []string) bool {
	if len(args) == 0 {
		return false
	}
	first, last := args[0], args[len(args)-1]
	return first == "-flags" || first == "-V=full" || strings.HasSuffix(last, ".cfg") && (len(args) == 1 || isFlag(first))
}

func isFlag(arg string) bool { return strings.HasPrefix(arg, "-") }

// runVet runs the analyzer. The standard driver reads os.Args and ends the
// process itself: with 3 if there are reports, and 1 if it could not do its work.
func runVet(args []string) int {
	if !isVetTool(args) && !slices.ContainsFunc(args, func(arg string) bool { return !isFlag(arg) }) {
		args = append(slices.Clip(args), ".")
	}
	os.Args = append(os.Args[:1:1], args...)
	singlechecker.Main(vet.Analyzer)
	return 0
}
