// Package drain waits for work to end at shutdown.
package drain

import (
	"context"
	"time"
)

// Until reports whether idle returned true before ctx ended. It polls, so that
// the calls it waits for pay nothing to announce their end.
func Until(ctx context.Context, idle func() bool) bool {
	for pause := 100 * time.Microsecond; !idle(); pause = min(2*pause, 10*time.Millisecond) {
		select {
		case <-ctx.Done():
			return idle()
		case <-time.After(pause):
		}
	}
	return true
}
