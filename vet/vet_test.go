package vet_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/analysis/analysistest"

	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/proxy"
	"github.com/taglock/taglock/vet"
	"github.com/taglock/taglock/vet/testdata/refused"
)

// anyFacts spares the test data from spelling out facts: the reports that rest on
// them are checked instead.
type anyFacts struct{ *testing.T }

func (t anyFacts) Errorf(format string, args ...any) {
	if message := fmt.Sprintf(format, args...); !strings.Contains(message, ": unexpected fact: ") {
		t.Error(message)
	}
}

// One run serves every check, as loading the packages takes nearly all the time.
func TestAnalyzer(t *testing.T) {
	packages, err := filepath.Glob("testdata/*")
	require.NoError(t, err)
	for i, dir := range packages {
		packages[i] = "./vet/" + filepath.ToSlash(dir)
	}
	results := analysistest.RunWithSuggestedFixes(anyFacts{t}, "..", vet.Analyzer, packages...)
	reports := map[string][]string{}
	for _, result := range results {
		name := result.Action.Package.Name
		reports[name] = nil
		for _, d := range result.Action.Diagnostics {
			reports[name] = append(reports[name], "taglock: "+d.Message)
		}
	}
	require.Len(t, reports, 10)

	t.Run("start-up refuses the same mistakes in the same words", func(t *testing.T) {
		b, err := proxy.NewBuilder(memlocker.New())
		require.NoError(t, err)
		defer b.Close(t.Context())
		err = refused.Start(b)
		require.Error(t, err)
		assert.ElementsMatch(t, strings.Split(err.Error(), "\n"), reports["refused"])
	})
}
