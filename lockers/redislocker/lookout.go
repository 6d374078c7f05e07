package redislocker

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

// lookouts have the holds check themselves when a Cluster's node goes away and
// when it comes back, perhaps empty. The inbox would see that of one node only.
type lookouts struct {
	host   engine.Host
	ctx    context.Context
	stop   context.CancelFunc
	byAddr sync.Map // of *lookout
}

type lookout struct {
	posted atomic.Bool
	down   atomic.Bool
}

func (ls *lookouts) start(host engine.Host) {
	ls.host = host
	ls.ctx, ls.stop = context.WithCancel(context.Background())
}

// post watches node until its connection breaks. Only the next op for the node
// posts a lookout again, so one that has left the Cluster is not dialled for ever.
func (ls *lookouts) post(node *redisx.Node) {
	addr := node.Client().Options().Addr
	entry, known := ls.byAddr.Load(addr)
	if !known {
		entry, _ = ls.byAddr.LoadOrStore(addr, new(lookout))
	}
	if l := entry.(*lookout); l.posted.CompareAndSwap(false, true) {
		go ls.watch(l, node)
	}
}

func (ls *lookouts) watch(l *lookout, node *redisx.Node) {
	if l.down.Load() {
		select {
		case <-time.After(redisx.RedialPause):
		case <-ls.ctx.Done():
			return
		}
	}
	node.Watch(ls.ctx, func() {
		if l.down.Swap(false) {
			ls.host.NotifyAll()
		}
	})
	wasDown := l.down.Swap(true)
	l.posted.Store(false) // first, so that the checks post the next
	if !wasDown && ls.ctx.Err() == nil {
		ls.host.NotifyAll()
	}
}
