package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers/redislocker"
	"github.com/taglock/taglock/proxy"
)

func TestMain(m *testing.M) {
	testserver.RunWorkers(map[string]func([]string) error{
		"shop": func(environment []string) error {
			os.Clearenv()
			for _, variable := range environment {
				name, value, _ := strings.Cut(variable, "=")
				if err := os.Setenv(name, value); err != nil {
					return err
				}
			}
			fmt.Println(os.Getpid())
			return run()
		},
	})
	m.Run()
}

// A fleet is some shops, each an OS process, and their Redis.
type fleet struct {
	t     *testing.T
	redis *testserver.RedisServer
	db    *redis.Client
	shops []*process
}

type process struct {
	*testserver.Worker
	pid    int
	url    string
	client *http.Client
}

func startFleet(t *testing.T, size int, environment ...string) *fleet {
	server := testserver.Redis(t)
	f := &fleet{t: t, redis: server, db: server.Client()}
	environment = append(environment, "SHOP_ADDR=127.0.0.1:0", "SHOP_REDIS="+server.URL())
	for range size {
		client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: buyersAtOnce}}
		t.Cleanup(client.CloseIdleConnections)
		f.shops = append(f.shops, &process{Worker: testserver.StartWorker(t, "shop", environment...), client: client})
	}
	for _, p := range f.shops {
		var err error
		p.pid, err = strconv.Atoi(p.Line())
		require.NoError(t, err)
		p.url = strings.TrimPrefix(p.Line(), "listening on ")
	}
	return f
}

// ask gives the status 0 for a request that got no answer.
func (p *process) ask(method, path string) (code int, body string) {
	request, err := http.NewRequest(method, p.url+path, nil)
	if err != nil {
		return 0, err.Error()
	}
	response, err := p.client.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func (p *process) post(path string, args ...any) int {
	code, _ := p.ask(http.MethodPost, fmt.Sprintf(path, args...))
	return code
}

func (p *process) get(path string) string {
	_, body := p.ask(http.MethodGet, path)
	return body
}

func (f *fleet) restock(product string, qty int) {
	require.Equal(f.t, http.StatusOK, f.shops[0].post("/products/%s/restock/%d", product, qty))
}

// books waits for the backlog to empty, and returns the orders and the tea left.
func (f *fleet) books() (orders, left int) {
	ctx := f.t.Context()
	testserver.Await(f.t, func() error {
		if n, err := f.db.XLen(ctx, backlogKey).Result(); err != nil || n > 0 {
			return fmt.Errorf("%d orders are queued: %w", n, err)
		}
		return nil
	})
	left, err := f.db.Get(ctx, stockKey("tea")).Int()
	require.NoError(f.t, err)
	return int(f.db.HLen(ctx, ordersKey).Val()), left
}

// stockGuard shares the shops' locks on products.
func (f *fleet) stockGuard() *proxy.Guard {
	locker, err := redislocker.New(f.db)
	require.NoError(f.t, err)
	b, err := proxy.NewBuilder(locker)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { require.NoError(f.t, b.Close(context.Background())) })
	guard, err := b.Guard("name=stock;wait=forever")
	require.NoError(f.t, err)
	return guard
}
