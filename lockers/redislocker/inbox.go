package redislocker

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers/engine"
	"github.com/taglock/taglock/lockers/internal/redisx"
)

const (
	// A subscription that is silent this long is pinged, and dropped if it stays
	// silent as long again.
	silence      = 3 * time.Second
	minReconnect = 20 * time.Millisecond
	maxReconnect = time.Second
	// stopGrace bounds the wait for a handshake with a stalled server, which
	// go-redis cannot interrupt.
	stopGrace = 500 * time.Millisecond
)

// An inbox is a locker's one subscription. Scripts publish to it the tokens that
// should ask again, or have been granted their lock. Its breaking is also the first sign of a restart.
type inbox struct {
	listening atomic.Bool
	cancel    context.CancelFunc
	done      chan struct{}
}

func (in *inbox) start(client redis.UniversalClient, host engine.Host) {
	ctx, cancel := context.WithCancel(context.Background())
	in.cancel, in.done = cancel, make(chan struct{})
	go func() {
		defer close(in.done)
		for pause := minReconnect; ; pause = min(2*pause, maxReconnect) {
			connected, err := in.listen(ctx, client, host)
			in.listening.Store(false)
			if connected && ctx.Err() == nil {
				host.NotifyAll()
				pause = minReconnect
			}
			if errors.Is(err, redis.ErrClosed) {
				return
			}
			select {
			case <-ctx.Done():
				return
			case <-time.After(pause):
			}
		}
	}()
}

// listen serves one connection until it fails, and reports whether it ever worked.
func (in *inbox) listen(ctx context.Context, client redis.UniversalClient, host engine.Host) (connected bool, err error) {
	sub, end := redisx.Subscription(ctx, client)
	defer end()
	if err := sub.Subscribe(ctx, redisx.ChannelPrefix+host.ID()); err != nil {
		return false, err
	}
	for pinged := false; ; {
		message, err := sub.ReceiveTimeout(ctx, silence)
		if errors.Is(err, os.ErrDeadlineExceeded) && !pinged {
			if err := sub.Ping(ctx); err != nil {
				return connected, err
			}
			pinged = true
			continue
		}
		// A user with no channels keeps the connection, to learn when it breaks.
		if err != nil && (!redis.IsPermissionError(err) || pinged) {
			return connected, err
		}
		if !connected {
			in.listening.Store(err == nil)
			host.NotifyAll()
		}
		connected, pinged = true, false
		if message, ok := message.(*redis.Message); ok {
			deliver(host, message.Payload)
		}
	}
}

func deliver(host engine.Host, message string) {
	token, grant, _ := strings.Cut(message, " ")
	end, millis, _ := strings.Cut(grant, " ")
	ticket, _ := strconv.ParseInt(end, 10, 64)
	if ttl, err := strconv.ParseInt(millis, 10, 64); err == nil {
		host.Grant(token, ticket, time.Duration(ttl)*time.Millisecond)
	} else {
		host.Notify(token)
	}
}

func (in *inbox) stop() {
	in.cancel()
	select {
	case <-in.done:
	case <-time.After(stopGrace):
	}
}
