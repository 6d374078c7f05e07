package engine

import (
	"strconv"
	"time"
)

// A token is the name under which the server knows a claim, or with
// [Config.ShareTokens] the claims of one run or one [party]. Everything in this file
// is called with l.mu held.
type token struct {
	text   string
	serial uint64
	claims []*claim // nil for each that has left
	live   int32    // those that have not
	slot   int32    // in l.young, or enrolled
	one    [1]*claim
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
		t.claims = make([]*claim, 0, room)
	}
	if l.young == nil {
		time.AfterFunc(youth, l.endYouth)
	}
	l.young = append(l.young, t)
	return t
}

// stake makes c a claim of h on the key of ln, which it has entered.
func (h *hold) stake(c *claim, ln *lane, t *token) {
	c.l, c.key, c.spec, c.route, c.hold, c.lane = h.l, ln.key, h.spec, h.l.routeFor(ln.key), h, ln
	c.bear(t)
	h.claims = append(h.claims, c)
}

func (c *claim) bear(t *token) {
	c.token, c.seat = t, int32(len(t.claims))
	t.claims = append(t.claims, c)
	t.live++
}

// leaveToken undoes bear, except that c still knows what to call itself in a release.
func (c *claim) leaveToken() {
	l, t := c.l, c.token
	l.party.close(t)
	t.claims[c.seat] = nil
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
	for _, c := range t.claims {
		if c != nil && !yield(c) {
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
