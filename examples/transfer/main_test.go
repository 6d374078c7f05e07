package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/lockers/pglocker"
	"github.com/taglock/taglock/proxy"
)

func TestMain(m *testing.M) {
	testserver.RunWorkers(map[string]func([]string) error{"publisher": stalledPublisher})
	m.Run()
}

func TestTransfer(t *testing.T) {
	server := testserver.Postgres(t)
	for name, test := range map[string]func(*testing.T, string){
		"Demonstration":                testDemonstration,
		"Order":                        testOrder,
		"HundredIncrements":            testHundredIncrements,
		"TransfersAcrossReplicas":      testTransfersAcrossReplicas,
		"FailedTransferChangesNothing": testFailedTransfer,
		"Rollback":                     testRollback,
		"StaleFence":                   testStaleFence,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := testserver.PostgresURL(server.Addr(), server.NewDatabase(t))
			_, err := testserver.PostgresPool(t, url).Exec(t.Context(), schema)
			require.NoError(t, err)
			test(t, url)
		})
	}
}

// A replica shares nothing with another but the database.
//
//taglock:reflect
type replica struct {
	*Bank
	builder *proxy.Builder
	pool    *pgxpool.Pool
}

// hook is called before each SQL statement of the bodies and the middleware.
type hook func(ctx context.Context, sql string) context.Context

func (h hook) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	return h(ctx, data.SQL)
}

func (hook) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

type observer func(proxy.Event)

func (o observer) Observe(_ context.Context, event proxy.Event) { o(event) }

type setup struct {
	locker   lockers.Locker // by default, the database
	tracer   pgx.QueryTracer
	observer observer
}

func (s setup) open(url string) (*replica, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	config.ConnConfig.Tracer = s.tracer
	r := new(replica)
	if r.pool, err = pgxpool.NewWithConfig(context.Background(), config); err != nil {
		return nil, err
	}
	if s.locker == nil {
		if s.locker, err = pglocker.New(r.pool); err != nil {
			return nil, err
		}
	}
	options := []proxy.Option{withTransactions(r.pool), proxy.WithDefaultWait(time.Minute)}
	if s.observer != nil {
		options = append(options, proxy.WithObserver(s.observer))
	}
	if r.builder, err = proxy.NewBuilder(s.locker, options...); err != nil {
		return nil, err
	}
	r.Bank, err = proxy.New[Bank](r.builder, &ledger{pool: r.pool})
	return r, errors.Join(err, r.builder.Check(context.Background()))
}

func (s setup) start(t *testing.T, url string) *replica {
	r, err := s.open(url)
	require.NoError(t, err)
	t.Cleanup(func() {
		assert.NoError(t, r.builder.Close(context.Background()))
		r.pool.Close()
	})
	return r
}

func (r *replica) balance(t *testing.T, account string) int {
	balance, err := r.Balance(t.Context(), account)
	require.NoError(t, err)
	return int(balance)
}

func together(t *testing.T, n int, call func(i int) error) {
	var group errgroup.Group
	for i := range n {
		group.Go(func() error { return call(i) })
	}
	require.NoError(t, group.Wait())
}

func testDemonstration(t *testing.T, url string) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out, url))
	assert.Equal(t, "At once, 10 transfers of 3 to savings and 10 of 2 back:\n  checking has 990\n  savings has 1010\n", out.String())
}

func testOrder(t *testing.T, url string) {
	var steps []string
	r := setup{
		observer: func(event proxy.Event) { steps = append(steps, string(event.Kind)) },
		tracer: hook(func(ctx context.Context, sql string) context.Context {
			if !strings.Contains(sql, "savepoint") {
				step, _, _ := strings.Cut(sql, " example_accounts")
				steps = append(steps, step)
			}
			return ctx
		}),
	}.start(t, url)

	require.NoError(t, r.Transfer(t.Context(), "savings", "checking", 1))
	assert.Equal(t, []string{
		"granted", "begin isolation level serializable",
		"SELECT balance FROM", "UPDATE", "SELECT balance FROM", "UPDATE",
		"commit", "released",
	}, slices.DeleteFunc(steps, func(step string) bool { return step == string(proxy.Waiting) }))
	for _, description := range r.builder.Describe() {
		assert.True(t, description.Generated, description.Method)
	}
}

func testHundredIncrements(t *testing.T, url string) {
	// A slow commit gives a lock that is released too early the time to show.
	slowCommit := hook(func(ctx context.Context, sql string) context.Context {
		if sql == "commit" {
			time.Sleep(5 * time.Millisecond)
		}
		return ctx
	})
	increments := func(account string, locker func() lockers.Locker) int {
		replicas := []*replica{
			setup{locker: locker(), tracer: slowCommit}.start(t, url),
			setup{locker: locker(), tracer: slowCommit}.start(t, url),
		}
		together(t, 100, func(i int) error { return replicas[i%2].Add(t.Context(), account, 1) })
		return replicas[0].balance(t, account) - 1000
	}

	assert.Equal(t, 100, increments("checking", func() lockers.Locker { return nil }))
	unshared := increments("savings", func() lockers.Locker { return memlocker.New() })
	t.Logf("without a shared lock, %d of 100 increments were kept", unshared)
	assert.Less(t, unshared, 100, "the transaction alone must not make it exact")
}

