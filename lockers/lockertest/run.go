package lockertest

import (
	"testing"
	"time"

	"github.com/taglock/taglock/lockers"
	"github.com/stretchr/testify/require"
)

// Run checks b against the contract of package lockers.
func Run(t *testing.T, b Backend) {
	l := b.Open(t)
	spec := &lockers.Spec{Lease: 30 * time.Second}
	h, err := Acquire(t.Context(), l, spec, "lock:first")
	require.NoError(t, err)
	_, err = Acquire(t.Context(), l, spec, "lock:first")
	require.ErrorIs(t, err, lockers.ErrBusy)
	require.NoError(t, h.Release())
	require.NoError(t, l.Close(t.Context()))
}
