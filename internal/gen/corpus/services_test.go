package corpus

import (
	"cmp"
	stdctx "context"
	"fmt"
	"io"

	"github.com/taglock/taglock/internal/gen/corpus/other"
	. "github.com/taglock/taglock/internal/gen/corpus/twin/other"
)

// These take the names that generated code would like for itself.
type (
	F        int
	In       int
	Out      int
	ctx      int
	in       int
	out      int
	a1       int
	wrappers int
	context  int
	proxy    int
)

type (
	handler     func(c stdctx.Context, qty, id int) error
	ctxAlias    = stdctx.Context
	errAlias    = error
	list[T any] = []T
)

//taglock:adapter
type Signatures struct {
	Nothing  func()                                                                                     `lock:"busy=skip"`
	NoError  func(c stdctx.Context, id int)                                                             `lock:"key=id;busy=skip"`
	NoCtx    func(qty, id int) (int, error)                                                             `lock:"key=id"`
	Variadic func(c stdctx.Context, sep string, ids ...int) (string, error)                             `lock:"key=ids"`
	Named    handler                                                                                    `lock:"key=id"`
	Aliases  func(c ctxAlias, _ list[int], id int) errAlias                                             `lock:"key=id"`
	Unnamed  func(stdctx.Context, int, string) error                                                    `lock:"key=arg2"`
	Clash    func(ctx ctx, in in, a out, a1 a1, proxy proxy, _ context, _ wrappers) (F, In, Out, error) `lock:"key=a1"`
	Imported func(item *other.Item, pair Pair[Thing, *other.Item]) error                                `lock:"key=pair.Key"`
	Errors   func(id int) (error, error)                                                                `lock:"key=id"`
	Self     func(*SignaturesAdapter) *Signatures
	Literals func(chan (<-chan int), chan<- [2]byte, map[rune]any, func(...int), struct {
		io.Reader
		*other.Item
		n int `tag:"x"`
	}, interface {
		fmt.Stringer
		size() int
	}) (n int, ok bool)

	Count int
}

//taglock:adapter name=store
type Generic[K cmp.Ordered, V interface{ ~string | ~[]byte }, _ any] struct {
	Put func(c stdctx.Context, value V, key K) (Pair[K, V], error) `lock:"key=key"`
}

// Open's type arguments decide what is a context, an error and a function.
type Open[C, E, Fn any] struct {
	Run   func(c C, id int) E `lock:"key=arg1"`
	Extra Fn
}

// Hiding has a type parameter with the name of a type that it promotes.
type Hiding[F any] struct{ UsesF }

type UsesF struct {
	Take func(f F, id int) error `lock:"key=id"`
}

type Embedding struct {
	*other.Base
	Generic[int, string, bool]
}

//taglock:adapter embed=other.UnimplementedServer
type Shop struct {
	Put func(c stdctx.Context, item *other.Item) (*other.Item, error) `lock:"key=sku"`
}