func testTransfersAcrossReplicas(t *testing.T, url string) {
	replicas := []*replica{setup{}.start(t, url), setup{}.start(t, url), setup{}.start(t, url)}
	_, err := replicas[0].pool.Exec(t.Context(), `INSERT INTO example_accounts VALUES ('a', 1000), ('b', 1000); ANALYZE`)
	require.NoError(t, err)

	// The pairs share no lock, and a scan of so small a table makes them conflict.
	transfers := [][2]string{{"checking", "savings"}, {"savings", "checking"}, {"a", "b"}, {"b", "a"}}
	together(t, 60, func(i int) error {
		return replicas[i%3].Transfer(t.Context(), transfers[i%4][0], transfers[i%4][1], int64(1+i%2))
	})
	for account, want := range map[string]int{"checking": 1015, "savings": 985, "a": 1015, "b": 985} {
		assert.Equal(t, want, replicas[0].balance(t, account), account)
	}
}

func testFailedTransfer(t *testing.T, url string) {
	r := setup{}.start(t, url)
	assert.ErrorIs(t, r.Transfer(t.Context(), "checking", "nobody", 5), pgx.ErrNoRows)
	assert.ErrorIs(t, r.Transfer(t.Context(), "checking", "savings", 1001), errFunds)
	assert.ErrorIs(t, r.Transfer(t.Context(), "checking", "savings", -5), errAmount)
	assert.NoError(t, r.Transfer(t.Context(), "checking", "checking", 5))
	assert.Equal(t, 1000, r.balance(t, "checking"))
	assert.Equal(t, 1000, r.balance(t, "savings"))
}

//taglock:reflect
type script struct {
	Run func(ctx context.Context, account string, body func(context.Context) error) error `lock:"name=account;key=arg1;wait=0" tx:"Repeatable Read"`
}

type scriptRunner struct{}

func (scriptRunner) Run(ctx context.Context, _ string, body func(context.Context) error) error {
	return body(ctx)
}

func testRollback(t *testing.T, url string) {
	r := setup{}.start(t, url)
	s, err := proxy.New[script](r.builder, scriptRunner{})
	require.NoError(t, err)
	errBody := errors.New("the body failed")
	addAnd := func(ctx context.Context, then func(context.Context) error) error {
		return s.Run(ctx, "checking", func(ctx context.Context) error {
			require.NoError(t, r.Add(ctx, "checking", 1))
			return then(ctx)
		})
	}
	fail := func(context.Context) error { return errBody }

	assert.ErrorIs(t, addAnd(t.Context(), fail), errBody)
	assert.PanicsWithValue(t, "boom", func() { _ = addAnd(t.Context(), func(context.Context) error { panic("boom") }) })
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	assert.ErrorIs(t, addAnd(ctx, func(context.Context) error { cancel(); return nil }), context.Canceled)
	assert.ErrorContains(t, addAnd(t.Context(), func(ctx context.Context) error {
		return r.Transfer(ctx, "checking", "savings", 1)
	}), "a serializable call cannot join a repeatable read transaction")
	assert.Equal(t, 1000, r.balance(t, "checking"))

	assert.NoError(t, addAnd(t.Context(), func(ctx context.Context) error {
		assert.ErrorIs(t, addAnd(ctx, fail), errBody)
		return nil
	}))
	assert.Equal(t, 1001, r.balance(t, "checking"), "a nested failure undoes only its own work")
	assert.Zero(t, r.pool.Stat().AcquiredConns())
}

// stalledPublisher stops before its write until it is sent a line.
func stalledPublisher(args []string) error {
	r, err := setup{tracer: hook(func(ctx context.Context, _ string) context.Context {
		fmt.Println("writing")
		_, _ = fmt.Scanln()
		// The write is past its last look at the context, so only the database can stop it.
		return context.WithoutCancel(ctx)
	})}.open(args[0])
	if err != nil {
		return err
	}
	err = r.Publish(context.Background(), "checking", "stale")
	fmt.Println("refused:", errors.Is(err, errStale), "lost:", errors.Is(err, lockers.ErrLost))
	return nil
}

func testStaleFence(t *testing.T, url string) {
	r := setup{}.start(t, url)
	require.NoError(t, r.Publish(t.Context(), "checking", "first"))
	publisher := testserver.StartWorker(t, "publisher", url)
	require.Equal(t, "writing", publisher.Line())

	publisher.Pause()
	require.NoError(t, r.Publish(t.Context(), "checking", "fresh"))
	publisher.Resume()
	publisher.Send("")

	assert.Equal(t, "refused: true lost: true", publisher.Line())
	var text string
	require.NoError(t, r.pool.QueryRow(t.Context(), `SELECT text FROM example_statements`).Scan(&text))
	assert.Equal(t, "fresh", text)
}
