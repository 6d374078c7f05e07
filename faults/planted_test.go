//go:build linux || darwin

package faults

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var planted = flag.Bool("planted", false, "run the harness on builds with planted bugs, and expect it to fail")

// An edit replaces text that occurs exactly once in a file of the product.
type edit struct{ file, old, new string }

const (
	redisScript = "lockers/redislocker/batch.lua"
	engineClaim = "lockers/engine/claim.go"
	engineLane  = "lockers/engine/lane.go"
)

var plantedBugs = []struct {
	name, deployment string
	caughtAs         string
	edits            []edit
}{
	{"no renewal", "redis", neverRenewed, []edit{
		{engineClaim, "func (c *claim) renew(now instant) {", "func (c *claim) renew(now instant) {\nif c.renewAt = now.add(time.Hour); true { return }"},
	}},
	{"renewal that extends nothing", "redis", overlapped, []edit{
		{redisScript, "owner == token and call('PEXPIRE', key, ttl) or 0", "1"},
	}},
	{"release with no token check", "redis", overlapped, []edit{
		{redisScript, "  elseif owner == token then\n    call('DEL', key)", "  elseif held == 'write' then\n    call('DEL', key)"},
	}},
	{"shared value that overwrites a lock", "redis", overlapped, []edit{
		{redisScript, "pcall('COPY', model, KEYS[k])", "pcall('COPY', model, KEYS[k], 'REPLACE')"},
	}},
	{"hand-off after a loss", "redis", overlapped, []edit{
		{engineLane, " || h.lost != nil", ""},
		{engineLane, "if c.inDoubt() || c.deadline.sub(now) < c.span/2 || c.turnIsOver(now) {",
			"if c.handOffs >= maxHandOffs || !c.lost && (c.inDoubt() || c.deadline.sub(now) < c.span/2 || c.turnIsOver(now)) {"},
	}},
	{"loss that leaves the context alive", "redis", overlapped, []edit{
		{engineClaim, "h.caller.Interrupt(cause)", ""},
	}},
	{"fence that stands still", "redis", updateLost, []edit{
		{redisScript, "math.max((call('GET', counter) or 0) + 1, micros)", "1"},
	}},
	{"fences that start again after a restart", "redis", fenceFell, []edit{
		{redisScript, "or 0) + 1, micros)", "or 0) + 1, 0)"},
	}},
	{"queue that never expires", "redis", leftBehind, []edit{
		{redisScript, "if call('PTTL', queue) < place then call('PEXPIRE', queue, place) end", ""},
	}},
	{"lock that outlasts its lease", "redis", stillTaken, []edit{
		{redisScript, "owner == token and call('PEXPIRE', key, ttl)", "owner == token and call('PEXPIRE', key, ttl * 4)"},
	}},
	{"release that grants a permit too many", "redis", overlapped, []edit{
		{redisScript, "room = shares(mode, held) and count < limit(mode)", "room = shares(mode, held) and count <= limit(mode)"},
	}},
	{"permit that is passed on and also freed", "redis", overlapped, []edit{
		{redisScript, "  local left = call('PTTL', key)\n  grant(",
			"  if owner ~= select(2, parse(donor)) then return drop(holders, (holder(donor))) and 1 end\n  local left = call('PTTL', key)\n  grant("},
	}},
	{"one permit too many", "postgres", overlapped, []edit{
		{"lockers/pglocker/schema.sql", "AND n < wanted", "AND n <= wanted"},
	}},
	{"minority taken for a majority", "redlock", overlapped, []edit{
		{"lockers/redlocker/poll.go", "return p.yes >= p.majority()", "return p.yes >= 1"},
	}},
}

// TestPlanted always checks that the bugs still apply to the product. With
// -planted it also builds each one, and expects the harness to catch it.
func TestPlanted(t *testing.T) {
	for _, bug := range plantedBugs {
		t.Run(bug.name, func(t *testing.T) {
			overlay := plant(t, bug.edits)
			if !*planted {
				return
			}
			harness := filepath.Join(t.TempDir(), "harness")
			out, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", overlay, "-o", harness).CombinedOutput()
			require.NoError(t, err, "%s", out)

			// Some bugs show only when a fault meets a body of the right length.
			for try := range uint64(plantedTries) {
				out, err = exec.Command(harness, "-test.v", "-test.run", "^TestFaults$/^"+bug.deployment+"$",
					"-long", "-rounds=3", fmt.Sprint("-seed=", *seed+try)).CombinedOutput()
				if _, finding, caught := strings.Cut(string(out), bug.caughtAs); err != nil && caught {
					finding, _, _ = strings.Cut(finding, "\n")
					t.Logf("caught in run %d: %s%.100s", try+1, bug.caughtAs, finding)
					return
				}
			}
			t.Fatalf("the harness did not report %q:\n%s", bug.caughtAs, out)
		})
	}
}

// plant writes edited copies of the product's files, and returns the overlay that
// makes the go command use them.
func plant(t *testing.T, edits []edit) string {
	dir, copies := t.TempDir(), map[string]string{}
	for _, e := range edits {
		original, err := filepath.Abs(filepath.Join("..", e.file))
		require.NoError(t, err)
		from, edited := copies[original]
		if !edited {
			from, copies[original] = original, filepath.Join(dir, strings.ReplaceAll(e.file, "/", "_"))
		}
		text, err := os.ReadFile(from)
		require.NoError(t, err)
		require.Equal(t, 1, strings.Count(string(text), e.old),
			"%s must contain %q exactly once: update this bug in planted_test.go to fit the code", e.file, e.old)
		require.NoError(t, os.WriteFile(copies[original], []byte(strings.Replace(string(text), e.old, e.new, 1)), 0o600))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": copies})
	require.NoError(t, err)
	path := filepath.Join(dir, "overlay.json")
	require.NoError(t, os.WriteFile(path, overlay, 0o600))
	return path
}

// plantedTries is how many runs a bug may escape before that is a failure.
const plantedTries = 4
