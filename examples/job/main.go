// Job runs a scheduled job once per tick, however many replicas are up. With a
// Redis on localhost, start it in three terminals, and stop any two:
//
//	go run ./examples/job -every 2s
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/taglock/taglock/lockers/redislocker"
	"github.com/taglock/taglock/proxy"
)

// Jobs is what the scheduler calls.
type Jobs struct {
	// The first replica takes the tick's lock, and the others skip. With hold= the
	// lock outlasts a quick run or a crash, so a replica that comes late skips too.
	// As each tick has its own lock, a slow run does not put off the next.
	Report func(ctx context.Context, tick time.Time) error `lock:"name=report;key=tick;hold=1m;busy=skip"`
}

// tooLate is when a replica gives up on a tick, since the hold may be near its
// end. The rest of the hold allows for clocks that disagree.
const tooLate = 30 * time.Second

type jobs struct{}

func (jobs) Report(_ context.Context, tick time.Time) error {
	_, err := fmt.Println("report for", tick.UTC().Format(time.RFC3339Nano))
	return err
}

func main() {
	url := flag.String("redis", "redis://localhost:6379", "the `URL` of the Redis that the replicas share")
	every := flag.Duration("every", 10*time.Second, "the time between ticks")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, *url, *every); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string, every time.Duration) (err error) {
	if every <= 0 {
		return errors.New("-every needs a positive duration, such as 10s")
	}
	locker, err := redislocker.Open(url)
	if err != nil {
		return err
	}
	b, err := proxy.NewBuilder(locker)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close(context.Background())) }()

	guarded, err := proxy.New[Jobs](b, jobs{})
	if err != nil {
		return err
	}
	if err := b.Check(ctx); err != nil {
		return err
	}

	// Ticks are multiples of the period, so that all replicas name the same ones.
	tick := time.Now().Truncate(every)
	fmt.Println("ready")
	for {
		tick = tick.Add(every)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Until(tick)):
		}
		if time.Since(tick) > tooLate {
			continue
		}
		if err := guarded.Report(ctx, tick); err != nil {
			log.Print(err)
		}
	}
}
