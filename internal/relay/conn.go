package relay

import (
	"bytes"
	"net"
	"time"
)

const (
	headSize  = 64 << 10 // how much of a client's first traffic is kept for Matching
	tailSize  = 256      // how much is kept to match text that spans two reads
	lineDepth = 1024     // reads in transit each way before the sender is slowed
)

// conn is one relayed connection. Relay.mu guards the fields after closed.
type conn struct {
	relay          *Relay
	client, server net.Conn
	closed         chan struct{}

	in         map[*Scope]bool
	head, tail []byte
	asked      bool // the client spoke last
	gap        bool // bytes were swallowed
	ended      int  // directions that have reached their end
}

type chunk struct {
	data []byte
	due  time.Time
}

// forward runs one direction as a delay line: reading goes on while earlier
// chunks wait for their time.
func (c *conn) forward(d Direction, from, to net.Conn) {
	line := make(chan chunk, lineDepth)
	c.relay.running.Go(func() {
		defer close(line)
		buf := make([]byte, 32<<10)
		for {
			n, err := from.Read(buf)
			if err != nil {
				return
			}
			select {
			case line <- c.observe(d, bytes.Clone(buf[:n])):
			case <-c.closed:
				return
			}
		}
	})
	c.relay.running.Go(func() {
		for next := range line {
			if wait := time.Until(next.due); wait > 0 {
				select {
				case <-time.After(wait):
				case <-c.closed:
				}
			}
			if c.admit(d) {
				_, _ = to.Write(next.data) // a dead peer also ends the opposite direction
			}
		}
		c.end(to)
	})
}

// observe counts and matches data as it is read, and gives it its due time.
func (c *conn) observe(d Direction, data []byte) chunk {
	r := c.relay
	r.mu.Lock()
	defer r.mu.Unlock()
	if d == Requests {
		c.match(data)
	} else if c.asked {
		r.roundTrips.Add(1)
	}
	c.asked = d == Requests
	return chunk{data, time.Now().Add(r.delay)}
}

func (c *conn) match(data []byte) {
	c.head = append(c.head, data[:min(len(data), headSize-len(c.head))]...)
	if len(c.relay.scopes) == 1 {
		return
	}
	recent := bytes.ToLower(append(c.tail, data...))
	for _, s := range c.relay.scopes {
		c.in[s] = c.in[s] || bytes.Contains(recent, s.text)
	}
	c.tail = recent[max(0, len(recent)-tailSize):]
}

// admit waits out any hold, and reports whether a chunk is to be delivered.
func (c *conn) admit(d Direction) bool {
	r := c.relay
	r.mu.Lock()
	defer r.mu.Unlock()
	for c.isOpen() {
		var hold, swallow Direction
		for _, s := range r.scopes {
			if !c.in[s] {
				continue
			}
			if d == Replies && s.faults.dropReply {
				s.faults.dropReply = false
				r.signalHeld()
				c.close()
				return false
			}
			hold |= s.faults.hold
			swallow |= s.faults.swallow
		}
		if (hold|swallow)&d == 0 {
			return true
		}
		r.signalHeld()
		if swallow&d != 0 {
			c.gap = true
			return false
		}
		r.changed.Wait()
	}
	return false
}

// end passes on one direction's end of stream, and closes after the second.
func (c *conn) end(to net.Conn) {
	_ = to.(*net.TCPConn).CloseWrite()
	c.relay.mu.Lock()
	defer c.relay.mu.Unlock()
	if c.ended++; c.ended == 2 {
		c.close()
	}
}

func (c *conn) isOpen() bool {
	_, open := c.relay.conns[c]
	return open
}

func (c *conn) close() {
	if !c.isOpen() {
		return
	}
	delete(c.relay.conns, c)
	close(c.closed)
	_ = c.client.Close()
	_ = c.server.Close()
	c.relay.changed.Broadcast()
}
