// Shop is an HTTP service that never oversells, however many copies of it share
// one Redis. With a Redis on localhost, start two:
//
//	go run ./examples/shop
//	SHOP_ADDR=127.0.0.1:8081 go run ./examples/shop
//
// and ask either:
//
//	curl -X POST localhost:8080/products/tea/restock/10
//	curl -X POST localhost:8081/products/tea/deduct      # 429 when busy
//	curl -X POST localhost:8080/products/tea/orders/ann  # once per user; 202 and queued when busy
//	curl localhost:8081/products/tea
//	curl localhost:8080/metrics
//
// SHOP_REDIS names another Redis, for both the locks and the stock. The
// variables of fxmodule.Config apply too:
//
//	TAGLOCK_OVERRIDES='Shop.Deduct:wait=100ms'  # answer 429 sooner
//	TAGLOCK_BACKEND=memory                      # lock per process, and oversell
//
// On SIGTERM or Ctrl-C it answers the requests in flight, and then exits.
//
// A process that freezes for longer than its lease can still write late. The
// transfer example shows how a fence stops that.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/caarlos0/env/v11"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.uber.org/fx"

	"github.com/taglock/taglock/fxmodule"
	"github.com/taglock/taglock/otellock"
	"github.com/taglock/taglock/proxy"
)

type config struct {
	Addr  string `env:"SHOP_ADDR"`
	Redis string `env:"SHOP_REDIS"`
	Locks fxmodule.Config
}

var defaults = config{Addr: "127.0.0.1:8080", Redis: "redis://localhost:6379"}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	cfg := defaults
	if err := env.Parse(&cfg); err != nil {
		return err
	}
	if cfg.Locks.Backend == "" && cfg.Locks.URL == "" {
		cfg.Locks.URL = cfg.Redis
	}
	app := fx.New(
		fxmodule.Module,
		fxmodule.OptionsFrom(monitoring),
		fxmodule.Configure(cfg.Locks),
		fx.Supply(cfg),
		fx.Provide(newRedis, newStore, fxmodule.Proxy[Shop, *store], newHandler),
		// They stop in reverse: the server, the backlog, the locks, Redis.
		fx.Invoke(workBacklog, serve),
		fx.NopLogger,
	)
	stop := app.Done()
	if err := app.Start(context.Background()); err != nil {
		return err
	}
	<-stop
	ctx, cancel := context.WithTimeout(context.Background(), app.StopTimeout())
	defer cancel()
	return app.Stop(ctx)
}

// monitoring feeds Prometheus's default registry, which /metrics serves.
func monitoring() ([]proxy.Option, error) {
	exporter, err := prometheus.New()
	if err != nil {
		return nil, err
	}
	observer, err := otellock.New(otellock.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(exporter))))
	return []proxy.Option{proxy.WithObserver(observer), proxy.WithLogger(slog.Default())}, err
}

func newRedis(lifecycle fx.Lifecycle, cfg config) (*redis.Client, error) {
	options, err := redis.ParseURL(cfg.Redis)
	if err != nil { // it quotes the URL, password and all
		return nil, errors.New("SHOP_REDIS needs a URL such as redis://localhost:6379")
	}
	client := redis.NewClient(options)
	lifecycle.Append(fx.StopHook(client.Close))
	return client, nil
}

func serve(lifecycle fx.Lifecycle, cfg config, handler http.Handler) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 5 * time.Second}
	lifecycle.Append(fx.StartStopHook(func() error {
		listener, err := net.Listen("tcp", cfg.Addr)
		if err != nil {
			return err
		}
		fmt.Printf("listening on http://%s\n", listener.Addr())
		go func() {
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				log.Fatal(err)
			}
		}()
		return nil
	}, server.Shutdown))
}

func workBacklog(lifecycle fx.Lifecycle, shop *Shop) {
	ctx, cancel := context.WithCancel(context.Background())
	var worker sync.WaitGroup
	work := func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(time.Second):
			}
			if err := shop.PlaceQueued(ctx); err != nil && ctx.Err() == nil {
				slog.Error("placing queued orders", "error", err)
			}
		}
	}
	lifecycle.Append(fx.StartStopHook(func() { worker.Go(work) }, func() { cancel(); worker.Wait() }))
}
