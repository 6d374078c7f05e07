package main

import (
	"context"
	"database/sql"

	"github.com/taglock/taglock/proxy"
	"github.com/taglock/taglock/vet/testdata/jobs"
	"github.com/taglock/taglock/vet/testdata/shop"
	"github.com/taglock/taglock/vet/testdata/store"
)

type Report struct {
	Run func(ctx context.Context) error `lock:"name=report"` // want `used without a key here, but with one in guard`
}

type Stale struct {
	Kept    func(a, b int) error `lock:"key=a"`
	Renamed func(b, a int) error `lock:"key=a"` // want `does not fit this field`
	Added   func() error         // want `does not fit this field`
}

func (*Stale) TaglockWrappers(*Stale) []proxy.Wrapper {
	return []proxy.Wrapper{proxy.WrapReflected("Kept", "a", "b"), proxy.WrapReflected("Renamed", "a", "b")}
}

func main() {
	b, _ := proxy.NewBuilder(nil, proxy.WithKeyFunc("lower", func(string) string { return "" })) // want `a built-in function has that name`
	proxy.New[shop.Inventory](b, store.New())                                                    // want `no exported method Missing` `direct call at .*store.go:19:.* Restock may hold another key: add a field Self \*shop.Inventory`
	g, _ := jobs.Guard(b)
	proxy.Call(context.Background(), g, 1, func(context.Context) (*sql.Rows, error) { return nil, nil }) // want `returns rows`
}
