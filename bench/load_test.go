package bench

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/proxy"
)

type mode int

const (
	exclusive mode = iota
	fair
	read
	permits
)

const (
	permitCount = 4
	lease       = 30 * time.Second
)

// A guarded performs ctx's body under the locks for keys, which are sorted. It stands
// for one process: it has connections of its own.
type guarded func(ctx context.Context, m mode, keys []string) error

// Remote is the service that is measured on remote backends, through reflection.
//
//taglock:reflect
type Remote struct {
	One     func(ctx context.Context, key string) error    `lock:"name=one;key=arg1;wait=forever"`
	Many    func(ctx context.Context, keys []string) error `lock:"name=one;key=arg1;wait=forever"`
	Fair    func(ctx context.Context, key string) error    `lock:"name=one;key=arg1;wait=forever;fair"`
	Read    func(ctx context.Context, key string) error    `lock:"name=one;key=arg1;wait=forever;mode=read"`
	Permits func(ctx context.Context, key string) error    `lock:"name=pool;key=arg1;wait=forever;permits=4"`
}

// Plain is Remote for a backend with no modes.
//
//taglock:reflect
type Plain struct {
	One func(ctx context.Context, key string) error `lock:"name=one;key=arg1;wait=forever"`
}

// remote's methods find their body in the context, which leaves them with the
// signature that most guarded methods have.
type remote struct{}

type bodyKey struct{}

func withBody(ctx context.Context, body func()) context.Context {
	return context.WithValue(ctx, bodyKey{}, body)
}

func bodyOf(ctx context.Context) func() { return ctx.Value(bodyKey{}).(func()) }

func perform(ctx context.Context) error {
	bodyOf(ctx)()
	return nil
}

func (remote) One(ctx context.Context, _ string) error     { return perform(ctx) }
func (remote) Many(ctx context.Context, _ []string) error  { return perform(ctx) }
func (remote) Fair(ctx context.Context, _ string) error    { return perform(ctx) }
func (remote) Read(ctx context.Context, _ string) error    { return perform(ctx) }
func (remote) Permits(ctx context.Context, _ string) error { return perform(ctx) }

func tagged(t *testing.T, locker lockers.Locker, opts ...proxy.Option) guarded {
	b, service := newBuilder(t, locker, opts...), new(Remote)
	if locker.Supports(&lockers.Spec{Lease: lease, Fair: true}) == nil {
		service = newProxy[Remote](t, b, remote{})
	} else {
		service.One = newProxy[Plain](t, b, remote{}).One
	}
	single := [...]func(context.Context, string) error{service.One, service.Fair, service.Read, service.Permits}
	return func(ctx context.Context, m mode, keys []string) error {
		if len(keys) > 1 {
			return service.Many(ctx, keys)
		}
		return single[m](ctx, keys[0])
	}
}

// A library is one way to lock, at one setting.
type library struct {
	name, setting string
	open          func(t *testing.T) guarded
	// polls marks a further polling interval, which matters only on a hot key.
	polls bool
}

// A load is clients whose callers each make one call after another.
type load struct {
	name             string
	clients, callers int // callers in each client
	hot              bool
	mode             mode
	keys             int    // in each call, if more than one
	body             func() // may be nil
	slow             bool   // it needs a longer window
}

var runs atomic.Int64

func (l load) contender(t *testing.T, lib library) contender {
	clients := make([]guarded, l.clients)
	for i := range clients {
		clients[i] = lib.open(t)
	}
	return contender{lib.name, func(window time.Duration) sample { return l.drive(t, clients, window) }}
}

// keysFor gives a caller's keys. A library with no permits spreads its callers
// over as many keys, and one with no other mode takes its exclusive lock.
func (l load) keysFor(run int64, caller int) []string {
	if l.hot {
		caller = 0
	}
	keys := make([]string, max(l.keys, 1))
	for i := range keys {
		keys[i] = fmt.Sprintf("r%dc%dk%d", run, caller, i)
	}
	return keys
}

