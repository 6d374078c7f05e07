package zklocker

import (
	"bufio"
	"encoding/binary"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	// beatsPerTimeout is how many heartbeats go out in one session timeout.
	beatsPerTimeout = 12
	// minSilence keeps a short timeout from turning every pause into a new connection.
	minSilence = 2 * time.Second

	// opSetWatches is the request that restores watches after a reconnection. If it
	// has not gone out within restoreTime, there are none.
	opSetWatches = 101
	restoreTime  = 100 * time.Millisecond
)

// A link is one TCP connection of a session, and what it has proved about how
// long the session will live.
//
// Only the leader expires sessions, one timeout after it last heard of them. A
// reply to a read says nothing of that, because a follower that is cut off goes
// on answering. Nor does a write restart the leader's count: followers report
// activity apart, every half tick, which is at most a quarter of the timeout. What
// a committed write does prove is that the follower has been in touch with the
// leader. So the leader has heard of the handshake, which goes to it at once, and
// of every heartbeat answered more than a third of the timeout before the write.
type link struct {
	net.Conn
	session  *session
	reader   *bufio.Reader
	dialed   time.Time
	silence  *time.Timer   // closes the link if the handshake or a heartbeat is not answered
	restored chan struct{} // signalled when the watches go out
	down     chan struct{} // closed before the client dials again

	// The handshake sets these, before the link is used.
	timeout   time.Duration
	sessionID int64
	restoring bool // the session had another link before; cleared by the first read

	mu    sync.Mutex
	beats []beat // the latest few, oldest first
	until time.Time
}

type beat struct{ sent, answered time.Time }

func newLink(s *session, conn net.Conn, patience time.Duration) *link {
	return &link{
		Conn:     conn,
		session:  s,
		reader:   bufio.NewReader(conn),
		dialed:   time.Now(),
		silence:  time.AfterFunc(patience, func() { _ = conn.Close() }),
		down:     make(chan struct{}),
		restored: make(chan struct{}, 1),
	}
}

// Read takes the granted timeout from the handshake, which the client keeps to itself.
func (l *link) Read(p []byte) (int, error) {
	if l.timeout == 0 {
		reply, err := l.reader.Peek(12) // length, protocol version, milliseconds
		if err != nil {
			return 0, err
		}
		l.timeout = time.Duration(binary.BigEndian.Uint32(reply[8:])) * time.Millisecond
	}
	if l.restoring {
		// The client restores its watches as of the last zxid that it saw, and reads that
		// with no lock. A reply before then would race with it, and could hide an event.
		l.restoring = false
		select {
		case <-l.restored:
		case <-time.After(restoreTime):
		}
	}
	return l.reader.Read(p)
}

// Write is given one whole request at a time: its length, number and opcode first.
func (l *link) Write(p []byte) (int, error) {
	if len(p) >= 12 && binary.BigEndian.Uint32(p[8:]) == opSetWatches {
		select {
		case l.restored <- struct{}{}:
		default:
		}
	}
	return l.Conn.Write(p)
}

func (l *link) isDown() bool {
	select {
	case <-l.down:
		return true
	default:
		return false
	}
}

// heartbeat runs until the link is down. The client's own pings will not do,
// since it does not say when they were answered, and leaves a silent server only
// when it is too late to save the locks.
func (l *link) heartbeat(path string) {
	ticker := time.NewTicker(max(l.timeout/beatsPerTimeout, time.Millisecond))
	defer ticker.Stop()
	for {
		select {
		case <-l.down:
			return
		case <-ticker.C:
		}
		sent := time.Now()
		l.silence.Reset(max(l.timeout/6, minSilence))
		_, _, err := l.session.conn.Exists(path)
		l.silence.Stop()
		if err == nil || errors.Is(err, zk.ErrNoAuth) {
			l.beat(sent, time.Now())
		}
	}
}

func (l *link) beat(sent, answered time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.beats = append(l.beats[max(0, len(l.beats)-beatsPerTimeout):], beat{sent, answered})
}

// committed takes note of a write that was sent at the given time and succeeded.
func (l *link) committed(sent time.Time) {
	if l.isDown() {
		return // it may have gone over the next link
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	heard := l.dialed
	for _, b := range l.beats {
		if sent.Sub(b.answered) >= l.timeout/3 {
			heard = b.sent
		}
	}
	if until := heard.Add(l.timeout); until.After(l.until) {
		l.until = until
	}
}

// left is how long from the given time the session is certain to live.
func (l *link) left(from time.Time) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.until.Sub(from)
}
