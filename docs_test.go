package taglock_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	goBlock = regexp.MustCompile("(?s)```go\r?\n(.*?)```")
	link    = regexp.MustCompile(`\]\(([^)#: ]+)(#[^)]*)?\)`)
)

// files returns the text of the repository's files with the given extension.
func files(t *testing.T, extension string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" {
			return fs.SkipDir
		}
		if err != nil || filepath.Ext(path) != extension {
			return err
		}
		text, err := os.ReadFile(path)
		texts[path] = string(text)
		return err
	}))
	return texts
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestSnippetsAreCompiledCode(t *testing.T) {
	var source strings.Builder
	for _, text := range files(t, ".go") {
		source.WriteString(squeeze(text) + "\n")
	}
	for path, text := range files(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			assert.True(t, strings.Contains(source.String(), squeeze(block[1])), "%s has a snippet that is in no Go file:\n%s", path, block[1])
		}
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	for path, text := range files(t, ".md") {
		for _, target := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(path), target[1]))
			assert.NoError(t, err, path)
		}
	}
}

func TestProgramsLinkOnlyWhatTheyImport(t *testing.T) {
	heavy := []string{"redis", "jackc/pgx", "zookeeper", "opentelemetry", "go.uber.org/fx", "database/sql", "x/tools", "net/http"}
	for packages, want := range map[string][]string{
		"./proxy ./lockers/memlocker": nil,
		"./lockers/zklocker":          {"zookeeper"},
	} {
		deps, err := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps"}, strings.Fields(packages)...)...).Output()
		require.NoError(t, err)
		var linked []string
		for _, name := range heavy {
			if strings.Contains(string(deps), name) {
				linked = append(linked, name)
			}
		}
		assert.Equal(t, want, linked, packages)
	}
}
