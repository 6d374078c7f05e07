package zklocker

import (
	"sync"

	"github.com/taglock/taglock/lockers/engine"
)

// watches records which waiters want to hear of which nodes. A watch cannot be
// removed, so a session sets at most one on a node, however many waiters come and
// go, and only on an entry of a queue, whose deletion ends it.
type watches struct {
	host engine.Host

	mu     sync.Mutex
	byPath map[string]map[*claim]struct{}
}

func newWatches(host engine.Host) *watches {
	return &watches{host: host, byPath: map[string]map[*claim]struct{}{}}
}

// add reports whether the caller has to set the watch, or else to call fire.
func (w *watches) add(path string, c *claim) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	waiters, watched := w.byPath[path]
	if !watched {
		waiters = map[*claim]struct{}{}
		w.byPath[path] = waiters
	}
	waiters[c] = struct{}{}
	c.watching = append(c.watching, path)
	return !watched
}

// remove undoes every add for c.
func (w *watches) remove(c *claim) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, path := range c.watching {
		delete(w.byPath[path], c)
	}
	c.watching = nil
}

// fire wakes those who wait for path, which is no longer watched.
func (w *watches) fire(path string) {
	w.mu.Lock()
	waiters := w.byPath[path]
	delete(w.byPath, path)
	w.mu.Unlock()
	for c := range waiters {
		c.asleep.Store(nil)
		w.host.Notify(c.token)
	}
}
