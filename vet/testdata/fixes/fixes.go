// Package fixes has mistakes in a package that does not import taglock.
package fixes

import (
	"context"
	"database/sql"
	"iter"
)

type Ref struct{ Ref string }

type Tx interface {
	Commit(context.Context) error
	Rollback(context.Context) error
}

type Tags struct {
	Spelling func(ctx context.Context, id int) error `lock:"key=id;wiat=2s"`        // want `did you mean "wait=2s"`
	Twice    func(ctx context.Context, id int) error `lock:"kye=id;wait=1s;ttl=2s"` // want `did you mean "key=id"` `did you mean "lease=2s"`
	Space    func(ctx context.Context, id int) error `lock: "key=id"`               // want `malformed`
	Plural   func(ctx context.Context, id int) error `locks:"key=id"`               // want `would be ignored`
	Quoted   func(ctx context.Context) error         "lock:\"name=é;read\""         // want `did you mean "mode=read"`
}

type Names struct {
	NoGen    func(ctx context.Context, id int, _ string) error   `lock:"key=id"`             // want `without generated code`
	Swapped  func(ctx context.Context, id, qty int) error        `lock:"args=qty,id;key=id"` // want `args= calls argument 1 "qty"`
	Short    func(ctx context.Context, id, qty int) error        `lock:"key=id;args=id"`     // want `args= has 1 names`
	Renamed  func(ctx context.Context, sku, qty int) error       `lock:"key=id;args=id,qty"` // want `args= calls argument 1 "id"`
	Constant func(ctx context.Context, day int) error            `lock:"key=report"`         // want `name=report for a fixed lock`
	Fixed    func(ctx context.Context) error                     `lock:"key=report"`         // want `for a fixed lock`
	Slip     func(ctx context.Context, productID int) error      `lock:"key=prodcutID"`      // want `parameter productID`
	Slip2    func(ctx context.Context, productID, qty int) error `lock:"key=prodcutID"`      // want `did you mean "productID"`
	Shadow   func(ctx context.Context, ref Ref) error            `lock:"key=ref"`            // want `means ref.Ref, not the parameter`
	Position func(ctx context.Context, arg2, arg1 int) error     `lock:"key=arg1"`           // want `means argument 1`
}

type Lifetimes struct {
	Takes  func(ctx context.Context, tx *sql.Tx) error                   `lock:""` // want `takes an open transaction`
	Inside func(ctx context.Context, req struct{ Tx Tx }) error          `lock:""` // want `takes an open transaction \(fixes.Tx\)`
	Begins func(ctx context.Context) (Tx, error)                         `lock:""` // want `returns an open transaction`
	Rows   func(ctx context.Context) (*sql.Rows, error)                  `lock:""` // want `returns rows`
	Row    func(ctx context.Context) (*sql.Row, error)                   `lock:""` // want `returns rows`
	Seq    func(ctx context.Context) (iter.Seq[int], error)              `lock:""` // want `returns an iterator`
	Seq2   func(ctx context.Context) (iter.Seq2[int, error], error)      `lock:""` // want `returns an iterator`
	Value  func(ctx context.Context, db *sql.DB) (sql.NullString, error) `lock:""`
	Free   func(ctx context.Context, tx *sql.Tx) (*sql.Rows, error)

	//taglock:ignore the rows are a snapshot
	Above  func(ctx context.Context) (*sql.Rows, error) `lock:""`
	Beside func(ctx context.Context) (*sql.Rows, error) `lock:""` // taglock:ignore
	Next   func(ctx context.Context) (*sql.Rows, error) `lock:""` // want `returns rows`
}

// Outer does not repeat the reports about what it embeds.
type Outer struct {
	Lifetimes
	Own func() error `lock:""`
}
