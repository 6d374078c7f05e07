package zklocker_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"go.uber.org/fx"

	"github.com/taglock/taglock/fxmodule"
	"github.com/taglock/taglock/lockers/zklocker"
	"github.com/taglock/taglock/proxy"
)

func ExampleNew() {
	run := func(ctx context.Context) error {
		locker, err := zklocker.New([]string{"zk1:2181", "zk2:2181", "zk3:2181"})
		if err != nil {
			return err
		}
		defer func() { _ = locker.Close(ctx) }()
		builder, err := proxy.NewBuilder(locker)
		if err != nil {
			return err
		}
		guard, err := builder.Guard("name=stock;wait=2s")
		if err != nil {
			return err
		}
		return guard.Do(ctx, 42, func(context.Context) error {
			fmt.Println("product 42 is locked")
			return nil
		})
	}
	if err := run(context.Background()); err != nil {
		log.Print(err)
	}
}

func ExampleNew_fx() {
	fx.New(
		fxmodule.Module,
		fxmodule.Backend("", func() (*zklocker.Locker, error) {
			return zklocker.New([]string{"zk1:2181,zk2:2181,zk3:2181"},
				zklocker.WithRoot("/shop/locks"),
				zklocker.WithSessionTimeout(20*time.Second),
				zklocker.WithDigest("shop", os.Getenv("ZK_PASSWORD")),
			)
		}),
	).Run()
}
