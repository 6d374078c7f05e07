// Package siblings has implementations that call their own guarded methods.
package siblings

import (
	"context"
	"slices"
	"sync"
)

type Move struct{ From, To int }

type Stock struct {
	Deduct  func(ctx context.Context, id int) error       `lock:"key=id"`
	Count   func(ctx context.Context, id int) error       `lock:"key=id;mode=read"`
	Audit   func(ctx context.Context, id int) error       `lock:"key=id;scope=method"`
	Spelt   func(ctx context.Context, id int) error       `lock:"key='siblings.Stock:' + id"`
	Held    func(qty, id int) error                       `lock:"key=id;args=qty,id"`
	Changed func(ctx context.Context, id int) error       `lock:"key=id"`
	Spawns  func(ctx context.Context, id int) error       `lock:"key=id"`
	Move    func(ctx context.Context, m Move) error       `lock:"key=m.From,m.To"`
	Reroute func(ctx context.Context, m *Move) error      `lock:"key=from,to"`
	Batch   func(ctx context.Context, moves []Move) error `lock:"key=moves.From"`
	Plain   func(ctx context.Context, id int) error
}

type store struct {
	Self *Stock `lock:"self"`
	base
}

type base struct{}

func (base) Audit(context.Context, int) error { return nil }

func (s *store) Deduct(ctx context.Context, id int) error {
	s.Audit(ctx, id) // want `Deduct may hold another key`
	return s.Count(ctx, id)
}

func (s *store) Count(ctx context.Context, id int) error {
	s.Count(ctx, id)
	return s.Deduct(ctx, id) // want `Count holds only a share`
}

func (s *store) Spelt(ctx context.Context, id int) error { return s.Deduct(ctx, id) }

func (s *store) Held(qty, id int) error {
	ctx, same := context.Background(), id
	s.Deduct(ctx, same)
	s.Move(ctx, Move{From: id, To: id})
	s.Move(ctx, Move{From: id, To: qty}) // want `Held may hold another key`
	s.Deduct(ctx, qty)                   // want `Held may hold another key`
	s.Deduct(ctx, qty)                   //taglock:ignore
	s.Self.Deduct(ctx, qty)
	s.good(ctx, id)
	s.bad(ctx, qty)
	defer s.Deduct(ctx, id)
	local := func() { s.Deduct(ctx, id) }
	local()
	slices.ContainsFunc([]int{1}, func(int) bool { return s.Count(ctx, id) == nil })
	return s.inTx(func() error { return s.Deduct(ctx, id) })
}

func (s *store) inTx(body func() error) error { return body() }

func (s *store) good(ctx context.Context, key int) {
	s.good(ctx, key)
	s.Deduct(ctx, key)
}

func (s *store) bad(ctx context.Context, key int) {
	s.Deduct(ctx, key) // want `Held may hold another key`
}

func (s *store) Changed(ctx context.Context, id int) error {
	id++
	return s.Deduct(ctx, id) // want `Changed may hold another key`
}

func (s *store) Spawns(ctx context.Context, id int) error {
	go s.Deduct(ctx, id) // want `another goroutine`
	go s.later(ctx, id)
	var group sync.WaitGroup
	group.Go(func() { s.Deduct(ctx, id) }) // want `another goroutine`
	return nil
}

func (s *store) later(ctx context.Context, id int) {
	s.Deduct(ctx, id) // want `another goroutine`
}

func (s *store) Move(ctx context.Context, m Move) error {
	s.Reroute(ctx, &m)
	return s.Deduct(ctx, m.To)
}

func (s *store) Reroute(ctx context.Context, m *Move) error {
	m.To = 0
	s.Deduct(ctx, m.From)
	return s.Move(ctx, *m) // want `Reroute may hold another key`
}

func (s *store) Batch(ctx context.Context, moves []Move) error {
	for i, m := range moves {
		s.Deduct(ctx, m.From)
		s.Deduct(ctx, moves[i].From)
		s.Deduct(ctx, m.To) // want `Batch may hold another key`
	}
	return nil
}

func (s *store) Plain(ctx context.Context, id int) error {
	return s.Deduct(ctx, id) // want `Plain holds no lock: call Self.Deduct`
}

func start(s *store) { go s.sweep() }

func (s *store) sweep() {
	s.Deduct(context.Background(), 1) // want `sweep holds no lock`
}
