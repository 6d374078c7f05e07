// Package relay is a loopback TCP relay for tests and benchmarks. It stands
// between a client and a server, and delays, holds, swallows or cuts their
// traffic on demand.
package relay

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Relay forwards connections to one target. The faults of its embedded Scope
// apply to every connection; Matching narrows them.
type Relay struct {
	*Scope

	target     string
	listener   net.Listener
	running    sync.WaitGroup
	roundTrips atomic.Int64
	held       chan struct{}

	mu       sync.Mutex
	changed  sync.Cond // a fault was lifted, or a connection closed
	scopes   []*Scope
	conns    map[*conn]struct{}
	total    int
	delay    time.Duration
	refusing bool
}

// New starts a relay to target (host:port). It stops when the test ends.
func New(t testing.TB, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("relay: %v", err)
	}
	r := &Relay{target: target, listener: listener, held: make(chan struct{}, 1), conns: map[*conn]struct{}{}}
	r.changed.L = &r.mu
	r.Scope = r.Matching("")

	var accepting sync.WaitGroup
	accepting.Go(r.accept)
	t.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		r.Cut()
		r.running.Wait()
	})
	return r
}

// Addr is the host:port for clients to dial.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

// Delay adds d of latency each way, without limiting throughput.
func (r *Relay) Delay(d time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delay = d
}

// Refuse closes new connections at once, until Heal. Open ones go on working:
// add Cut to play a server that is down.
func (r *Relay) Refuse() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusing = true
}

// Heal lifts every fault in every scope, Delay included, and delivers what was
// held. It cuts connections that had bytes swallowed: TCP never delivers a
// stream with a gap in it.
func (r *Relay) Heal() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delay, r.refusing = 0, false
	for _, s := range r.scopes {
		s.faults = faults{}
	}
	for c := range r.conns {
		if c.gap {
			c.close()
		}
	}
	select {
	case <-r.held:
	default:
	}
	r.changed.Broadcast()
}

// Held receives a value once traffic has been held, swallowed or dropped since
// the last receive or Heal.
func (r *Relay) Held() <-chan struct{} { return r.held }

// Open is the number of connections open now.
func (r *Relay) Open() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.conns)
}

// Total is the number of connections ever relayed.
func (r *Relay) Total() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.total
}

// RoundTrips is how often, over all connections, the server has spoken after
// the client. A pipeline that is answered as a whole counts once.
func (r *Relay) RoundTrips() int { return int(r.roundTrips.Load()) }

func (r *Relay) accept() {
	for {
		client, err := r.listener.Accept()
		if err != nil {
			return
		}
		if !r.connect(client) {
			_ = client.Close()
		}
	}
}

func (r *Relay) connect(client net.Conn) bool {
	server, err := net.DialTimeout("tcp", r.target, 5*time.Second)
	if err != nil {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refusing {
		_ = server.Close()
		return false
	}
	c := &conn{relay: r, client: client, server: server, closed: make(chan struct{}), in: map[*Scope]bool{r.Scope: true}}
	r.conns[c] = struct{}{}
	r.total++
	c.forward(Requests, client, server)
	c.forward(Replies, server, client)
	return true
}

func (r *Relay) signalHeld() {
	select {
	case r.held <- struct{}{}:
	default:
	}
}
