package fxmodule_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"go.uber.org/fx"
	"go.yaml.in/yaml/v3"

	"github.com/taglock/taglock/fxmodule"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/proxy"
)

type Inventory struct {
	Deduct func(ctx context.Context, productID int64) error `lock:"key=productID;wait=2s;lease=1s"`
}

type store struct{}

func newStore() *store { return &store{} }

func (*store) Deduct(ctx context.Context, productID int64) error {
	fmt.Println("deducting", productID, "under the lock:", proxy.Held(ctx))
	return nil
}

func Example() {
	var inventory *Inventory
	app := fx.New(
		fxmodule.Module,
		fxmodule.Memory(),
		fx.Provide(newStore, fxmodule.Proxy[Inventory, *store]),
		fx.Populate(&inventory),
		fx.NopLogger,
	)
	ctx := context.Background()
	if err := app.Start(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(inventory.Deduct(ctx, 42), app.Stop(ctx))
	// Output:
	// deducting 42 under the lock: true
	// <nil> <nil>
}

func ExampleRedis() {
	fx.New(
		fxmodule.Module,
		fxmodule.Redis("redis://localhost:6379"),                // or fxmodule.Memory()
		fx.Provide(newStore, fxmodule.Proxy[Inventory, *store]), // provides *Inventory
	).Run()
}

func ExampleOptionsFrom() {
	app := fx.New(
		fxmodule.Module,
		fxmodule.Memory(),
		fxmodule.Backend("local", memlocker.New),
		fxmodule.Options(proxy.WithPrefix("shop:")),
		fxmodule.OptionsFrom(func(logger *slog.Logger) []proxy.Option {
			return []proxy.Option{proxy.WithLogger(logger)}
		}),
		fx.Provide(slog.Default),
		fx.NopLogger,
	)
	fmt.Println(app.Err())
	// Output: <nil>
}

func ExampleConfig() {
	file := []byte(`
backend: memory
prefix: "shop:"
overrides:
  Inventory.Deduct: wait=500ms
`)
	var config fxmodule.Config
	if err := yaml.Unmarshal(file, &config); err != nil {
		log.Fatal(err)
	}
	fx.New(
		fxmodule.Module,
		fxmodule.Configure(config),
		fx.Provide(newStore, fxmodule.Proxy[Inventory, *store]),
		fx.Invoke(func(b *proxy.Builder, _ *Inventory) { fmt.Println(b.Describe()) }),
		fx.NopLogger,
	)
	// Output: [fxmodule_test.Inventory.Deduct shop:fxmodule_test.Inventory:{productID} wait=500ms;lease=1s]
}
