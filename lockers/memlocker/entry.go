package memlocker

import "github.com/taglock/taglock/lockers"

// An entry is the lock for one key. Its shard's mutex guards it and its tickets.
type entry struct {
	shard *shard
	next  *entry // in the bucket
	hash  uint64
	key   []byte

	held    int
	holders ticketList
	waiters ticketList
	founder ticket // the first holder's, so that a free key costs no second object
}

// newEntry returns the entry for a free key, granted to req.
func (l *Locker) newEntry(s *shard, hash uint64, key []byte, req *lockers.Request) *entry {
	e := l.entries.Get().(*entry)
	e.shard, e.hash, e.key = s, hash, append(e.key[:0], key...)
	e.founder.spec, e.founder.caller = req.Spec, req.Caller
	return e
}

// idleEntry is an entry as the pool keeps it: with its founder in place.
func (l *Locker) idleEntry() any {
	e := new(entry)
	e.founder.entry, e.founder.locker = e, l
	e.grant(&e.founder)
	return e
}

// discard recycles an entry that has only its founder, and that nobody else can see.
func (e *entry) discard() {
	e.founder.caller, e.founder.sibling = nil, nil
	e.founder.locker.entries.Put(e)
}

// fits reports whether spec's mode can join the present holders.
func (e *entry) fits(spec *lockers.Spec) bool {
	if e.held == 0 {
		return true
	}
	holder := e.holders.first.spec
	return spec.Read && holder.Read || holder.Permits > 1 && e.held < spec.Permits
}

// admits reports whether a newcomer may enter. It may overtake the queue only
// while the first waiter is being woken: handing the lock to a goroutine that is
// not yet running would leave it idle for far longer than most bodies take.
func (e *entry) admits(spec *lockers.Spec) bool {
	first := e.waiters.first
	return e.fits(spec) && (first == nil || first.woken && mayRace(spec))
}

func mayRace(spec *lockers.Spec) bool { return !spec.Fair && !spec.Shared() }

func (e *entry) grant(t *ticket) {
	t.granted = true
	e.held++
	e.holders.push(t)
}

// leave takes t out of the entry, as holder or waiter, and lets the next in.
func (e *entry) leave(t *ticket) {
	if t.granted {
		e.held--
		e.holders.remove(t)
	} else {
		e.waiters.remove(t)
	}
	t.caller, t.sibling = nil, nil
	t.granted, t.woken, t.starving = false, false, false
	if t != &e.founder {
		t.entry = nil
		t.locker.tickets.Put(t)
	}

	for next := e.waiters.first; next != nil && e.fits(next.spec); next = e.waiters.first {
		if mayRace(next.spec) && !next.starving {
			if !next.woken {
				next.woken = true
				next.signal()
			}
			return
		}
		e.waiters.remove(next)
		e.grant(next)
		next.signal()
	}
	if e.held == 0 {
		e.shard.remove(e)
		e.grant(&e.founder)
		e.discard()
	}
}

// A ticketList is linked through the tickets, so joining it allocates nothing.
type ticketList struct{ first, last *ticket }

func (l *ticketList) push(t *ticket) {
	if t.prev = l.last; l.last == nil {
		l.first = t
	} else {
		l.last.next = t
	}
	l.last = t
}

func (l *ticketList) remove(t *ticket) {
	if t.prev == nil {
		l.first = t.next
	} else {
		t.prev.next = t.next
	}
	if t.next == nil {
		l.last = t.prev
	} else {
		t.next.prev = t.prev
	}
	t.prev, t.next = nil, nil
}
