package engine

import (
	"strconv"
	"time"
)

// A token is the name under which the server knows a claim, or with
// [Config.ShareTokens] the claims of one run. Everything in this file is called
// with l.mu held.
type token struct {
	text   string
	serial uint64
	claims []claim // they never move
	live   int32   // those that have not ended
	slot   int32   // in l.young, or enrolled
	one    [1]claim
}

// enrolled is the slot of a token that is in l.tokens, and whose held claims have
// their timers. Most are given back in their youth, and so never pay for either.
const enrolled = -1

// youth is the longest that a token goes without being enrolled.
const youth = 100 * time.Millisecond

// newToken makes a token with room for that many claims. One must follow.
func (l *Locker) newToken(room int) *token {
	l.serial++
	var text [IDLen + 13]byte
	t := &token{text: string(strconv.AppendUint(append(text[:0], l.id...), l.serial, 36)), serial: l.serial, slot: int32(len(l.young))}
	if t.claims = t.one[:0]; room > 1 {
		t.claims = make([]claim, 0, room)
	}
	if l.young == nil {
		time.AfterFunc(youth, l.endYouth)
	}
	l.young = append(l.young, t)
	return t
}

// claim makes h's claim on the key of ln, which it has entered.
func (t *token) claim(h *hold, ln *lane) *claim {
	t.live++
	t.claims = t.claims[:len(t.claims)+1]
	c := &t.claims[len(t.claims)-1]
	c.l, c.key, c.token, c.spec, c.route, c.hold, c.lane = h.l, ln.key, t, h.spec, h.l.routeFor(ln.key), h, ln
	return c
}

// forget notes that one of t's claims has ended.
func (l *Locker) forget(t *token) {
	switch t.live--; {
	case t.live > 0:
	case t.slot == enrolled:
		l.tokens.remove(t.text)
	default:
		if l.young[t.slot] = nil; int(t.slot) == len(l.young)-1 {
			l.young = l.young[:t.slot]
		}
	}
}

// armLater sees to it that c gets its timer in good time.
func (c *claim) armLater(now instant) {
	if c.token.slot == enrolled || c.renewAt.sub(now) < 5*youth/2 {
		c.arm(now)
	}
}

// endYouth takes l.mu itself.
func (l *Locker) endYouth() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.enrol(l.now())
	l.young = nil
}

// enrol brings l.tokens up to date.
func (l *Locker) enrol(now instant) {
	for _, t := range l.young {
		if t == nil {
			continue
		}
		t.slot = enrolled
		l.tokens.put(t.text, t)
		for c := range t.all {
			if c.held {
				c.arm(now)
			}
		}
	}
	clear(l.young)
	l.young = l.young[:0]
}

// all yields the claims of t that have not ended.
func (t *token) all(yield func(*claim) bool) {
	for i := range t.claims {
		if c := &t.claims[i]; !c.ended && !yield(c) {
			return
		}
	}
}

// claims yields every claim that has not ended.
func (l *Locker) claims(yield func(*claim) bool) {
	l.enrol(l.now())
	for _, t := range l.tokens.entries {
		for c := range t.all {
			if !yield(c) {
				return
			}
		}
	}
}
