package proxy_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

//go:generate go tool taglock gen

// Body is the work that a test gives a guarded call.
type Body = func(context.Context) error

// Op is any of the fields of Locks.
type Op = func(ctx context.Context, id int64, body Body) error

// Locks has a field for each attribute. All but the last three share a family.
type Locks struct {
	Write    Op                                                      `lock:"key=arg1"`
	Also     Op                                                      `lock:"key=arg1"`
	Try      Op                                                      `lock:"key=arg1;wait=0"`
	Patient  Op                                                      `lock:"key=arg1;wait=forever"`
	Read     Op                                                      `lock:"key=arg1;mode=read"`
	Fair     Op                                                      `lock:"key=arg1;fair"`
	Limited  Op                                                      `lock:"key=arg1;lease=1s;renew=false"`
	Job      Op                                                      `lock:"key=arg1;hold=1m"`
	Skip     Op                                                      `lock:"key=arg1;wait=0;busy=skip"`
	Divert   Op                                                      `lock:"key=arg1;wait=0;busy=Elsewhere"`
	Retry    Op                                                      `lock:"key=arg1;wait=0;retry=3"`
	Queue    Op                                                      `lock:"key=arg1;queue=2"`
	Many     func(ctx context.Context, ids []int64, body Body) error `lock:"key=arg1"`
	Quiet    func(ctx context.Context, id int64, body Body)          `lock:"key=arg1;wait=0;busy=skip"`
	Bare     func(id int64, body func()) error                       `lock:"key=arg1"`
	TxOnly   Op                                                      `tx:"plain"`
	Untagged Op
	Tx       Op `lock:"key=arg1" tx:"serializable"`
	Own      Op `lock:"key=arg1;scope=method"`
	Pool     Op `lock:"key=arg1;name=pool;permits=2"`
	Far      Op `lock:"key=arg1;name=far;backend=far"`
}

type runner struct {
	Self *Locks `lock:"self"`
}

var errDiverted = errors.New("diverted")

func (*runner) Write(ctx context.Context, _ int64, body Body) error    { return body(ctx) }
func (*runner) Also(ctx context.Context, _ int64, body Body) error     { return body(ctx) }
func (*runner) Try(ctx context.Context, _ int64, body Body) error      { return body(ctx) }
func (*runner) Patient(ctx context.Context, _ int64, body Body) error  { return body(ctx) }
func (*runner) Read(ctx context.Context, _ int64, body Body) error     { return body(ctx) }
func (*runner) Fair(ctx context.Context, _ int64, body Body) error     { return body(ctx) }
func (*runner) Limited(ctx context.Context, _ int64, body Body) error  { return body(ctx) }
func (*runner) Job(ctx context.Context, _ int64, body Body) error      { return body(ctx) }
func (*runner) Skip(ctx context.Context, _ int64, body Body) error     { return body(ctx) }
func (*runner) Divert(ctx context.Context, _ int64, body Body) error   { return body(ctx) }
func (*runner) Retry(ctx context.Context, _ int64, body Body) error    { return body(ctx) }
func (*runner) Queue(ctx context.Context, _ int64, body Body) error    { return body(ctx) }
func (*runner) Own(ctx context.Context, _ int64, body Body) error      { return body(ctx) }
func (*runner) Pool(ctx context.Context, _ int64, body Body) error     { return body(ctx) }
func (*runner) Far(ctx context.Context, _ int64, body Body) error      { return body(ctx) }
func (*runner) Tx(ctx context.Context, _ int64, body Body) error       { return body(ctx) }
func (*runner) TxOnly(ctx context.Context, _ int64, body Body) error   { return body(ctx) }
func (*runner) Untagged(ctx context.Context, _ int64, body Body) error { return body(ctx) }
func (*runner) Many(ctx context.Context, _ []int64, body Body) error   { return body(ctx) }
func (*runner) Quiet(ctx context.Context, _ int64, body Body)          { _ = body(ctx) }

func (*runner) Bare(_ int64, body func()) error {
	body()
	return nil
}

func (*runner) Elsewhere(ctx context.Context, id int64, body Body) error {
	return errors.Join(fmt.Errorf("%w: %d", errDiverted, id), body(ctx))
}

// Shapes has a field for each kind of signature.
type Shapes struct {
	None     func() error                                                  `lock:""`
	Several  func(ctx context.Context, n int) (int, string, []byte, error) `lock:"key=n;wait=0"`
	Variadic func(ctx context.Context, ids ...string) (string, error)      `lock:"key=ids"`
	Request  func(ctx context.Context, o *order) (time.Duration, error)    `lock:"key=customer_id"`
	Named    Handler                                                       `lock:"key=lower(text)"`
	Spare    func(ctx context.Context, n int) (string, error)              `lock:"key=n;wait=0;busy=Cached"`
	Direct   func(a, b int) int
}

// Handler is a field's type with a name.
type Handler func(ctx context.Context, text string) (string, error)

type order struct{ CustomerID int }

type shapes struct{ during func() }

func (shapes) None() error { return nil }

func (s shapes) Several(_ context.Context, n int) (int, string, []byte, error) {
	if s.during != nil {
		s.during()
	}
	return n + 1, "two", []byte("three"), nil
}

func (shapes) Variadic(_ context.Context, ids ...string) (string, error) {
	return strings.Join(ids, "+"), nil
}
func (shapes) Request(context.Context, *order) (time.Duration, error) { return time.Second, nil }
func (shapes) Named(_ context.Context, text string) (string, error)   { return text + "!", nil }
func (shapes) Spare(context.Context, int) (string, error)             { return "fresh", nil }
func (shapes) Cached(_ context.Context, n int) (string, error)        { return fmt.Sprint("cached ", n), nil }
func (shapes) Direct(a, b int) int                                    { return a + b }

// Repo is a generic service.
type Repo[T any] struct {
	Save func(ctx context.Context, id int, value T) (T, error) `lock:"key=id;args=id,value"`
}

// Audit is embedded by pointer in Accounts.
type Audit struct {
	Note func(ctx context.Context, id int) error `lock:"key=id"`
}

// Accounts is made of other services.
type Accounts struct {
	Repo[string]
	*Audit
}

type saver[T any] interface {
	Save(ctx context.Context, id int, value T) (T, error)
}

type repo[T any] struct{}

func (repo[T]) Save(_ context.Context, _ int, value T) (T, error) { return value, nil }
func (repo[T]) Note(context.Context, int) error                   { return nil }
