// Package lockertest holds the conformance suite that every [lockers.Locker]
// must pass ([Run]), a way to take locks without the proxy ([Acquire]), and a
// Locker for the unit tests of services that lock ([Fake]).
package lockertest

import (
	"testing"
	"time"

	"github.com/taglock/taglock/lockers"
)

// A Backend tells [Run] how to reach the store under test. Only Open is
// required; each further field that is set adds checks. The functions are called
// from several goroutines at once.
type Backend struct {
	// Open returns a new client of the store, as another process would have. The
	// suite closes it, before any clean-up that Open registered with t.
	Open func(t *testing.T) lockers.Locker

	// InProcess is true if the Locker is itself the store. Open is then called
	// once for each check, and its result stands for all of that check's clients.
	InProcess bool

	// Lease is the shortest lease that the backend takes. Checks that wait for a
	// lease to run out use it, or one second if that is longer and the lease is not
	// fixed, so that a busy machine does not fail them.
	Lease time.Duration

	// FixedLease is true if the backend takes no lease but Lease, as when it is a
	// session's timeout. Otherwise checks that need no expiry use a long one.
	FixedLease bool

	// Fences is true if [lockers.Lock.Fence] works. If false, it must fail.
	Fences bool

	// Addrs are the TCP addresses of the store's servers, and OpenAt is Open with
	// those addresses replaced one for one. With both, the suite puts relays in
	// between that delay, swallow and cut the traffic.
	Addrs  []string
	OpenAt func(t *testing.T, addrs []string) lockers.Locker

	// Delete removes the lock on key from the store, and tells nobody.
	Delete func(t *testing.T, key string)

	// Leftovers lists what the store has for keys that start with prefix: holds,
	// waiters and anything else that should end with the locks. The prefix is made
	// of letters, digits and colons.
	Leftovers func(t *testing.T, prefix string) []string
}
