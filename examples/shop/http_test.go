package main

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
)

func TestListensOnLoopbackByDefault(t *testing.T) {
	assert.True(t, netip.MustParseAddrPort(defaults.Addr).Addr().IsLoopback())
}

func TestBusyIsRefusedOrQueued(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	shop := f.shops[0]
	f.restock("tea", 5)

	require.NoError(t, f.stockGuard().Do(t.Context(), "tea", func(ctx context.Context) error {
		assert.Equal(t, http.StatusAccepted, orderTea(shop, 1))
		assert.Equal(t, http.StatusTooManyRequests, shop.post("/products/tea/deduct"))
		assert.Positive(t, f.db.XLen(ctx, backlogKey).Val())
		assert.Equal(t, "5\n", shop.get("/products/tea"))
		return nil
	}))
	orders, left := f.books()
	assert.Equal(t, 1, orders, "the queued order is placed")
	assert.Equal(t, 4, left)
}

func TestBadInputAndOutage(t *testing.T) {
	t.Parallel()
	f := startFleet(t, 1)
	shop := f.shops[0]

	assert.Equal(t, http.StatusGone, shop.post("/products/unknown/deduct"))
	assert.Equal(t, http.StatusBadRequest, shop.post("/products/tea/restock/-1"))
	assert.Equal(t, http.StatusBadRequest, shop.post("/products/%s/deduct", strings.Repeat("a", 5000)))
	f.redis.Kill()
	assert.Equal(t, http.StatusServiceUnavailable, orderTea(shop, 1))
}

func TestSIGTERMAnswersRequestsInFlight(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot send SIGTERM")
	}
	t.Parallel()
	const inFlight = 8
	f := startFleet(t, 1, "TAGLOCK_OVERRIDES=Shop.Place:wait=1m")
	shop := f.shops[0]
	f.restock("tea", 10)

	codes := make(chan int, inFlight)
	require.NoError(t, f.stockGuard().Do(t.Context(), "tea", func(context.Context) error {
		for user := range inFlight {
			go func() { codes <- orderTea(shop, user) }()
		}
		allWaiting := regexp.MustCompile(`taglock_waiters\{.*method="Place".*\} 8\n`)
		await(t, "the orders to wait", func() bool { return allWaiting.MatchString(shop.get("/metrics")) })

		process, err := os.FindProcess(shop.pid)
		require.NoError(t, err)
		require.NoError(t, process.Signal(syscall.SIGTERM))
		await(t, "new requests to be refused", func() bool { return shop.post("/") == 0 })
		return nil
	}))
	for range inFlight {
		assert.Equal(t, http.StatusCreated, <-codes)
	}
	shop.client.CloseIdleConnections()
	require.NoError(t, shop.Wait())
	orders, left := f.books()
	assert.Equal(t, inFlight, orders)
	assert.Equal(t, 10-inFlight, left)
	assert.Zero(t, f.db.Exists(t.Context(), "lock:stock:tea", "lock:backlog").Val())
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	testserver.Await(t, func() error {
		if !done() {
			return errors.New("still waiting for " + what)
		}
		return nil
	})
}
