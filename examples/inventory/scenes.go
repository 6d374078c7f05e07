package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	buyers       = 10
	initialStock = 8
	column       = 20 * time.Millisecond
)

// timeline makes five calls at once, and draws when each waited and ran.
func timeline(ctx context.Context, out io.Writer, inventory *Inventory) error {
	type call struct {
		productID int64
		span
	}
	calls := []call{{productID: 0}, {productID: 0}, {productID: 0}, {productID: 1}, {productID: 2}}
	began := time.Now()
	var group errgroup.Group
	for i := range calls {
		group.Go(func() (err error) {
			calls[i].span, err = inventory.Count(ctx, calls[i].productID)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}

	slices.SortFunc(calls[:3], func(a, b call) int { return a.from.Compare(b.from) })
	fmt.Fprintf(out, "Five calls at once (. waits, # runs, %v a column):\n", column)
	for _, c := range calls {
		waited, ended := int(c.from.Sub(began)/column), int(c.to.Sub(began)/column)
		fmt.Fprintf(out, "  product %d  %s%s\n", c.productID, strings.Repeat(".", waited), strings.Repeat("#", ended-waited))
	}
	return nil
}

// sale lets all buyers at one product together.
func sale(ctx context.Context, out io.Writer, title string, stock shelf, productID int64, deduct func(context.Context, int64) error) error {
	if err := stock.Fill(ctx, productID, initialStock); err != nil {
		return err
	}
	var (
		sold  atomic.Int32
		group errgroup.Group
	)
	for range buyers {
		group.Go(func() error {
			switch err := deduct(ctx, productID); {
			case err == nil:
				sold.Add(1)
			case !errors.Is(err, errSoldOut):
				return err
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	left, err := stock.Get(ctx, productID)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "  %-17s %2d sold, %d left in stock\n", title+":", sold.Load(), left)
	return nil
}
