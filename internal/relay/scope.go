package relay

import "bytes"

// Direction selects one or both ways of a connection.
type Direction uint8

// The directions.
const (
	Requests Direction = 1 << iota // from client to server
	Replies                        // from server to client
	Both     = Requests | Replies
)

// Scope is a set of connections, present and future, and the faults on them.
type Scope struct {
	relay  *Relay
	text   []byte // in lower case
	faults faults
}

type faults struct {
	hold, swallow Direction
	dropReply     bool
}

// Matching is the scope of connections on which the client has sent text, in
// any letter case. A fault already applies to the request that contains it. Of
// traffic before this call, each connection's first 64 KiB are searched.
func (r *Relay) Matching(text string) *Scope {
	s := &Scope{relay: r, text: bytes.ToLower([]byte(text))}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.scopes = append(r.scopes, s)
	for c := range r.conns {
		c.in[s] = bytes.Contains(bytes.ToLower(c.head), s.text)
	}
	return s
}

// Hold keeps traffic back until Release or Heal. What a client sent is
// delivered then even if the client has hung up meanwhile.
func (s *Scope) Hold(d Direction) { s.change(func() { s.faults.hold |= d }) }

// Release ends this scope's Hold and delivers what was held, in order.
func (s *Scope) Release() { s.change(func() { s.faults.hold = 0 }) }

// Swallow discards traffic until Heal, and leaves the connections open.
func (s *Scope) Swallow(d Direction) { s.change(func() { s.faults.swallow |= d }) }

// DropNextReply discards the next reply and cuts its connection, once: the
// server has acted, and the client cannot know.
func (s *Scope) DropNextReply() { s.change(func() { s.faults.dropReply = true }) }

// Cut closes the connections that are open now, and discards what they held.
func (s *Scope) Cut() {
	s.change(func() {
		for c := range s.relay.conns {
			if c.in[s] {
				c.close()
			}
		}
	})
}

func (s *Scope) change(apply func()) {
	s.relay.mu.Lock()
	defer s.relay.mu.Unlock()
	apply()
	s.relay.changed.Broadcast()
}
