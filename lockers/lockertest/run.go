package lockertest

import (
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/lockers"
)

// How many checks run at once. Each has up to four clients.
const (
	timedAtOnce = 16
	loadsAtOnce = 3
)

// A check is one subtest.
type check struct {
	name string
	run  func(*scene)
	mode lockers.Spec // what scene.long and scene.short start from
}

// Run checks b against the contract of package lockers, in subtests that use
// keys of their own. It takes about ten seconds.
//
// No subtest is skipped. One for a mode that the backend refuses checks the
// refusal, and those that need a field that b lacks are not started. Run cannot
// tell the backend's goroutines from others: look for leaks in TestMain.
func Run(t *testing.T, b Backend) {
	t.Helper()
	if b.Open == nil {
		t.Fatal("lockertest: Backend.Open is nil: set it to a function that returns a client")
	}
	if (len(b.Addrs) == 0) != (b.OpenAt == nil) {
		t.Fatal("lockertest: set both Backend.Addrs and Backend.OpenAt, or neither")
	}
	if !b.FixedLease || b.Lease <= 0 {
		b.Lease = max(b.Lease, time.Second)
	}
	// The checks that watch the clock come first, so that the loads do not delay them.
	runAll(t, b, timedChecks(b), timedAtOnce)
	runAll(t, b, loadChecks(), loadsAtOnce)
	// This one would keep the other loads waiting behind its keys.
	runAll(t, b, []check{{name: "TenThousandKeys", run: tenThousandKeys}}, 1)
}

// runAll does not use t.Parallel, which allows one sleeping test for each core.
func runAll(t *testing.T, b Backend, checks []check, atOnce int) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, c := range checks {
		group.Go(func() error {
			t.Run(c.name, func(t *testing.T) { play(t, b, c) })
			return nil
		})
	}
	_ = group.Wait() // failures go to t
}

var (
	fair    = lockers.Spec{Fair: true}
	read    = lockers.Spec{Read: true}
	permits = lockers.Spec{Permits: 3}
)

// inEveryMode repeats a check for each kind of lock.
func inEveryMode(name string, run func(*scene)) []check {
	return []check{
		{name: name, run: run},
		{name + "Fair", run, fair},
		{name + "Read", run, read},
		{name + "Permits", run, permits},
	}
}

// timedChecks lists the checks that mostly sleep, roughly the longest first.
func timedChecks(b Backend) []check {
	noRenew, hold := lockers.Spec{NoRenew: true}, lockers.Spec{Hold: b.Lease * 3 / 2}
	checks := inEveryMode("Renewal", renewal)
	if b.OpenAt != nil {
		checks = append(checks, []check{
			{"DeadFairWaiters", deadFairWaiters, fair},
			{"DeadReader", deadReader, read},
			{"DeadWaitingWriter", deadWaitingWriter, read},
			{"DeadPermitHolder", deadPermitHolder, permits},
			{"HoldThroughCrash", holdThroughCrash, hold},
			{name: "SwallowedRenewals", run: swallowedRenewals},
			{name: "OneRenewalFails", run: oneRenewalFails},
			{name: "LateGrant", run: lateGrant},
			{name: "CancelWhileGranted", run: cancelWhileGranted},
			{name: "GrantReplyDropped", run: grantReplyDropped},
			{name: "ReleaseReplyDropped", run: releaseReplyDropped},
			{name: "WaiterDisconnected", run: waiterDisconnected},
			{name: "StalledServer", run: stalledServer},
		}...)
	}
	if b.Delete != nil {
		checks = append(checks, inEveryMode("Deleted", deleted)...)
		checks = append(checks, []check{
			{name: "StaleRelease", run: staleRelease},
			{name: "KeyDeletedDuringWait", run: keyDeletedDuringWait},
		}...)
	}
	if !b.InProcess {
		checks = append(checks, check{"HoldThroughClose", holdThroughClose, hold})
	}
	checks = append(checks, []check{
		{name: "WaitOutlastsLease", run: waitOutlastsLease},
		{name: "KeysHeldAfterLongWait", run: keysHeldAfterLongWait},
		{"KeysHeldAfterLongWaitNoRenew", keysHeldAfterLongWait, noRenew},
		{name: "CloseTimesOut", run: closeTimesOut},
		{"NoRenew", hardLimit, noRenew},
		{"HoldThroughRelease", holdThroughRelease, hold},
		{"HoldNotAfterAbandon", holdNotAfterAbandon, lockers.Spec{Hold: time.Minute}},
		{"FairOrder", fairOrder, fair},
		{"ReadersShare", readersShare, read},
		{"WriterPreference", writerPreference, read},
		{"Permits", permitsLimit, permits},
		{name: "IndependentKeys", run: independentKeys},
		{name: "WaitForever", run: waitForever},
		{name: "LockOutlivesContext", run: lockOutlivesContext},
		{name: "ReleaseJustBeforeWait", run: releaseJustBeforeWait},
		{name: "WaitingCountsKeys", run: waitingCountsKeys},
		{name: "WaitingRefuses", run: waitingRefuses},
		{name: "NoInterruptAfterRelease", run: noInterruptAfterRelease},
		{name: "Fences", run: fences},
		{name: "CloseIdle", run: closeIdle},
		{name: "CloseDrains", run: closeDrains},
	}...)
	checks = append(checks, inEveryMode("Busy", busy)...)
	checks = append(checks, inEveryMode("Cancel", cancellation)...)
	return append(checks, inEveryMode("AllOrNone", allOrNone)...)
}

func loadChecks() []check {
	return append([]check{
		{name: "QuickCancelledCalls", run: quickCancelledCalls},
		{name: "Exclusion", run: exclusion},
		{"ExclusionFair", exclusion, fair},
		{name: "MixedModes", run: mixedModes},
		{name: "OverlappingKeys", run: overlappingKeys},
		{name: "NoStarvation", run: noStarvation},
	}, inEveryMode("OddKeys", oddKeys)...)
}
