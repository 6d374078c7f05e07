package switchlocker

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// maxSkew is how long Fence waits for one backend's fences to pass another's.
// Those that count microseconds of wall time differ only by their clocks.
const maxSkew = time.Second

// ErrFence is the error of a Fence that might be below an earlier holder's,
// because the backends before and after a switch count differently.
var ErrFence = errors.New("fences cannot be promised to rise across the switch of backends")

// Fence implements [lockers.Lock].
func (c *call) Fence(ctx context.Context) (int64, error) {
	var legs []*leg
	c.l.mu.Lock()
	for _, g := range c.legs {
		if !g.backend.dropped {
			legs = append(legs, g)
		}
	}
	floor := c.l.current.floor
	c.l.mu.Unlock()

	var (
		fence int64
		err   error
	)
	switch len(legs) {
	case 0: // the call has ended, and the result is discarded
		return 0, ErrFence
	case 1:
		fence, err = legs[0].fenceAbove(ctx, floor)
	default:
		fence, err = fenceOnBoth(ctx, legs[0], legs[1], floor)
	}
	for err == nil {
		if highest := c.l.highestFence.Load(); fence <= highest || c.l.highestFence.CompareAndSwap(highest, fence) {
			return fence, nil
		}
	}
	return 0, err
}

// fenceOnBoth returns a fence of the old backend that lies between two of the new
// one. So it is in order with the holders before and after it, whichever of the
// backends they use.
func fenceOnBoth(ctx context.Context, old, next *leg, floor int64) (int64, error) {
	before, err := next.Fence(ctx)
	if err != nil {
		return 0, err
	}
	fence, err := old.fenceAbove(ctx, max(floor, before))
	if err != nil {
		return 0, err
	}
	_, err = next.fenceAbove(ctx, fence)
	return fence, err
}

// fenceAbove draws fences until one is above floor. With no floor, any will do.
func (g *leg) fenceAbove(ctx context.Context, floor int64) (int64, error) {
	giveUp := time.Now().Add(maxSkew)
	for {
		fence, err := g.Fence(ctx)
		if err != nil || floor == 0 || fence > floor {
			return fence, err
		}
		if fence <= floor-time.Until(giveUp).Microseconds() {
			return 0, fmt.Errorf("%w: one backend gave %d, and the other may have reached %d", ErrFence, fence, floor)
		}
		select {
		case <-time.After(max(time.Duration(floor-fence)*time.Microsecond, time.Millisecond)):
		case <-ctx.Done():
			return 0, context.Cause(ctx)
		}
	}
}
