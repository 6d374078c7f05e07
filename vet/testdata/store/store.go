// Package store knows nothing of locks.
package store

import "context"

type store struct{}

func New() *store { return new(store) }

func (s *store) Deduct(context.Context, int) error { return nil }
func (s *store) Broken(context.Context)            {}

func (s *store) Restock(ctx context.Context, id int) error {
	s.Deduct(ctx, id)
	s.Deduct(ctx, 0) //taglock:ignore
	return s.next(ctx, id+1)
}

func (s *store) next(ctx context.Context, id int) error { return s.Deduct(ctx, id) }
