package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// Shop is what the handlers call. Its tags are all the locking in this program.
type Shop struct {
	// Stock is a single read, which needs no lock.
	Stock func(ctx context.Context, product string) (int, error)
	// Restock and Deduct fail with ErrBusy if the product stays locked.
	Restock func(ctx context.Context, product string, qty int) error `lock:"key='stock:' + product;args=product,qty;wait=2s;lease=3s"`
	Deduct  func(ctx context.Context, product string) error          `lock:"key='stock:' + product;wait=2s;lease=3s"`
	// Place locks the user too, and calls Enqueue rather than fail with ErrBusy.
	Place func(ctx context.Context, o Order) (status, error) `lock:"key='stock:' + o.Product, 'user:' + o.User;args=o;wait=2s;lease=3s;busy=Enqueue"`
	// PlaceQueued runs in one process at a time.
	PlaceQueued func(ctx context.Context) error `lock:"name=backlog;wait=0;lease=3s;busy=skip"`
}

// An Order is for one item. Each user gets one order.
type Order struct{ User, Product string }

type status string

const (
	placed    status = "placed"
	queued    status = "queued"
	duplicate status = "already ordered"
	soldOut   status = "sold out"
)

var errSoldOut = errors.New(string(soldOut))

const (
	ordersKey  = "shop:orders"  // a hash, from user to product
	backlogKey = "shop:backlog" // a stream of orders that found their lock busy
)

func stockKey(product string) string { return "shop:stock:" + product }

// store implements Shop. Its methods read and then write, which goes wrong if
// two calls overlap.
type store struct {
	// Self is the proxy: a direct call of a sibling method would take no lock.
	Self *Shop `lock:"self"`
	db   *redis.Client
}

func newStore(db *redis.Client) *store { return &store{db: db} }

func (s *store) Stock(ctx context.Context, product string) (int, error) {
	left, err := s.db.Get(ctx, stockKey(product)).Int()
	if errors.Is(err, redis.Nil) {
		return 0, nil
	}
	return left, err
}

func (s *store) Restock(ctx context.Context, product string, qty int) error {
	left, err := s.Stock(ctx, product)
	if err != nil {
		return err
	}
	return s.db.Set(ctx, stockKey(product), left+qty, 0).Err()
}

func (s *store) Deduct(ctx context.Context, product string) error {
	left, err := s.Stock(ctx, product)
	if err != nil || left == 0 {
		return cmp.Or(err, errSoldOut)
	}
	return s.db.Set(ctx, stockKey(product), left-1, 0).Err()
}

func (s *store) Place(ctx context.Context, o Order) (status, error) {
	left, err := s.Stock(ctx, o.Product)
	if err != nil {
		return "", err
	}
	switch ordered, err := s.db.HExists(ctx, ordersKey, o.User).Result(); {
	case err != nil:
		return "", err
	case ordered:
		return duplicate, nil
	case left == 0:
		return soldOut, nil
	}
	// A lock does not undo half a change, so a crash must find both writes or neither.
	_, err = s.db.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.Set(ctx, stockKey(o.Product), left-1, 0)
		tx.HSet(ctx, ordersKey, o.User, o.Product)
		return nil
	})
	return placed, err
}

// Enqueue runs in place of Place, with no lock.
func (s *store) Enqueue(ctx context.Context, o Order) (status, error) {
	return queued, s.db.XAdd(ctx, &redis.XAddArgs{Stream: backlogKey, Values: []string{"user", o.User, "product", o.Product}}).Err()
}

// PlaceQueued tries queued orders again. One that is still busy goes to the back.
// After a crash an order may be tried twice, which Place allows for.
func (s *store) PlaceQueued(ctx context.Context) error {
	entries, err := s.db.XRangeN(ctx, backlogKey, "-", "+", 1000).Result()
	if err != nil {
		return err
	}
	for _, entry := range entries {
		o := Order{User: fmt.Sprint(entry.Values["user"]), Product: fmt.Sprint(entry.Values["product"])}
		if _, err := s.Self.Place(ctx, o); err != nil {
			return err
		}
		if err := s.db.XDel(ctx, backlogKey, entry.ID).Err(); err != nil {
			return err
		}
	}
	return nil
}
