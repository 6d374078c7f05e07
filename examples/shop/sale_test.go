package main

import (
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/lockers/redislocker"
)

const (
	stock        = 1000
	buyers       = 10_000
	buyersAtOnce = 32
)

// rush makes n requests, spread over the shops, and counts the answers by status.
func (f *fleet) rush(n int, request func(p *process, i int) int) map[int]int {
	var (
		group errgroup.Group
		mu    sync.Mutex
		codes = map[int]int{}
	)
	group.SetLimit(buyersAtOnce)
	began := time.Now()
	for i := range n {
		group.Go(func() error {
			code := request(f.shops[i%len(f.shops)], i)
			mu.Lock()
			defer mu.Unlock()
			codes[code]++
			return nil
		})
	}
	_ = group.Wait()
	f.t.Logf("%d requests in %v, by status: %v", n, time.Since(began), codes)
	return codes
}

func orderTea(p *process, user int) int { return p.post("/products/tea/orders/%d", user) }

func TestFourProcessesSellExactlyTheStock(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 4, "TAGLOCK_OVERRIDES=Shop.Place:wait=1m;lease=30s") // so that every order has its answer at once
	f.restock("tea", stock)

	assert.Equal(t, map[int]int{http.StatusCreated: stock, http.StatusGone: buyers - stock}, f.rush(buyers, orderTea))
	orders, left := f.books()
	assert.Equal(t, stock, orders)
	assert.Zero(t, left)
}

func TestKilledProcessCausesNoOverselling(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 4)
	f.restock("tea", stock)

	// Orders that wait for the dead holder's lease to end are queued, and placed later.
	var victim *process
	codes := f.rush(2*stock, func(p *process, user int) int {
		if user == stock/2 {
			victim = f.killHolder()
		}
		return orderTea(p, user)
	})
	require.NotNil(t, victim)
	assert.Positive(t, codes[0], "requests to the dead process")
	assert.LessOrEqual(t, codes[http.StatusCreated], stock)
	orders, left := f.books()
	assert.Equal(t, stock, orders)
	assert.Zero(t, left)
}

// killHolder kills the process that holds the lock on tea, while there is tea left.
func (f *fleet) killHolder() *process {
	ctx := f.t.Context()
	holds := func(p *process) bool {
		info, _ := redislocker.Inspect(ctx, f.db, "lock:stock:tea")
		return len(info.Holders) == 1 && info.Holders[0].PID == p.pid
	}
	for f.db.Get(ctx, stockKey("tea")).Val() != "0" {
		for _, p := range f.shops {
			if !holds(p) {
				continue
			}
			// The lock changes hands too fast to hit a holder that is running.
			if p.Pause(); holds(p) {
				p.Kill()
				f.t.Logf("killed with %s left; it died holding the lock: %v", f.db.Get(ctx, stockKey("tea")).Val(), holds(p))
				return p
			}
			p.Resume()
		}
	}
	return nil
}

func TestLocksPerProcessOversell(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 4, "TAGLOCK_BACKEND=memory")
	f.restock("tea", 100)

	f.rush(400, orderTea)
	orders, _ := f.books()
	assert.Greater(t, orders, 100)
}

func TestDeductSharesTheLockWithOrders(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 3, "TAGLOCK_OVERRIDES=Shop.Place:wait=1m,Shop.Deduct:wait=1m")
	f.restock("tea", 100)

	codes := f.rush(200, func(p *process, i int) int {
		if i%2 == 0 {
			return p.post("/products/tea/deduct")
		}
		return orderTea(p, i)
	})
	assert.Equal(t, 100, codes[http.StatusOK]+codes[http.StatusCreated])
	assert.Equal(t, 100, codes[http.StatusGone])
}

// The products differ, so only the lock on the user stands between the requests.
func TestOneOrderPerUser(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 2, "TAGLOCK_OVERRIDES=Shop.Place:wait=1m")
	products := []string{"tea", "jam", "oil", "rye"}
	for _, product := range products {
		f.restock(product, 100)
	}

	codes := f.rush(400, func(p *process, i int) int { return p.post("/products/%s/orders/%d", products[i%4], i/4) })
	assert.Equal(t, map[int]int{http.StatusCreated: 100, http.StatusConflict: 300}, codes)
}
