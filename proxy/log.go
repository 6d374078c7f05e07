package proxy

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Each warning may appear this many times at once for one method, and then once
// a second.
const logBurst = 5

type logMessage struct {
	level slog.Level
	text  string
}

var (
	logSlowWait      = logMessage{slog.LevelWarn, "slow wait for lock"}
	logLongHold      = logMessage{slog.LevelWarn, "lock held for long"}
	logLost          = logMessage{slog.LevelWarn, "lock lost"}
	logDeadlock      = logMessage{slog.LevelWarn, "deadlock refused"}
	logReleaseFailed = logMessage{slog.LevelWarn, "lock release failed; retrying"}
	logUnreported    = logMessage{slog.LevelError, "guarded call failed and has no error result"}
	logPanic         = logMessage{slog.LevelError, "lock observer panicked"}
)

// logger writes events to [slog].
type logger struct {
	out                *slog.Logger // nil unless WithLogger was given
	slowWait, longHold time.Duration

	mu     sync.Mutex
	limits map[logTopic]*logLimit
}

type logTopic struct{ method, text string }

type logLimit struct {
	*rate.Limiter
	dropped int
}

func (l *logger) get() *slog.Logger {
	if l.out == nil {
		return slog.Default()
	}
	return l.out
}

func (l *logger) observe(ctx context.Context, s *site, e *Event) {
	warn := func(message logMessage) {
		l.limited(ctx, s, message, eventAttrs(e)...)
	}
	switch e.Kind {
	case Waiting:
		return
	case Lost:
		warn(logLost)
		return
	case ReleaseFailed:
		warn(logReleaseFailed)
		return
	}
	if l.out == nil {
		return
	}
	switch {
	case e.Kind == Deadlock:
		warn(logDeadlock)
	case e.Kind == Released && e.Held >= l.longHold:
		warn(logLongHold)
	case e.Kind != Released && e.Waited >= l.slowWait:
		warn(logSlowWait)
	}
	if l.out.Enabled(ctx, slog.LevelDebug) {
		l.out.DebugContext(ctx, "lock "+string(e.Kind), append([]any{"method", s.name}, eventAttrs(e)...)...)
	}
}

func eventAttrs(e *Event) []any {
	attrs := []any{"backend", e.Backend, "key", e.Key}
	if e.Waited > 0 {
		attrs = append(attrs, "waited", e.Waited)
	}
	if e.Held > 0 {
		attrs = append(attrs, "held", e.Held)
	}
	if e.Err != nil {
		attrs = append(attrs, "error", e.Err)
	}
	return attrs
}

// limited logs a message unless the method has had too many of its kind lately.
// The next that gets through says how many did not.
func (l *logger) limited(ctx context.Context, s *site, message logMessage, attrs ...any) {
	l.mu.Lock()
	topic := logTopic{s.name, message.text}
	limit := l.limits[topic]
	if limit == nil {
		limit = &logLimit{Limiter: rate.NewLimiter(1, logBurst)}
		l.limits[topic] = limit
	}
	if !limit.Allow() {
		limit.dropped++
		l.mu.Unlock()
		return
	}
	dropped := limit.dropped
	limit.dropped = 0
	l.mu.Unlock()

	attrs = append([]any{"method", s.name}, attrs...)
	if dropped > 0 {
		attrs = append(attrs, "suppressed", dropped)
	}
	l.get().Log(ctx, message.level, message.text, attrs...)
}
