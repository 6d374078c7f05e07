package redlocker

import (
	"context"
	"runtime"
	"sync"

	"github.com/taglock/taglock/lockers/internal/redisx"
)

// maxTrips is how many round trips a convoy has under way. A server's two convoys
// fit in go-redis's pool for pipelines.
const maxTrips = 4

// A convoy lets calls that come at the same time share a round trip.
// The engine's batches cannot do that: each would move at the pace of its
// slowest majority, and redislock makes one blocking call at a time.
type convoy struct {
	node    *redisx.Node
	durable bool
	trips   chan struct{} // a semaphore

	mu   sync.Mutex
	next *trip
}

type trip struct {
	calls       []*redisx.Call
	done        chan struct{}
	unconfirmed error
}

func newConvoy(node *redisx.Node, durable bool) *convoy {
	return &convoy{node: node, durable: durable, trips: make(chan struct{}, maxTrips)}
}

// run is [redisx.Node.Run] for one call. A trip's first passenger drives it.
func (c *convoy) run(ctx context.Context, call *redisx.Call) error {
	c.mu.Lock()
	if t := c.next; t != nil {
		t.calls = append(t.calls, call)
		c.mu.Unlock()
		<-t.done
		return t.unconfirmed
	}
	t := &trip{calls: []*redisx.Call{call}, done: make(chan struct{})}
	c.next = t
	c.mu.Unlock()

	c.trips <- struct{}{}
	runtime.Gosched() // callers that are ready to run join this trip
	c.mu.Lock()
	c.next = nil
	c.mu.Unlock()
	t.unconfirmed = c.node.Run(ctx, c.durable, t.calls...)
	<-c.trips
	close(t.done)
	return t.unconfirmed
}
