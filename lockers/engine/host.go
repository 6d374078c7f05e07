package engine

import "time"

// host keeps the driver's methods off the Locker's exported surface.
type host struct{ l *Locker }

func (h host) ID() string { return h.l.id }

func (h host) Notify(token string) { h.each(token, (*claim).doubt) }

func (h host) Grant(token string, ticket int64, ttl time.Duration) {
	h.each(token, func(c *claim, _ instant) {
		if !c.held { // or else a try has found the grant first
			c.offer = offer{ticket, ttl}
			c.rouse()
		}
	})
}

func (h host) each(token string, visit func(*claim, instant)) {
	l := h.l
	l.mu.Lock()
	defer l.mu.Unlock()
	now := l.now()
	l.enrol(now)
	if t := l.tokens.entries[token]; t != nil {
		for c := range t.all {
			visit(c, now)
		}
	}
}

func (h host) NotifyAll() {
	h.l.mu.Lock()
	defer h.l.mu.Unlock()
	now := h.l.now()
	for c := range h.l.claims {
		c.doubt(now)
	}
}
