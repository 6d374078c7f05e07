package lockertest_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/lockertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var plain = &lockers.Spec{Lease: time.Minute}

func take(t *testing.T, l lockers.Locker, keys ...string) *lockertest.Holder {
	t.Helper()
	h, err := lockertest.Acquire(t.Context(), l, plain, keys...)
	require.NoError(t, err)
	return h
}

func TestFakeConforms(t *testing.T) {
	t.Parallel()
	lockertest.Run(t, lockertest.Backend{
		Open:      func(*testing.T) lockers.Locker { return lockertest.NewFake() },
		InProcess: true,
		Fences:    true,
	})
}

func TestFakeRecordsKeys(t *testing.T) {
	fake := lockertest.NewFake()
	h := take(t, fake, "b", "a", "b")
	_, err := lockertest.Acquire(t.Context(), fake, plain, "a")
	require.ErrorIs(t, err, lockers.ErrBusy)
	require.Equal(t, []string{"a", "b", "a"}, fake.Keys())
	require.Equal(t, []string{"a", "b"}, fake.Held())

	require.NoError(t, h.Release())
	take(t, fake, "c").Abandon()
	require.Empty(t, fake.Held())
	fake.Reset()
	require.Empty(t, fake.Keys())
}

func TestFakeRefusesOnDemand(t *testing.T) {
	for want, force := range map[error]func(*lockertest.Fake, ...string){
		lockers.ErrBusy:        (*lockertest.Fake).ForceBusy,
		lockers.ErrUnavailable: (*lockertest.Fake).ForceDown,
	} {
		fake := lockertest.NewFake()
		patient := &lockers.Spec{Lease: time.Minute, Wait: lockers.Forever}
		force(fake, "b")
		_, err := lockertest.Acquire(t.Context(), fake, patient, "a", "b")
		require.ErrorIs(t, err, want)
		running := take(t, fake, "a")

		force(fake)
		_, err = lockertest.Acquire(t.Context(), fake, patient, "c")
		require.ErrorIs(t, err, want)
		require.NoError(t, running.Release())

		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		_, err = lockertest.Acquire(cancelled, fake, patient, "c")
		require.ErrorIs(t, err, context.Canceled)

		fake.Reset()
		require.NoError(t, take(t, fake, "a", "b", "c").Release())
	}
}

func TestFakeLosesOnDemand(t *testing.T) {
	fake := lockertest.NewFake()
	running, other := take(t, fake, "a", "b"), take(t, fake, "c")
	fake.ForceLost("b")
	require.ErrorIs(t, running.Cause(), lockers.ErrLost)
	require.ErrorIs(t, running.Release(), lockers.ErrLost)
	require.NoError(t, other.Cause())

	later := take(t, fake, "b")
	require.NoError(t, later.Cause())
	require.ErrorIs(t, later.Release(), lockers.ErrLost)

	fake.ForceLost()
	fake.Reset()
	require.ErrorIs(t, other.Release(), lockers.ErrLost)
	require.NoError(t, take(t, fake, "b").Release())
}
