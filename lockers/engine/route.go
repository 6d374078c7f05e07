package engine

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"
)

const (
	// The breaker opens once tripCount tries in a row have failed over tripTime,
	// so that one broken batch, however large, does not open it.
	tripCount = 3
	tripTime  = time.Second
	// probeInterval is how long it stays open before it lets one call try.
	probeInterval = 250 * time.Millisecond
)

// errNoVerdict is reported to the breaker for a try that says nothing of the
// server's health.
var errNoVerdict = errors.New("no verdict")

// A route is the way to one server. Renewals have a pipe of their own, so no
// crowd of callers delays them. Only first tries pass through the breaker.
type route struct {
	calls, renewals *pipe
	breaker         *gobreaker.TwoStepCircuitBreaker[struct{}]
	suspect         atomic.Bool // a try has failed since the last that succeeded
}

// routeFor is called with l.mu held.
func (l *Locker) routeFor(key string) *route {
	var name string
	if l.router != nil {
		name = l.router.Route(key)
	}
	r := l.routes[name]
	if r == nil {
		r = &route{calls: newPipe(l), renewals: newPipe(l)}
		r.renewals.renews = true
		r.breaker = newBreaker(&r.calls.answered)
		l.routes[name] = r
	}
	return r
}

// newBreaker stays closed while tries are answered, even if each of their callers
// has given up by then.
func newBreaker(answered *atomic.Bool) *gobreaker.TwoStepCircuitBreaker[struct{}] {
	var failingSince time.Time // guarded by the breaker's mutex
	return gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout: probeInterval,
		ReadyToTrip: func(counts gobreaker.Counts) bool {
			if answered.Swap(false) || counts.ConsecutiveFailures == 1 {
				failingSince = time.Now()
			}
			return counts.ConsecutiveFailures >= tripCount && time.Since(failingSince) >= tripTime
		},
		IsExcluded: saysNothing,
	})
}

func saysNothing(err error) bool { return errors.Is(err, errNoVerdict) || errors.Is(err, ErrUnfit) }

// A trial is a try whose outcome a breaker wants. The zero value is none.
type trial struct {
	route *route
	done  func(error) // nil if the breaker was not asked
}

// allow asks the breaker only while the route is suspect: all callers would
// queue for its mutex, twice each.
func (r *route) allow() (trial, bool) {
	if !r.suspect.Load() {
		return trial{route: r}, true
	}
	done, err := r.breaker.Allow()
	return trial{r, done}, err == nil
}

func (t trial) report(err error) {
	if t.route == nil {
		return
	}
	if err != nil && !saysNothing(err) {
		t.route.suspect.Store(true)
		if t.done == nil {
			t.done, _ = t.route.breaker.Allow() // nil if it has opened meanwhile
		}
	}
	if t.done != nil {
		if t.done(err); err == nil && t.route.breaker.State() == gobreaker.StateClosed {
			t.route.suspect.Store(false)
		}
	}
}

func (r *route) isOpen() bool { return r.breaker.State() == gobreaker.StateOpen }

// breakerOpen explains a refusal by the breaker.
func breakerOpen(lastFailure error) error {
	err := fmt.Errorf("it has been failing for over %v, so the circuit breaker is open", tripTime)
	if lastFailure != nil {
		err = fmt.Errorf("%w: %w", err, lastFailure)
	}
	return unavailable(err)
}
