package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// A shelf keeps the stock. Each method is safe alone; a Get and a Set together
// are not.
type shelf interface {
	// Fill stocks a product unless it has a stock already.
	Fill(ctx context.Context, productID int64, stock int) error
	Get(ctx context.Context, productID int64) (int, error)
	Set(ctx context.Context, productID int64, stock int) error
}

type memoryShelf struct{ stock sync.Map }

func (s *memoryShelf) Fill(_ context.Context, productID int64, stock int) error {
	s.stock.LoadOrStore(productID, stock)
	return nil
}

func (s *memoryShelf) Get(_ context.Context, productID int64) (int, error) {
	stock, _ := s.stock.Load(productID)
	return stock.(int), nil
}

func (s *memoryShelf) Set(_ context.Context, productID int64, stock int) error {
	s.stock.Store(productID, stock)
	return nil
}

// redisShelf is shared by all processes. It forgets a stock soon after the last
// sale, so that the example can be run again.
type redisShelf struct{ client *redis.Client }

const shelfLife = 10 * time.Second

func stockKey(productID int64) string { return fmt.Sprint("example:inventory:", productID) }

func (s redisShelf) Fill(ctx context.Context, productID int64, stock int) error {
	_, err := s.client.Pipelined(ctx, func(p redis.Pipeliner) error {
		p.SetNX(ctx, stockKey(productID), stock, shelfLife)
		p.Expire(ctx, stockKey(productID), shelfLife)
		return nil
	})
	return err
}

func (s redisShelf) Get(ctx context.Context, productID int64) (int, error) {
	return s.client.Get(ctx, stockKey(productID)).Int()
}

func (s redisShelf) Set(ctx context.Context, productID int64, stock int) error {
	return s.client.Set(ctx, stockKey(productID), stock, shelfLife).Err()
}
