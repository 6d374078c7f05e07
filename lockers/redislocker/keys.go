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
	noPad     = "\x00\x00\x00\x00"
	padLen    = len(noPad)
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

// A side is a kind of key that belongs to a lock.
type side struct {
	suffix string
	// What each byte of a lock's checksum adds to that of its side key, which spares
	// a pass over the suffix.
	high, low [256]uint16
}

var queues, holders = newSide(queueSuffix), newSide(holdersSuffix)

func newSide(suffix string) func() *side {
	return sync.OnceValue(func() *side {
		s := &side{suffix: suffix}
		for i := range uint16(256) {
			s.high[i], s.low[i] = crc(i<<8, suffix+noPad), crc(i, suffix+noPad)^crc(0, suffix+noPad)
		}
		return s
	})
}

// key names the side key of the lock stored at key.
func (s *side) key(key string) string { return key + s.suffix + s.pad(key) }

// pad is the end of a side key's name, which puts it in its lock's slot.
// Braces could not do that for every key, nor keep the key at the front where
// ACL patterns look for it.
func (s *side) pad(key string) string {
	if _, tagged := hashTag(key); tagged {
		return pad(0, 0)
	}
	sum := crc(0, key)
	return pad(s.high[sum>>8]^s.low[uint8(sum)], sum)
}

// fenceKey names the counter for the lock stored at key. Locks share one if they
// agree up to the first colon and, on a Cluster, in their slot.
func fenceKey(key string, cluster bool) string {
	name := key[:strings.IndexByte(key, ':')+1] + fenceSuffix
	if _, tagged := hashTag(name); tagged || !cluster {
		return name + pad(0, 0)
	}
	return name + pad(crc(0, name+noPad), slot(key))
}

// pad returns the letters that move a name into slot, given its checksum with
// noPad for them. The checksum is linear, so one table serves all names.
func pad(sum, slot uint16) string {
	i := int(sum^slot) % slotCount * padLen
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
		sum = sum<<8 ^ crcTable[byte(sum>>8)^text[i]]
	}
	return sum
}

var crcTable = func() (table [256]uint16) {
	for i := range uint16(len(table)) {
		x := i ^ i>>4
		table[i] = x<<12 ^ x<<5 ^ x
	}
	return table
}()
