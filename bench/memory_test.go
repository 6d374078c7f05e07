package bench

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/Knetic/govaluate"
	"github.com/moby/locker"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/proxy"
)

// reflectedKeys is Keys without its generated code, which is in a method.
//
//taglock:reflect
type reflectedKeys Keys

type store struct{}

func (*store) Integer(_ context.Context, _ int64, qty int) (int, error)  { return qty, nil }
func (*store) Text(_ context.Context, _ string, qty int) (int, error)    { return qty, nil }
func (*store) Path(_ context.Context, m Move) (int, error)               { return m.Qty, nil }
func (*store) Concat(context.Context, string, int64) (int, error)        { return 1, nil }
func (*store) Computed(_ context.Context, _ int64, qty int) (int, error) { return qty, nil }
func (*store) List(_ context.Context, _ []int64, qty int) (int, error)   { return qty, nil }

func direct(s *store) *Keys {
	return &Keys{s.Integer, s.Text, s.Path, s.Concat, s.Computed, s.List}
}

// byHand is what a careful programmer writes with moby/locker.
func byHand(s *store) *Keys {
	l := locker.New()
	itoa := func(id int64) string { return strconv.FormatInt(id, 10) }
	return &Keys{
		Integer: func(ctx context.Context, id int64, qty int) (int, error) {
			key := "lock:stock:" + itoa(id)
			l.Lock(key)
			defer l.Unlock(key)
			return s.Integer(ctx, id, qty)
		},
		Text: func(ctx context.Context, sku string, qty int) (int, error) {
			key := "lock:stock:" + sku
			l.Lock(key)
			defer l.Unlock(key)
			return s.Text(ctx, sku, qty)
		},
		Path: func(ctx context.Context, m Move) (int, error) {
			key := "lock:stock:" + itoa(m.From.ID)
			l.Lock(key)
			defer l.Unlock(key)
			return s.Path(ctx, m)
		},
		Concat: func(ctx context.Context, shop string, id int64) (int, error) {
			key := "lock:stock:" + shop + ":" + itoa(id)
			l.Lock(key)
			defer l.Unlock(key)
			return s.Concat(ctx, shop, id)
		},
		Computed: func(ctx context.Context, id int64, qty int) (int, error) {
			key := "lock:stock:" + itoa(id%1024)
			l.Lock(key)
			defer l.Unlock(key)
			return s.Computed(ctx, id, qty)
		},
		List: func(ctx context.Context, ids []int64, qty int) (int, error) {
			keys := make([]string, len(ids))
			for i, id := range ids {
				keys[i] = "lock:stock:" + itoa(id)
			}
			defer lockAll(l, keys)()
			return s.List(ctx, ids, qty)
		},
	}
}

func lockAll(l *locker.Locker, keys []string) (unlock func()) {
	slices.Sort(keys)
	keys = slices.Compact(keys)
	for _, key := range keys {
		l.Lock(key)
	}
	return func() {
		for _, key := range keys {
			_ = l.Unlock(key)
		}
	}
}

type reflectedFunc = func([]reflect.Value) []reflect.Value

// makeFuncs fills every field through reflect.MakeFunc.
func makeFuncs(s *store, wrap func(field string, method reflect.Value) reflectedFunc) *Keys {
	keys := new(Keys)
	for field, value := range reflect.ValueOf(keys).Elem().Fields() {
		value.Set(reflect.MakeFunc(field.Type, wrap(field.Name, reflect.ValueOf(s).MethodByName(field.Name))))
	}
	return keys
}

