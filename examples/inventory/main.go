// Inventory shows what a lock tag does: calls for one product take turns, calls
// for different products do not, and a stock is never oversold.
//
//	go run ./examples/inventory
//	go run ./examples/inventory -redis redis://localhost:6379
//
// Several copies that are started together on one Redis share the stock.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/redis/go-redis/v9"
	"go.uber.org/fx"

	"github.com/taglock/taglock/fxmodule"
)

func main() {
	url := flag.String("redis", "", "keep the locks and the stock in the Redis at this `URL`, rather than in memory")
	flag.Parse()
	if err := run(context.Background(), os.Stdout, *url); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, url string) (err error) {
	backend, stock := fxmodule.Memory(), shelf(new(memoryShelf))
	if url != "" {
		options, err := redis.ParseURL(url)
		if err != nil { // it quotes the URL, password and all
			return errors.New("-redis needs a URL such as redis://localhost:6379")
		}
		client := redis.NewClient(options)
		defer client.Close()
		backend, stock = fxmodule.Redis(url), redisShelf{client}
	}

	var (
		inventory *Inventory
		unguarded *store
	)
	app := fx.New(
		fxmodule.Module,
		backend,
		fx.Provide(func() shelf { return stock }, newStore, fxmodule.Proxy[Inventory, *store]),
		fx.Populate(&inventory, &unguarded),
		fx.NopLogger,
	)
	if err := app.Start(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, app.Stop(ctx)) }()

	if err := timeline(ctx, out, inventory); err != nil {
		return err
	}
	fmt.Fprintf(out, "\n%d buyers for a stock of %d:\n", buyers, initialStock)
	return errors.Join(
		sale(ctx, out, "without the lock", stock, 100, unguarded.Deduct),
		sale(ctx, out, "with the lock", stock, 101, inventory.Deduct),
	)
}
