package redlocker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

// redialPause is the pause before a watch dials again, and how long a new
// connection must last to show that the server is back.
const redialPause = 100 * time.Millisecond

func (s *server) ping(ctx context.Context) error {
	if err := s.node.Ping(ctx); err != nil {
		return err
	}
	return s.identify(ctx)
}

// fit returns an error if the server must not vote for a grant.
func (s *server) fit(ctx context.Context) error {
	if err := s.node.Fit(ctx); err != nil {
		return err
	}
	return s.identify(ctx)
}

// identify finds a server that is listed twice under different names.
func (s *server) identify(ctx context.Context) error {
	if s.roster == nil || s.identified.Load() {
		return nil
	}
	info := s.node.Client().InfoMap(ctx, "server")
	if _, isReply := errors.AsType[redis.Error](info.Err()); info.Err() != nil && !isReply {
		return redisx.Classify(info.Err())
	}
	// A server that denies INFO, or hides its id, is taken on trust.
	if id := info.Item("Server", "run_id"); id != "" {
		if other := s.roster.enrol(s.number, id); other != s.number {
			return fmt.Errorf("%w: %w", engine.ErrUnfit, sameServer(s.number, other))
		}
	}
	s.identified.Store(true)
	return nil
}

// A roster is the run id that each server last gave.
type roster struct {
	mu  sync.Mutex
	ids map[int]string
}

// enrol returns the number of the server that has id: this one, unless another
// was first.
func (r *roster) enrol(number int, id string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	for other, known := range r.ids {
		if known == id {
			return other
		}
	}
	r.ids[number] = id
	return number
}

// watch has the holds check themselves when the server goes away and when it
// comes back, perhaps empty. They might not speak to it for a third of a lease,
// so it keeps a connection that says nothing, just to see it break.
func (s *server) watch() {
	up := true
	turn := func(now bool) {
		if up != now && s.ctx.Err() == nil {
			up = now
			s.identified.Store(false)
			s.host.NotifyAll()
		}
	}
	options := s.node.Client().Options()
	for {
		if conn, err := options.Dialer(s.ctx, options.Network, options.Addr); err == nil {
			stop := context.AfterFunc(s.ctx, func() { _ = conn.Close() })
			if lasts(conn, time.Now().Add(redialPause)) {
				turn(true)
				lasts(conn, time.Time{})
			}
			stop()
			_ = conn.Close()
		}
		turn(false)
		if !sleep(s.ctx, redialPause) {
			return
		}
	}
}

// lasts reports whether conn is still open at the given time.
func lasts(conn net.Conn, until time.Time) bool {
	_ = conn.SetReadDeadline(until) // fails only if conn is closed, as the read then does
	_, err := io.Copy(io.Discard, conn)
	return errors.Is(err, os.ErrDeadlineExceeded)
}

// broken reports whether err is a connection's rather than the server's.
func broken(err error) bool {
	_, isNetwork := errors.AsType[net.Error](err)
	return isNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
