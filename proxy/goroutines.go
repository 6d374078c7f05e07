package proxy

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/petermattis/goid"
)

// goroutines finds the outermost call that each goroutine is in. A goroutine
// that has its slot to itself takes no mutex.
type goroutines [256]struct {
	first   atomic.Pointer[call]
	crowded atomic.Bool
	mu      sync.Mutex
	others  map[int64]*atomic.Pointer[call]
	_       [32]byte // one slot to a cache line
}

// enter returns the goroutine's outermost call, or records that c is it.
func (g *goroutines) enter(c *call) *call {
	s := &g[uint8(c.goroutine)]
	if first := s.first.Load(); first != nil && first.goroutine == c.goroutine {
		return first
	}
	c.home = &s.first
	if !s.crowded.Load() && s.first.CompareAndSwap(nil, c) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if home := s.others[c.goroutine]; home != nil {
		return home.Load()
	}
	if s.first.CompareAndSwap(nil, c) {
		return nil
	}
	if s.others == nil {
		s.others = map[int64]*atomic.Pointer[call]{}
		s.crowded.Store(true)
	}
	c.home = new(atomic.Pointer[call])
	c.home.Store(c)
	s.others[c.goroutine] = c.home
	return nil
}

// leave forgets an outermost call that has ended.
func (g *goroutines) leave(c *call) {
	s := &g[uint8(c.goroutine)]
	if c.home == &s.first {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.others, c.goroutine); len(s.others) == 0 {
		s.others = nil // maps never shrink
		s.crowded.Store(false)
	}
}

// calls yields every call in progress, nested ones too.
func (g *goroutines) calls(yield func(*call) bool) {
	var roots []*call
	for i := range g {
		s := &g[i]
		roots = append(roots[:0], s.first.Load())
		s.mu.Lock()
		for _, home := range s.others {
			roots = append(roots, home.Load())
		}
		s.mu.Unlock()
		for _, c := range roots {
			for ; c != nil; c = c.inner.Load() {
				if !yield(c) {
					return
				}
			}
		}
	}
}

// checkGoroutineID makes sure that goid, which reads the runtime's memory,
// matches this Go release. A wrong identity would let strangers re-enter.
func checkGoroutineID() error {
	stack := make([]byte, 64)
	stack = stack[:runtime.Stack(stack, false)]
	var id int64
	if _, err := fmt.Sscanf(string(stack), "goroutine %d", &id); err != nil || id != goid.Get() {
		return fmt.Errorf("github.com/petermattis/goid does not work with %s: upgrade it", runtime.Version())
	}
	return nil
}
