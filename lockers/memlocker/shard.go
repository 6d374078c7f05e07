package memlocker

import (
	"bytes"
	"sync"

	"github.com/taglock/taglock/lockers"
)

const (
	minBuckets = 4
	// A shard keeps this many idle entries, with keys up to this size, for reuse.
	maxSpare    = 8
	maxSpareKey = 256
)

// A shard is a hash table of the entries in use. A built-in map would need each
// key as an allocated string, and would never shrink.
type shard struct {
	mu      sync.Mutex
	buckets []*entry
	count   int
	spare   *entry
	spares  int
	locker  *Locker
	small   [minBuckets]*entry
	_       [32]byte // one shard to a pair of cache lines
}

func (s *shard) init(l *Locker) { s.locker, s.buckets = l, s.small[:] }

func (s *shard) bucket(hash uint64) **entry {
	return &s.buckets[hash&uint64(len(s.buckets)-1)]
}

// take grants key at once if it can, and otherwise queues a ticket for it.
func (s *shard) take(hash uint64, key []byte, req *lockers.Request) (t *ticket, granted bool, err error) {
	s.mu.Lock()
	// Under the mutex, so that Close either finds the ticket or is seen here.
	if s.locker.refuses(req.Caller) {
		s.mu.Unlock()
		return nil, false, lockers.ErrClosed
	}
	e := *s.bucket(hash)
	for e != nil && (e.hash != hash || !bytes.Equal(e.key, key)) {
		e = e.next
	}
	switch {
	case e == nil:
		e = s.add(hash, key)
		t, granted = &e.founder, true
	case e.admits(req.Spec):
		t, granted = newTicket(e), true
	case req.Spec.Wait == 0:
		s.mu.Unlock()
		return nil, false, lockers.ErrBusy
	default:
		t = newTicket(e)
	}
	t.spec, t.caller = req.Spec, req.Caller
	if granted {
		e.grant(t)
	} else {
		t.enqueue()
	}
	s.mu.Unlock()
	return t, granted, nil
}

func (s *shard) add(hash uint64, key []byte) *entry {
	e := s.spare
	if e != nil {
		s.spare = e.next
		s.spares--
	} else {
		e = &entry{shard: s}
		e.founder.entry, e.founder.locker = e, s.locker
	}
	e.hash, e.key = hash, append(e.key[:0], key...)
	if s.count++; s.count > len(s.buckets) {
		s.resize(4 * len(s.buckets))
	}
	s.link(e)
	return e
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
	if s.spares < maxSpare && cap(e.key) <= maxSpareKey {
		e.next, s.spare = s.spare, e
		s.spares++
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
	s.mu.Lock()
	defer s.mu.Unlock()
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
