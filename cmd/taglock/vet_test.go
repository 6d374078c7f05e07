package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIsVetTool(t *testing.T) {
	for args, want := range map[string]bool{
		"-V=full": true, "-flags": true, "/tmp/vet.cfg": true, "-json /tmp/vet.cfg": true,
		"": false, "-h": false, "vet ./...": false, "unlock app.cfg": false,
	} {
		assert.Equal(t, want, isVetTool(strings.Fields(args)), args)
	}
}

func TestVet(t *testing.T) {
	t.Parallel()
	const root = "../.."
	run := func(t *testing.T, dir, program string, args ...string) (string, int) {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir = dir
		out, err := cmd.CombinedOutput()
		require.NotNil(t, cmd.ProcessState, err)
		return string(out), cmd.ProcessState.ExitCode()
	}
	tool := filepath.Join(t.TempDir(), "taglock.exe")
	out, code := run(t, ".", "go", "build", "-o", tool, ".")
	require.Zero(t, code, out)

	t.Run("nothing on the examples", func(t *testing.T) {
		out, code := run(t, root, tool, "vet", "./examples/...")
		assert.Empty(t, out)
		assert.Zero(t, code)
	})

	t.Run("go vet carries facts between packages", func(t *testing.T) {
		out, code := run(t, root, "go", "vet", "-vettool="+tool, "./vet/testdata/app")
		assert.NotZero(t, code)
		assert.Regexp(t, `app.go:.*direct call at .*store.go:19`, out)
		assert.Contains(t, out, "used without a key here, but with one in guard")
		assert.NotContains(t, out, "no way to report", "that is for the package of the service to say")
	})

	t.Run("fix mends the current package", func(t *testing.T) {
		dir := t.TempDir()
		source := "package shop\n\ntype Shop struct {\n\tBuy func(id, qty int) error `lock:\"key=id\"`\n}\n"
		require.NoError(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module shop\n\ngo 1.26\n"), 0o600))
		require.NoError(t, os.WriteFile(filepath.Join(dir, "shop.go"), []byte(source), 0o600))
		out, code := run(t, dir, tool, "vet")
		assert.Equal(t, 3, code)
		assert.Contains(t, out, "write args=id,qty")

		out, code = run(t, dir, tool, "vet", "-fix")
		require.Zero(t, code, out)
		mended, err := os.ReadFile(filepath.Join(dir, "shop.go"))
		require.NoError(t, err)
		assert.Contains(t, string(mended), `lock:"key=id;args=id,qty"`)
		out, code = run(t, dir, tool, "vet")
		assert.Zero(t, code, out)
	})
}
