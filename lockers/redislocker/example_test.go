package redislocker_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/taglock/taglock/lockers/redislocker"
)

func ExampleOpen() {
	ctx := context.Background()
	locker, err := redislocker.Open("redis://localhost:6379")
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(ctx)

	if err := locker.Ping(ctx); err != nil {
		log.Print(err)
	}
}

func ExampleNew() {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{"redis-1:6379", "redis-2:6379"}})
	locker, err := redislocker.New(client, redislocker.ReplicaGrace(20*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	defer locker.Close(context.Background())
}

func ExampleList() {
	ctx, client := context.Background(), redis.NewClient(&redis.Options{})
	locks, err := redislocker.List(ctx, client, "lock:*")
	if err != nil {
		log.Fatal(err)
	}
	for _, lock := range locks {
		for _, h := range lock.Holders {
			fmt.Printf("%q: %q on %q for %v\n", lock.Key, h.Method, h.Host, time.Since(h.Since))
		}
	}
}

func ExampleUnlock() {
	ctx, client := context.Background(), redis.NewClient(&redis.Options{})
	lock, err := redislocker.Inspect(ctx, client, "lock:stock:42")
	if err != nil {
		log.Fatal(err)
	}
	for _, h := range lock.Holders {
		if err := redislocker.Unlock(ctx, client, lock.Key, h.Token); err != nil {
			log.Print(err)
		}
	}
}
