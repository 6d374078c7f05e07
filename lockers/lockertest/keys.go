package lockertest

import (
	"fmt"
	"strings"
	"time"

	"github.com/taglock/taglock/lockers"
)

// This file checks requests for several keys, and keys that a store may misread.

const (
	maxKeyLen = 4096
	maxKeys   = 10_000
)

func allOrNone(s *scene) {
	keys := []string{s.key + "a", s.key + "b", s.key + "c"}
	holder := s.take(s.rival, s.plain(0), keys[1])
	for _, wait := range []time.Duration{0, settle} {
		s.ask(s.us, s.long(wait), keys...).fails(lockers.ErrBusy)
		s.free(patience, keys[0], keys[2])
	}
	holder.release()

	all := s.take(s.us, s.long(patience), keys...)
	for _, key := range keys {
		s.taken(key)
	}
	all.release()
	s.free(0, keys...)
}

func keysHeldAfterLongWait(s *scene) {
	a, b := s.key+"a", s.key+"b"
	holder := s.take(s.rival, s.plain(0), b)
	waiter := s.ask(s.us, s.short(patience), a, b).waitsFor(1).pending(s.b.Lease * 5 / 4)
	holder.release()
	waiter.granted()
	s.taken(a)
	waiter.release()
}

func tenThousandKeys(s *scene) {
	keys := make([]string, maxKeys)
	for i := range keys {
		keys[i] = fmt.Sprintf("%s%05d", s.key, i)
	}
	// Not s.take: a slow store may need longer than the suite's usual patience.
	holder := s.ask(s.us, s.long(time.Minute), keys...)
	happens(holder.done, time.Minute)
	holder.granted()
	probes := []string{keys[0], keys[maxKeys/2], keys[maxKeys-1]}
	for _, key := range probes {
		s.taken(key)
	}
	s.NoError(holder.Cause(), "the holder was interrupted")
	s.NotErrorIs(holder.giveBack(holder.lock.Release), lockers.ErrLost) // it may be slow to confirm
	s.free(patience, probes...)
}

// oddKeys holds all of the keys at once, so two that a store confuses show as busy.
func oddKeys(s *scene) {
	long := strings.Repeat("x", maxKeyLen-len(s.prefix)-1)
	var keys []string
	for _, text := range []string{
		"a", "A", "a ", "a\x00", "a\x00b", "\xff", "\xfe", "\ufffd", "\u00e9", "e\u0301", "\U0001F512", "a\r\nb",
		long + "1", long + "2", "{a}b", "{a}", "{}", "}x", "{", "a/b", "a%2Fb", "a//b", "a/", "/", "/.", "/..", ".", "..",
		`'`, `"`, `\`, `'); --`, "]]", "*", "%", "_", "$1",
	} {
		keys = append(keys, s.prefix+text)
	}
	var holders []*call
	for _, key := range keys {
		holders = append(holders, s.ask(s.us, s.long(0), key))
	}
	for i, holder := range holders {
		s.NoError(holder.result(), "key %.60q", keys[i])
		s.ErrorIs(s.ask(s.rival, s.plain(0), keys[i]).result(), lockers.ErrBusy, "key %.60q", keys[i])
	}
	for _, holder := range holders {
		holder.release()
	}
	s.free(0, keys...)

	// A user may choose no prefix. Other checks share these keys, hence the wait.
	s.take(s.us, s.long(patience), ".", "..", "/", "{}", "}x").release()
}
