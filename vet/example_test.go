package vet_test

import (
	"golang.org/x/tools/go/analysis/multichecker"
	"golang.org/x/tools/go/analysis/passes/copylock"

	"github.com/taglock/taglock/vet"
)

// The main function of a checker of your own.
func Example() {
	multichecker.Main(vet.Analyzer, copylock.Analyzer)
}