// textbook is the obvious proxy: govaluate over a map on each call, a key from
// fmt, and moby/locker. The expression is parsed once.
func textbook(t *testing.T, s *store) *Keys {
	l := locker.New()
	sources := map[string]string{"Concat": "a + ':' + b", "Computed": "a % 1024"}
	return makeFuncs(s, func(field string, method reflect.Value) reflectedFunc {
		source, computed := sources[field]
		if !computed {
			source = "a"
		}
		expression, err := govaluate.NewEvaluableExpression(source)
		require.NoError(t, err)
		return func(args []reflect.Value) []reflect.Value {
			params := map[string]any{}
			for i, arg := range args[1:] {
				if field == "Path" { // govaluate cannot follow a path
					arg = arg.FieldByName("From").Elem().FieldByName("ID")
				}
				params["ab"[i:i+1]] = arg.Interface()
			}
			value, err := expression.Evaluate(params)
			if err != nil {
				panic(err)
			}
			if ids, isList := value.([]int64); isList {
				keys := make([]string, len(ids))
				for i, id := range ids {
					keys[i] = fmt.Sprintf("lock:stock:%v", id)
				}
				defer lockAll(l, keys)()
			} else {
				key := fmt.Sprintf("lock:stock:%v", value)
				l.Lock(key)
				defer l.Unlock(key)
			}
			return method.Call(args)
		}
	})
}

// input is the arguments for one lock, in every form.
type input struct {
	id   int64
	sku  string
	move Move
	ids  []int64
}

func newInput(n int) input {
	id := int64(1_000_000 + n)
	in := input{id: id, sku: fmt.Sprint("SKU-", id), move: Move{&Account{id}, 1}}
	for i := range int64(100) {
		in.ids = append(in.ids, id*100+i*37%100)
	}
	return in
}

type keyCall = func(ctx context.Context, k *Keys, in *input) (int, error)

var keyKinds = []struct {
	name string
	call keyCall
}{
	{"integer", func(ctx context.Context, k *Keys, in *input) (int, error) { return k.Integer(ctx, in.id, 1) }},
	{"string", func(ctx context.Context, k *Keys, in *input) (int, error) { return k.Text(ctx, in.sku, 1) }},
	{"struct path", func(ctx context.Context, k *Keys, in *input) (int, error) { return k.Path(ctx, in.move) }},
	{"concatenated", func(ctx context.Context, k *Keys, in *input) (int, error) { return k.Concat(ctx, "berlin", in.id) }},
	{"computed", func(ctx context.Context, k *Keys, in *input) (int, error) { return k.Computed(ctx, in.id, 1) }},
	{"100 elements", func(ctx context.Context, k *Keys, in *input) (int, error) { return k.List(ctx, in.ids, 1) }},
}

// A crowd is the goroutines that make calls.
type crowd struct {
	name       string
	goroutines int
	oneKey     bool
}

var crowds = []crowd{{"serial", 1, false}, {"parallel", runtime.GOMAXPROCS(0), false}, {"contended", 8, true}}

// spin has the crowd call flat out, each goroutine on 64 keys of its own or all on one.
func (c crowd) spin(t *testing.T, name string, keys *Keys, call keyCall) contender {
	const batch = 64
	inputs := make([]input, c.goroutines*batch)
	for i := range inputs {
		if inputs[i] = newInput(i); c.oneKey {
			inputs[i] = inputs[0]
		}
	}
	return contender{name, func(window time.Duration) sample {
		var (
			calls         atomic.Int64
			wg            sync.WaitGroup
			before, after runtime.MemStats
		)
		ctx := t.Context()
		runtime.ReadMemStats(&before)
		began := time.Now()
		for own := range slices.Chunk(inputs, batch) {
			wg.Go(func() {
				n := 0
				for ; n == 0 || time.Since(began) < window; n += batch {
					for i := range own {
						if got, err := call(ctx, keys, &own[i]); got != 1 || err != nil {
							t.Errorf("%s returned %d, %v", name, got, err)
							return
						}
					}
				}
				calls.Add(int64(n))
			})
		}
		wg.Wait()
		elapsed := time.Since(began)
		runtime.ReadMemStats(&after)
		n := float64(calls.Load())
		return sample{rate: n / elapsed.Seconds(), allocs: float64(after.Mallocs-before.Mallocs) / n}
	}}
}

