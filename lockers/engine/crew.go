package engine

import (
	"sync"
	"time"
)

// A crew counts background goroutines. Unlike a [sync.WaitGroup], it can be
// waited for with a time limit, and while more are being started.
type crew struct {
	mu      sync.Mutex
	running int
	idle    chan struct{} // made by wait
}

func (c *crew) Go(work func()) {
	c.mu.Lock()
	c.running++
	c.mu.Unlock()
	go func() {
		work()
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.running--; c.running == 0 && c.idle != nil {
			close(c.idle)
			c.idle = nil
		}
	}()
}

func (c *crew) wait(limit time.Duration) {
	c.mu.Lock()
	if c.running == 0 {
		c.mu.Unlock()
		return
	}
	idle := make(chan struct{})
	c.idle = idle
	c.mu.Unlock()
	within(limit, idle)
}
