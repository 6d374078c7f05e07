package redlocker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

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
	pipe := s.node.Client().Pipeline() // has its own pool, which the application does not exhaust
	info := redis.NewInfoCmd(ctx, "info", "server")
	_ = pipe.Process(ctx, info) // only queues
	if _, err := pipe.Exec(ctx); redisx.Unanswered(err) {
		return redisx.Classify(err)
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
// comes back, perhaps empty.
func (s *server) watch() {
	up := true
	turn := func(now bool) {
		if up != now && s.ctx.Err() == nil {
			up = now
			s.identified.Store(false)
			s.host.NotifyAll()
		}
	}
	for {
		s.node.Watch(s.ctx, func() { turn(true) })
		turn(false)
		if !sleep(s.ctx, redisx.RedialPause) {
			return
		}
	}
}

// broken reports whether err is a connection's rather than the server's.
func broken(err error) bool {
	_, isNetwork := errors.AsType[net.Error](err)
	return isNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