func (l load) drive(t *testing.T, clients []guarded, window time.Duration) sample {
	var (
		mu     sync.Mutex
		waits  []time.Duration
		counts = make([]int, l.clients)
		inside atomic.Int32
		wg     sync.WaitGroup
	)
	limit := int32(1)
	if l.mode == permits {
		limit = permitCount
	}
	checked := l.hot && l.mode != read
	callers := l.callers
	if !*full {
		callers = min(callers, 2)
	}
	run, end := runs.Add(1), time.Now().Add(window)
	for caller := range l.clients * callers {
		client, keys := caller%l.clients, l.keysFor(run, caller)
		wg.Go(func() {
			var (
				own   []time.Duration
				count int
				now   time.Time
			)
			ctx := withBody(t.Context(), func() {
				asked := now
				if now = time.Now(); now.After(end) && *full {
					// A caller that starved to the end counts, with the wait so far.
					own = append(own, end.Sub(asked))
					return
				}
				own, count = append(own, now.Sub(asked)), count+1
				if checked && inside.Add(1) > limit {
					t.Error("too many holders")
				}
				if l.body != nil {
					l.body()
				}
				if checked {
					inside.Add(-1)
				}
			})
			for now = time.Now(); own == nil || now.Before(end); now = time.Now() {
				if err := clients[client](ctx, l.mode, keys); err != nil {
					t.Error(err)
					break
				}
			}
			mu.Lock()
			defer mu.Unlock()
			waits, counts[client] = append(waits, own...), counts[client]+count
		})
	}
	wg.Wait()
	total := 0
	for _, n := range counts {
		total += n
	}
	if len(waits) == 0 {
		t.FailNow()
	}
	slices.Sort(waits)
	return sample{
		rate:    float64(total) / window.Seconds(),
		p99:     waits[len(waits)*99/100],
		longest: waits[len(waits)-1],
		share:   float64(slices.Min(counts)*l.clients) / float64(max(total, 1)),
	}
}

// A race is several loads, each run by taglock and by its peers.
type race struct {
	name   string
	window time.Duration
	ours   library
	peers  []library
	floor  *library // reported, but no peer
	// thorough triples the rounds of loads without a hot key, where the ratios are close to their targets.
	thorough bool
}

// run publishes the throughput, with each peer at its fastest setting, and the
// waits on a hot key. It returns the rates by library and load.
func (r race) run(t *testing.T, loads ...load) (names []string, rates [][]float64) {
	names = []string{r.ours.name}
	for _, peer := range r.peers {
		names = append(names, peer.name)
	}
	peerCount := len(slices.Compact(slices.Clone(names))) - 1
	libraries := append([]library{r.ours}, r.peers...)
	if r.floor != nil {
		names, libraries = append(names, r.floor.name), append(libraries, *r.floor)
	}
	names = slices.Compact(names)
	rates = make([][]float64, len(names))

	speed := newTable(r.name, append(append([]string{"Calls a second"}, names...), "Over the best peer")...)
	waits := newTable(r.name+" waits", "Wait, ms", "p99", "Longest", "Least share", "Fastest peer", "Its p99", "Its longest", "Its least share", "Least p99 of any peer")
	for _, l := range loads {
		if !wanted(l.name) {
			continue
		}
		t.Run(l.name, func(t *testing.T) {
			entered := slices.DeleteFunc(slices.Clone(libraries), func(lib library) bool { return lib.polls && (!l.hot || !*full) })
			var contenders []contender
			for _, lib := range entered {
				contenders = append(contenders, l.contender(t, lib))
			}
			window := r.window
			if l.slow {
				window = max(window, time.Second)
			}
			repeat := 1
			if r.thorough && !l.hot {
				repeat = 3
			}
			results := compare(t, window, repeat, contenders...)

			best := make([]sample, len(names))
			leastP99 := lockers.Forever
			for i, result := range results {
				n := slices.Index(names, result.name)
				if n >= 1 && n <= peerCount {
					leastP99 = min(leastP99, result.p99)
				}
				if result.name += entered[i].setting; result.rate >= best[n].rate {
					best[n] = result
				}
			}
			ours, peer := best[0], fastest(best[1:1+peerCount])
			cells := []string{l.name}
			for n, result := range best {
				cells, rates[n] = append(cells, number(result.rate)), append(rates[n], result.rate)
			}
			speed.add(append(cells, ratio(ours.rate/peer.rate))...)
			if l.hot && l.mode != read {
				waits.add(l.name, millis(ours.p99), millis(ours.longest), fmt.Sprintf("%.2f", ours.share),
					peer.name, millis(peer.p99), millis(peer.longest), fmt.Sprintf("%.2f", peer.share), millis(leastP99))
			}
		})
	}
	speed.publish(t)
	waits.publish(t)
	return names, rates
}

var (
	lone    = load{name: "1 caller", clients: 1, callers: 1}
	ownKeys = load{name: "64 callers, own keys", clients: 1, callers: 64}
	hotKey  = load{name: "hot key", clients: 4, callers: 16, hot: true}
)

func (l load) with(name string, body func()) load {
	l.name, l.body = l.name+", "+name, body
	return l
}

func (l load) in(name string, m mode) load {
	l.name, l.mode = name, m
	return l
}

// spread turns a permit into one of permitCount exclusive locks.
func spread(m mode, key string, turn *atomic.Uint32) string {
	if m == permits {
		return fmt.Sprint(key, "p", turn.Add(1)%permitCount)
	}
	return key
}
