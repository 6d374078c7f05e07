package lockertest

import (
	"github.com/taglock/taglock/internal/relay"
	"github.com/taglock/taglock/lockers"
)

// A link is the network between one client and all of the store's servers.
type link []*relay.Relay

// relayed returns a client whose connections are open, and its link.
func (s *scene) relayed() (lockers.Locker, link) {
	s.t.Helper()
	var (
		k     link
		addrs []string
	)
	for _, addr := range s.b.Addrs {
		r := relay.New(s.t, addr)
		k, addrs = append(k, r), append(addrs, r.Addr())
	}
	s.links = append(s.links, k)
	l := s.adopt(s.b.OpenAt(s.t, addrs))
	s.take(l, s.plain(patience), s.prefix+"warm-up").release()
	return l, k
}

// silence loses all traffic and reports no error to either side.
func (k link) silence() {
	for _, r := range k {
		r.Swallow(relay.Both)
	}
}

// hold keeps traffic back until heal delivers it, or cut drops it.
func (k link) hold(d relay.Direction) {
	for _, r := range k {
		r.Hold(d)
	}
}

// heal ends every fault. Connections that have lost bytes are closed.
func (k link) heal() {
	for _, r := range k {
		r.Heal()
	}
}

// cut closes the connections, and lets new ones work.
func (k link) cut() {
	for _, r := range k {
		r.Cut()
		r.Heal()
	}
}