func newBuilder(t *testing.T, locker lockers.Locker, opts ...proxy.Option) *proxy.Builder {
	b, err := proxy.NewBuilder(locker, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Close(context.Background())) })
	return b
}

func newProxy[S any](t *testing.T, b *proxy.Builder, impl any) *S {
	service, err := proxy.New[S](b, impl)
	require.NoError(t, err)
	return service
}

func proxies(t *testing.T, s *store) (generated, reflected *Keys) {
	withCode, without := newBuilder(t, memlocker.New()), newBuilder(t, memlocker.New())
	generated, reflected = newProxy[Keys](t, withCode, s), (*Keys)(newProxy[reflectedKeys](t, without, s))
	require.True(t, withCode.Describe()[0].Generated)
	require.False(t, without.Describe()[0].Generated)
	return generated, reflected
}

const memoryWindow = 60 * time.Millisecond

func TestMemoryInterfaces(t *testing.T) {
	if !wanted("interfaces") {
		return
	}
	s := new(store)
	generated, reflected := proxies(t, s)
	guard, err := newBuilder(t, memlocker.New()).Guard("name=stock")
	require.NoError(t, err)
	do := &Keys{Integer: func(ctx context.Context, id int64, qty int) (n int, err error) {
		err = guard.Do(ctx, id, func(ctx context.Context) (err error) {
			n, err = s.Integer(ctx, id, qty)
			return err
		})
		return n, err
	}}
	call := &Keys{Integer: func(ctx context.Context, id int64, qty int) (int, error) {
		return proxy.Call(ctx, guard, id, func(ctx context.Context) (int, error) { return s.Integer(ctx, id, qty) })
	}}
	bare := makeFuncs(s, func(_ string, method reflect.Value) reflectedFunc { return method.Call })

	spin := func(name string, keys *Keys) contender { return crowds[0].spin(t, name, keys, keyKinds[0].call) }
	results := compare(t, memoryWindow, 3,
		spin("direct call", direct(s)), spin("by hand", byHand(s)),
		spin("generated", generated), spin("Guard.Do", do), spin("proxy.Call", call), spin("reflected", reflected),
		spin("bare MakeFunc", bare), spin("textbook", textbook(t, s)))

	tb := newTable("interfaces", "One call", "ns", "Allocations", "Speed over by hand", "Speed over textbook")
	var names []string
	var nanos []float64
	for _, r := range results {
		tb.add(r.name, number(r.nanos()), fmt.Sprintf("%.0f", r.allocs), ratio(r.rate/results[1].rate), ratio(r.rate/results[len(results)-1].rate))
		names, nanos = append(names, r.name), append(nanos, r.nanos())
	}
	tb.publish(t)
	chart(t, "memory.svg", "One call in one process, ns (lower is better)", names, nil, [][]float64{nanos})
}

func TestMemoryKeys(t *testing.T) {
	s := new(store)
	generated, reflected := proxies(t, s)
	tb := newTable("keys", "Key, callers", "Direct", "By hand", "Generated", "Reflected", "Textbook", "Generated over by hand", "Reflected over textbook")
	for _, kind := range keyKinds {
		for _, c := range crowds {
			row := kind.name + ", " + c.name
			if !wanted(row) {
				continue
			}
			r := compare(t, memoryWindow, 1,
				c.spin(t, "direct", direct(s), kind.call), c.spin(t, "by hand", byHand(s), kind.call),
				c.spin(t, "generated", generated, kind.call), c.spin(t, "reflected", reflected, kind.call),
				c.spin(t, "textbook", textbook(t, s), kind.call))
			cells := []string{row}
			for _, result := range r {
				cells = append(cells, fmt.Sprintf("%s (%.0f)", number(result.nanos()), result.allocs))
			}
			tb.add(append(cells, ratio(r[2].rate/r[1].rate), ratio(r[3].rate/r[4].rate))...)
		}
	}
	tb.publish(t)
}
