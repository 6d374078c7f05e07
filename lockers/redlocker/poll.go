package redlocker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/taglock/taglock/lockers/engine"
)

// linger is how long a poll that a majority has answered waits for the rest,
// when they could still change its outcome.
const linger = 100 * time.Millisecond

var errSilent = errors.New("no answer in time")

// An answer is what one server said.
type answer struct {
	from *server
	yes  bool
	err  error
}

// A poll counts the servers' answers to one question.
type poll struct {
	servers []*server
	answers chan answer // with room for all, so that a straggler never blocks

	began    time.Time
	quickest time.Duration // how long the first vote took
	heard    []*server
	yes, no  int
	failures []answer
}

func newPoll(servers []*server) *poll {
	return &poll{servers: servers, answers: make(chan answer, len(servers)), began: time.Now()}
}

func (p *poll) majority() int { return len(p.servers)/2 + 1 }

// spare is how many servers a majority can do without.
func (p *poll) spare() int { return len(p.servers) - p.majority() }

func (p *poll) carried() bool  { return p.yes >= p.majority() }
func (p *poll) rejected() bool { return p.no > p.spare() }
func (p *poll) failed() bool   { return len(p.failures) > p.spare() }

// quorate reports whether a majority has answered, one way or the other.
func (p *poll) quorate() bool { return p.yes+p.no >= p.majority() }

func (p *poll) decided() bool { return p.carried() || p.rejected() || p.failed() }

// await counts answers until enough reports true, all are in, or ctx ends.
func (p *poll) await(ctx context.Context, enough func() bool) {
	for !enough() && len(p.heard) < len(p.servers) {
		select {
		case a := <-p.answers:
			p.count(a)
		case <-ctx.Done():
			return
		}
	}
}

// awaitBriefly is await for a poll that can do without the missing answers. It
// does not wait for servers that are known to be failing.
func (p *poll) awaitBriefly(ctx context.Context, enough func() bool) {
	over := func() bool { return enough() || !p.expectsMore() }
	if over() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, linger)
	defer cancel()
	p.await(ctx, over)
}

// settle waits for a decision, but not long for a tie-breaker.
func (p *poll) settle(ctx context.Context) {
	p.await(ctx, func() bool { return p.quorate() || p.decided() })
	p.awaitBriefly(ctx, p.decided)
}

func (p *poll) expectsMore() bool {
	return slices.ContainsFunc(p.silent(), func(s *server) bool { return !s.failing() })
}

func (p *poll) silent() []*server {
	return slices.DeleteFunc(slices.Clone(p.servers), func(s *server) bool { return slices.Contains(p.heard, s) })
}

func (p *poll) count(a answer) {
	p.heard = append(p.heard, a.from)
	if a.err == nil && p.yes+p.no == 0 {
		p.quickest = time.Since(p.began)
	}
	switch {
	case a.err != nil:
		p.failures = append(p.failures, a)
	case a.yes:
		p.yes++
	default:
		p.no++
	}
}

// failure explains why no majority was found. It is [engine.ErrUnfit] only if
// unfit servers alone rule one out, since the others may come back.
func (p *poll) failure() error {
	if len(p.servers) == 1 && len(p.failures) == 1 {
		return p.failures[0].err
	}
	var causes []string
	unfit := 0
	for _, a := range p.failures {
		causes = append(causes, a.from.explain(a.err).Error())
		if errors.Is(a.err, engine.ErrUnfit) {
			unfit++
		}
	}
	if !p.failed() {
		for _, s := range p.silent() {
			causes = append(causes, s.explain(errSilent).Error())
		}
	}
	text := fmt.Sprintf("no majority of %d servers: %s", len(p.servers), strings.Join(causes, "; "))
	if unfit > p.spare() {
		return fmt.Errorf("%w: %s", engine.ErrUnfit, text)
	}
	return errors.New(text)
}
