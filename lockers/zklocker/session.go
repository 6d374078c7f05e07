package zklocker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/taglock/taglock/lockers/engine"
)

const (
	// After each round of the servers in vain the client pauses briefly, and after
	// several it fails what it has queued and pauses for a second.
	redialPause = 100 * time.Millisecond
	quickRounds = 10
)

var errNoHandshake = errors.New("no server has accepted the session")

// A client keeps one session going, and starts another when that ends.
type client struct {
	cfg     *config
	host    engine.Host
	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	mu      sync.Mutex
	link    *link         // nil while there is none to use
	linked  chan struct{} // closed while there is one
	failure error         // why there is none
}

func startClient(cfg *config, host engine.Host) *client {
	c := &client{cfg: cfg, host: host, linked: make(chan struct{}), failure: errNoHandshake}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.workers.Go(func() {
		for c.ctx.Err() == nil {
			s := &session{client: c, watches: newWatches(host), ready: make(chan struct{})}
			s.ctx, s.end = context.WithCancel(c.ctx)
			c.workers.Go(s.run)
			<-s.ctx.Done()
		}
	})
	return c
}

// close ends the session, which fails the requests that are in flight.
func (c *client) close() {
	c.stop()
	c.workers.Wait()
}

// await returns the link to use, as soon as there is one.
func (c *client) await(ctx context.Context) (*link, error) {
	for {
		c.mu.Lock()
		l, linked, failure := c.link, c.linked, c.failure
		c.mu.Unlock()
		switch {
		case l != nil:
			return l, nil
		case ctx.Err() != nil || c.ctx.Err() != nil:
			return nil, fmt.Errorf("not connected to ZooKeeper: %w", failure)
		}
		select {
		case <-linked:
		case <-ctx.Done():
		case <-c.ctx.Done():
		}
	}
}

func (c *client) offer(l *link) {
	c.mu.Lock()
	if !l.isDown() && l.session.ctx.Err() == nil {
		if c.link == nil {
			close(c.linked)
		}
		c.link = l
	}
	c.mu.Unlock()
	c.host.NotifyAll()
}

func (c *client) withdraw(l *link) {
	c.mu.Lock()
	inUse := c.link == l
	if inUse {
		c.link, c.linked, c.failure = nil, make(chan struct{}), errNoHandshake
	}
	close(l.down)
	c.mu.Unlock()
	if inUse {
		c.host.NotifyAll()
	}
}

// A session is one ZooKeeper session. The library would silently go on with a new
// one after an expiry; here it is kept from dialling again, so that whatever was
// created through conn is known to have one owner.
type session struct {
	client  *client
	ctx     context.Context
	end     context.CancelFunc
	conn    *zk.Conn
	ready   chan struct{} // closed once conn is set
	watches *watches

	loginMu  sync.Mutex
	loggedIn bool

	// Only the library's connecting goroutine uses these.
	servers []string
	next    int
	tries   int // since the last handshake
	link    *link
	giveUp  *time.Timer
}

type quietLogger struct{}

func (quietLogger) Printf(string, ...any) {}

func (s *session) run() {
	cfg := s.client.cfg
	conn, events, err := zk.Connect(cfg.servers, cfg.timeout,
		zk.WithHostProvider(s), zk.WithDialer(s.dial), zk.WithEventCallback(s.handle),
		zk.WithLogger(quietLogger{}), zk.WithLogInfo(false))
	if err != nil {
		panic(err) // it only refuses an empty list of servers, as New has
	}
	s.conn = conn
	close(s.ready)

	<-s.ctx.Done()
	conn.Close()
	for range events { // closed when the library's goroutines have ended
	}
	if s.giveUp != nil {
		s.giveUp.Stop()
	}
}

// Init implements [zk.HostProvider]. Unlike the library's provider, a session
// looks names up at each dial, and so follows a server that has moved.
func (s *session) Init(servers []string) error {
	s.servers = servers
	return nil
}

// Len implements [zk.HostProvider].
func (s *session) Len() int { return len(s.servers) }

// Next implements [zk.HostProvider].
func (s *session) Next() (server string, retryStart bool) {
	s.next = (s.next + 1) % len(s.servers)
	s.tries++
	return s.servers[s.next], s.ctx.Err() != nil || s.tries%(quickRounds*len(s.servers)) == 0
}

// Connected implements [zk.HostProvider].
func (s *session) Connected() { s.tries = 0 }

func (s *session) dial(network, address string, timeout time.Duration) (net.Conn, error) {
	c := s.client
	if s.tries > 1 && (s.tries-1)%len(s.servers) == 0 {
		select {
		case <-time.After(redialPause):
		case <-s.ctx.Done():
		}
	}
	// A silent server must leave time to try the others within the session timeout.
	patience := max(timeout, c.cfg.timeout/6)
	conn, err := (&net.Dialer{Timeout: patience}).DialContext(s.ctx, network, address)
	if err != nil {
		if s.ctx.Err() == nil {
			c.mu.Lock()
			c.failure = err
			c.mu.Unlock()
		}
		return nil, err
	}
	l := newLink(s, conn, patience)
	s.link = l
	c.workers.Go(func() { s.closeAtEnd(l) })
	return l, nil
}

// closeAtEnd closes l, which the library fails to do after an expiry or when a
// server is silent. A session that is ending gets a moment to say so.
func (s *session) closeAtEnd(l *link) {
	select {
	case <-l.down:
	case <-s.ctx.Done():
		select {
		case <-l.down:
		case <-time.After(time.Second):
		}
	}
	l.silence.Stop()
	_ = l.Close()
}

// handle is called on the library's goroutines, and must not wait for I/O.
func (s *session) handle(event zk.Event) {
	if event.Type != zk.EventSession {
		s.watches.fire(event.Path)
		return
	}
	switch l := s.link; {
	case l == nil:
	case event.State == zk.StateHasSession:
		l.silence.Stop()
		if l.restoring = s.giveUp != nil; l.restoring {
			s.giveUp.Stop()
			s.giveUp = nil
		}
		<-s.ready
		l.sessionID = s.conn.SessionID()
		s.client.workers.Go(func() { s.serve(l) })
	case event.State == zk.StateExpired:
		s.end()
	case event.State == zk.StateDisconnected:
		s.link = nil
		s.client.withdraw(l)
		if l.sessionID != 0 {
			// By then every holder has been told of its loss. And a server that has
			// lost its data would turn this session away for ever, without a reason.
			s.giveUp = time.AfterFunc(l.timeout, s.end)
		}
	}
}

func (s *session) serve(l *link) {
	if s.logIn() != nil {
		_ = l.Close()
		return
	}
	s.client.offer(l)
	l.heartbeat(s.client.cfg.root)
}

// logIn does so once: the library repeats it on each later connection.
func (s *session) logIn() error {
	s.loginMu.Lock()
	defer s.loginMu.Unlock()
	digest := s.client.cfg.digest
	if digest == nil || s.loggedIn {
		return nil
	}
	err := s.conn.AddAuth("digest", []byte(digest.user+":"+digest.password))
	s.loggedIn = err == nil
	return err
}
