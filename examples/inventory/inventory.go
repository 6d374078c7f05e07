package main

import (
	"context"
	"errors"
	"time"
)

// workTime stands for a query or a call to another service.
const workTime = 50 * time.Millisecond

var errSoldOut = errors.New("sold out")

// Inventory is what callers use. Its tags are all the locking in this program.
type Inventory struct {
	Deduct func(ctx context.Context, productID int64) error         `lock:"key=productID;wait=5s;lease=1s"`
	Count  func(ctx context.Context, productID int64) (span, error) `lock:"key=productID;wait=5s;lease=1s"`
}

// store implements Inventory, and knows nothing of locks.
type store struct{ shelf shelf }

func newStore(shelf shelf) *store { return &store{shelf} }

// Deduct reads, thinks and writes, which goes wrong if two calls overlap.
func (s *store) Deduct(ctx context.Context, productID int64) error {
	left, err := s.shelf.Get(ctx, productID)
	if err != nil {
		return err
	}
	if left == 0 {
		return errSoldOut
	}
	time.Sleep(workTime)
	return s.shelf.Set(ctx, productID, left-1)
}

type span struct{ from, to time.Time }

// Count takes a while, and says when it ran.
func (*store) Count(context.Context, int64) (span, error) {
	from := time.Now()
	time.Sleep(4 * workTime)
	return span{from, time.Now()}, nil
}
