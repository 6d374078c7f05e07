package redislocker

import (
	"strings"
	"sync"
)

// The names on this page are a stored format: see docs/redis.md.
const (
	// marker is in the name of every key that is not a lock at its own name.
	marker        = "#taglock:"
	queueSuffix   = marker + "queue:"
	holdersSuffix = marker + "holders:"
	fenceSuffix   = marker + "fence:"
	// escapeSuffix follows a user's key that contains the marker. No side key
	// ends with it, so no user's key can name one.
	escapeSuffix = marker + "lock"

	slotCount = 16384
	padLen    = 4
)

// lockKey is the Redis key that stores the lock on key.
func lockKey(key string) string {
	if strings.Contains(key, marker) {
		return key + escapeSuffix
	}
	return key
}

// userKey undoes lockKey. It reports false for a side key.
func userKey(stored string) (string, bool) {
	if key, escaped := strings.CutSuffix(stored, escapeSuffix); escaped {
		return key, strings.Contains(key, marker)
	}
	return stored, !strings.Contains(stored, marker)
}

// sideKey names a key that belongs to the lock stored at key.
func sideKey(key, suffix string) string {
	return key + suffix + sidePad(key, suffix)
}

// sidePad is the end of a side key's name, which puts it in its lock's slot.
// Braces could not do that for every key, nor keep the key at the front where
// ACL patterns look for it.
func sidePad(key, suffix string) string {
	if _, tagged := hashTag(key); tagged {
		return pad(0, 0)
	}
	sum := crc(0, key)
	return pad(crc(sum, suffix), sum%slotCount)
}

// fenceKey names the counter for the lock stored at key. Locks share one if they
// agree up to the first colon and, on a Cluster, in their slot.
func fenceKey(key string, cluster bool) string {
	name := key[:strings.IndexByte(key, ':')+1] + fenceSuffix
	if _, tagged := hashTag(name); tagged || !cluster {
		return name + pad(0, 0)
	}
	return name + pad(crc(0, name), slot(key))
}

// pad returns the letters that move a name with checksum sum into slot. The
// checksum is linear, so one table serves all names.
func pad(sum, slot uint16) string {
	i := int(crc(sum, "\x00\x00\x00\x00")^slot) % slotCount * padLen
	return pads()[i : i+padLen]
}

// pads has, for each slot, the alphabetically first four letters that hash to it.
var pads = sync.OnceValue(func() string {
	table := make([]byte, slotCount*padLen)
	for n, left := 0, slotCount; left > 0; n++ {
		word := [padLen]byte{'a' + byte(n/(26*26*26)), 'a' + byte(n/(26*26)%26), 'a' + byte(n/26%26), 'a' + byte(n%26)}
		if entry := table[int(crc(0, string(word[:]))%slotCount)*padLen:]; entry[0] == 0 {
			copy(entry, word[:])
			left--
		}
	}
	return string(table)
})

// slot is the Cluster slot of a Redis key.
func slot(key string) uint16 {
	tag, _ := hashTag(key)
	return crc(0, tag) % slotCount
}

// hashTag returns the part of key that decides its slot, and whether that is a
// part in braces.
func hashTag(key string) (string, bool) {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag, true
	}
	return key, false
}

// crc continues the CRC-16/XMODEM checksum sum over text.
func crc(sum uint16, text string) uint16 {
	for i := range len(text) {
		x := sum>>8 ^ uint16(text[i])
		x ^= x >> 4
		sum = sum<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return sum
}
