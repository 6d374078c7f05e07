package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type outcome struct {
	code     int
	out, err string
}

// invoke runs the command with no environment but env.
func invoke(env map[string]string, in io.Reader, args ...string) outcome {
	var out, err strings.Builder
	code := console{in, &out, &err, func(name string) string { return env[name] }}.run(args)
	return outcome{code, out.String(), err.String()}
}

func TestHelp(t *testing.T) {
	for _, args := range [][]string{{"-h"}, {"help"}, {"gen", "-h"}, {"LS", "x", "--help"}, {"help", "unlock"}} {
		got := invoke(nil, nil, args...)
		assert.Equal(t, exitOK, got.code, args)
		assert.Contains(t, got.out, "Usage: taglock", args)
	}
}

func TestWrongCommandLinesShowNoPassword(t *testing.T) {
	const url = "redis://user:hunter2@127.0.0.1:0" // never dialled: the port is refused first
	for want, args := range map[string][]string{
		"Usage":            {},
		"not a command":    {url},
		"not defined: -x":  {"gen", "-x"},
		"no server":        {"ls"},
		"put -url before":  {"ls", url},
		"goes after -url":  {"ls", "-url:" + url},
		"a wrong value":    {"ls", "-timeout", url},
		"must be positive": {"ls", "-url", url, "-timeout=0"},
		"invalid Redis":    {"ls", "-url", url},
		"one pattern":      {"ls", "a", "--", "-b", "-c"},
		"one key":          {"unlock", "-yes"},
	} {
		got := invoke(nil, nil, args...)
		assert.Equal(t, exitUsage, got.code, args)
		assert.Contains(t, got.err, want)
		assert.NotContains(t, got.out+got.err, "hunter2")
	}
}

func TestGenAndCheck(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("go.mod", []byte("module example.com/shop\n\ngo 1.26\n"), 0o644))
	require.NoError(t, os.WriteFile("shop.go", []byte("package shop\ntype Shop struct{ Buy func() error `lock:\"\"` }"), 0o644))

	got := invoke(nil, nil, "gen", "./...", "-check")
	assert.Equal(t, exitFailed, got.code)
	assert.Contains(t, got.out, string(filepath.Separator)+"taglock_gen.go is missing or stale")
	assert.NoFileExists(t, "taglock_gen.go")

	assert.Equal(t, outcome{}, invoke(nil, nil, "gen"))
	assert.FileExists(t, "taglock_gen.go")
	assert.Equal(t, outcome{}, invoke(nil, nil, "gen", "-check", "./..."))
}
