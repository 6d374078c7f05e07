package engine_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/lockertest"
)

func TestImpatientCallersDoNotOpenTheBreaker(t *testing.T) {
	bubble(t, func(t *testing.T, l *engine.Locker, link *link) {
		link.set(latency(80 * time.Millisecond))
		for i := range 30 {
			ctx, cancel := context.WithTimeout(t.Context(), 60*time.Millisecond)
			_, err := lockertest.Acquire(ctx, l, plain(), fmt.Sprint(i))
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded)
		}
		require.NoError(t, take(t, l, plain(), "k").Release())
	})
}
