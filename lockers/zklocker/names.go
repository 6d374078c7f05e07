package zklocker

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/taglock/taglock/lockers"
)

// What this file spells is a stored format: releases must agree on it.

const (
	maxKeyName = 128
	maxRoot    = 512

	// firstSequence ends the name of a node that is created together with its parent.
	firstSequence = "0000000000"

	modeWrite  = "w"
	modeRead   = "r"
	modePermit = "p"
)

func parseRoot(root string) (string, error) {
	clean := path.Clean("/" + strings.TrimSpace(root))
	forbidden := func(r rune) bool { return !unicode.IsPrint(r) || r >= 0xfff0 }
	switch {
	case clean == "/" || strings.HasPrefix(clean+"/", "/zookeeper/"):
		return "", fmt.Errorf("root %q is ZooKeeper's own: name a node for the locks, such as /taglock", root)
	case len(clean) > maxRoot:
		return "", fmt.Errorf("root is %d bytes long: the limit is %d", len(clean), maxRoot)
	case strings.ContainsFunc(clean, forbidden):
		return "", fmt.Errorf("root %q has a character that ZooKeeper forbids: use a path such as /taglock", root)
	}
	return clean, nil
}

// keyName returns the name of the node that holds key's queue. No two keys share
// one: "%" and "~" appear only where this function puts them.
func keyName(key string) string {
	name := make([]byte, 0, maxKeyName+3)
	for i := 0; i < len(key) && len(name) <= maxKeyName; i++ {
		switch b := key[i]; {
		case 'a' <= b && b <= 'z', 'A' <= b && b <= 'Z', '0' <= b && b <= '9',
			b == ':', b == '-', b == '_', b == '.' && i > 0:
			name = append(name, b)
		default:
			name = fmt.Appendf(name, "%%%02X", b)
		}
	}
	if len(name) == 0 || len(name) > maxKeyName {
		sum := sha256.Sum256([]byte(key))
		name = append(name[:min(len(name), maxKeyName-1-2*len(sum))], '~')
		name = hex.AppendEncode(name, sum[:])
	}
	return string(name)
}

func modeOf(spec *lockers.Spec) string {
	switch {
	case spec.Read:
		return modeRead
	case spec.Permits > 1:
		return modePermit
	}
	return modeWrite
}

// An entry is a node in a key's queue, named MODE-TOKEN-SEQUENCE.
type entry struct {
	name, mode, token string
	sequence          int64
}

// parseEntry takes a name that it cannot read for a writer ahead of everyone,
// and a sequence number that has overflowed for one behind everyone.
func parseEntry(name string) entry {
	mode, rest, _ := strings.Cut(name, "-")
	token, digits, _ := strings.Cut(rest, "-")
	sequence, err := strconv.ParseInt(digits, 10, 32)
	switch {
	case err != nil:
		return entry{name: name, mode: modeWrite, sequence: -1}
	case sequence < 0:
		sequence = math.MaxInt32
	}
	return entry{name, mode, token, sequence}
}

// blockers returns none if own holds the lock, and otherwise entries of which at
// least one has to go before it can.
func blockers(own entry, permits int, queue []string) []entry {
	var ahead []entry
	for _, name := range queue {
		if e := parseEntry(name); e.sequence <= own.sequence && name != own.name {
			ahead = append(ahead, e)
		}
	}
	slices.SortFunc(ahead, func(a, b entry) int { return cmp.Compare(b.sequence, a.sequence) })
	for i, e := range ahead {
		if own.mode == modeWrite || e.mode != own.mode {
			return ahead[i : i+1]
		}
	}
	// Permits come back in any order, so the predecessor alone is not enough. But
	// there is no permit for own while any full set of entries is ahead of it.
	if own.mode == modePermit && len(ahead) >= permits {
		return ahead[:permits]
	}
	return nil
}
