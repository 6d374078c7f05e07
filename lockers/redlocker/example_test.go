package redlocker_test

import (
	"context"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers/redlocker"
)

func ExampleNew() {
	ctx := context.Background()

	locker, err := redlocker.New([]redis.UniversalClient{
		redis.NewClient(&redis.Options{Addr: "redis-a:6379"}),
		redis.NewClient(&redis.Options{Addr: "redis-b:6379"}),
		redis.NewClient(&redis.Options{Addr: "redis-c:6379"}),
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := locker.Ping(ctx); err != nil {
		log.Fatal(err)
	}

	// Give locker to proxy.NewBuilder, and close it at shutdown.
	if err := locker.Close(ctx); err != nil {
		log.Print(err)
	}
}
