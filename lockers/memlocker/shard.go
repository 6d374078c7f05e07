package memlocker

import (
	"bytes"
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/taglock/taglock/lockers"
)

const minBuckets = 4

// inTable in shard.sole says that the shard's entries are in its table.
var inTable = new(entry)

// A shard is a hash table of the entries in use. A built-in map would need each
// key as an allocated string, and would never shrink.
//
// Mostly a shard has one key with one holder, or none. Such an entry is put in
// sole and taken out again with one atomic step each. Whoever needs more takes
// the mutex and moves it to the table.
type shard struct {
	sole atomic.Pointer[entry]

	mu      sync.Mutex
	buckets []*entry
	count   int
	small   [minBuckets]*entry
	_       [48]byte // one shard to a pair of cache lines
}

func (s *shard) lock() {
	s.mu.Lock()
	if s.sole.Load() != inTable {
		if e := s.sole.Swap(inTable); e != nil {
			s.add(e)
		}
	}
}

func (s *shard) unlock() {
	if s.count == 0 {
		s.sole.Store(nil)
	}
	s.mu.Unlock()
}

func (s *shard) bucket(hash uint64) **entry {
	return &s.buckets[hash/shardCount&uint64(len(s.buckets)-1)]
}

// take grants key at once if it can, and otherwise queues a ticket for it. It
// returns nil if the key is taken and the request does not wait.
func (l *Locker) take(key []byte, req *lockers.Request) (t *ticket, granted bool) {
	hash := maphash.Bytes(l.seed, key)
	s := &l.shards[hash%shardCount]
	if s.sole.Load() == nil {
		e := l.newEntry(s, hash, key, req)
		if s.sole.CompareAndSwap(nil, e) {
			return &e.founder, true
		}
		e.discard()
	}

	s.lock()
	defer s.unlock()
	e := *s.bucket(hash)
	for e != nil && (e.hash != hash || !bytes.Equal(e.key, key)) {
		e = e.next
	}
	if e == nil {
		e = l.newEntry(s, hash, key, req)
		s.add(e)
		return &e.founder, true
	}
	if granted = e.admits(req.Spec); !granted && req.Spec.Wait == 0 {
		return nil, false
	}
	t = l.tickets.Get().(*ticket)
	t.entry, t.spec, t.caller = e, req.Spec, req.Caller
	if granted {
		e.grant(t)
	} else {
		e.waiters.push(t)
	}
	return t, granted
}

func (s *shard) add(e *entry) {
	if s.count++; s.count > len(s.buckets) {
		s.resize(4 * len(s.buckets))
	}
	s.link(e)
}

func (s *shard) link(e *entry) {
	first := s.bucket(e.hash)
	e.next, *first = *first, e
}

func (s *shard) remove(e *entry) {
	link := s.bucket(e.hash)
	for *link != e {
		link = &(*link).next
	}
	*link, e.next = e.next, nil
	if s.count--; len(s.buckets) > minBuckets && s.count <= len(s.buckets)/32 {
		s.resize(len(s.buckets) / 4)
	}
}

func (s *shard) resize(n int) {
	old := s.buckets
	if s.buckets = s.small[:]; n > minBuckets {
		s.buckets = make([]*entry, n)
	}
	for i, e := range old {
		old[i] = nil
		for e != nil {
			next := e.next
			s.link(e)
			e = next
		}
	}
}

func (s *shard) each(yield func(*ticket) bool) bool {
	s.lock()
	defer s.unlock()
	for _, e := range s.buckets {
		for ; e != nil; e = e.next {
			for _, t := range [...]*ticket{e.holders.first, e.waiters.first} {
				for ; t != nil; t = t.next {
					if t.caller != nil && !yield(t) {
						return false
					}
				}
			}
		}
	}
	return true
}
