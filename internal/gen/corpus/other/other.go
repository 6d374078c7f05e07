// Package other declares what the corpus uses from another package.
package other

import (
	"context"

	"github.com/taglock/taglock/internal/gen/corpus/other/internal/secret"
)

// Item is an ordinary imported type.
type Item struct{ SKU string }

type (
	hidden int
	plain  = string
)

// Visible is an exported name for an unexported type.
type Visible = hidden

// Base is embedded by a service of the corpus.
//
//taglock:reflect
type Base struct {
	Hidden   func(ctx context.Context, n hidden, id int) (hidden, error) `lock:"key=id"`
	Internal func(ctx context.Context, c secret.Code, id int) error      `lock:"key=id"`
	Literal  func(ctx context.Context, s struct{ n int }, id int) error  `lock:"key=id"`
	Aliased  func(ctx context.Context, v Visible, id plain) error        `lock:"key=id"`
}

// Impl implements Base.
type Impl struct{}

// Hidden doubles n.
func (Impl) Hidden(_ context.Context, n hidden, _ int) (hidden, error) { return 2 * n, nil } //nolint:revive // the unexported result is the point

// Internal does nothing.
func (Impl) Internal(context.Context, secret.Code, int) error { return nil }

// Literal does nothing.
func (Impl) Literal(context.Context, struct{ n int }, int) error { return nil }

// Aliased does nothing.
func (Impl) Aliased(context.Context, Visible, plain) error { return nil }

// UnimplementedServer is shaped like the struct that a gRPC server must embed.
type UnimplementedServer struct{}

// Ping stands for a method that the server leaves out.
func (UnimplementedServer) Ping() string { return "unimplemented" }

func (UnimplementedServer) mustEmbed() {} //nolint:unused // Server needs it

// Server is shaped like a gRPC server's interface.
type Server interface {
	Ping() string
	Put(ctx context.Context, item *Item) (*Item, error)
	mustEmbed()
}
