package otellock_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/taglock/taglock/lockers/lockertest"
	"github.com/taglock/taglock/lockers/memlocker"
	"github.com/taglock/taglock/otellock"
	"github.com/taglock/taglock/proxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func ExampleNew() {
	observer, err := otellock.New() // uses the global providers
	if err != nil {
		log.Fatal(err)
	}
	b, err := proxy.NewBuilder(memlocker.New(), proxy.WithObserver(observer), proxy.WithLogger(slog.Default()))
	fmt.Println(b != nil, err)
	// Output: true <nil>
}

// collect returns the non-zero values by name and outcome; of a histogram, its sum.
func collect(t *testing.T, reader sdkmetric.Reader) map[string]float64 {
	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &data))
	values := map[string]float64{}
	add := func(name string, labels attribute.Set, value float64) {
		rest, _ := labels.Filter(func(kv attribute.KeyValue) bool { return kv.Key != "outcome" })
		assert.Equal(t, "backend=default,method=Do,service=stock", rest.Encoded(attribute.DefaultEncoder()))
		if outcome, ok := labels.Value("outcome"); ok {
			name = outcome.AsString()
		}
		if value != 0 {
			values[name] = value
		}
	}
	for _, m := range data.ScopeMetrics[0].Metrics {
		switch points := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range points.DataPoints {
				add(m.Name, p.Attributes, float64(p.Value))
			}
		case metricdata.Histogram[float64]:
			for _, p := range points.DataPoints {
				add(m.Name, p.Attributes, p.Sum)
			}
		}
	}
	return values
}

func TestMetricsAndSpans(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, reader, spans, fake := t.Context(), sdkmetric.NewManualReader(), tracetest.NewSpanRecorder(), lockertest.NewFake()
		tracers := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		observer, err := otellock.New(
			otellock.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))),
			otellock.WithTracerProvider(tracers))
		require.NoError(t, err)
		b, err := proxy.NewBuilder(fake, proxy.WithObserver(observer), proxy.WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(t, err)
		g, err := b.Guard("name=stock;wait=3s")
		require.NoError(t, err)
		work := func(context.Context) error {
			time.Sleep(2 * time.Second)
			return nil
		}

		var group errgroup.Group
		for range 3 { // one runs at once, one after 2s, and one gives up after 3s
			group.Go(func() error { return g.Do(ctx, 42, work) })
			synctest.Wait()
		}
		assert.Equal(t, map[string]float64{"taglock.holders": 1, "taglock.waiters": 2}, collect(t, reader))
		require.Error(t, group.Wait())
		assert.Equal(t, map[string]float64{"released": 2, "busy": 1, "taglock.wait.duration": 5, "taglock.hold.duration": 4}, collect(t, reader))

		ended := spans.Ended()
		require.Len(t, ended, 2)
		assert.Equal(t, "lock stock.Do", ended[0].Name())
		assert.Equal(t, 2*time.Second, ended[0].EndTime().Sub(ended[0].StartTime()))
		assert.Contains(t, ended[0].Attributes(), attribute.String("taglock.key", "lock:stock:42"))
		assert.Equal(t, []codes.Code{codes.Unset, codes.Error}, []codes.Code{ended[0].Status().Code, ended[1].Status().Code})

		traced, request := tracers.Tracer("test").Start(ctx, "request")
		fake.ForceLost()
		_ = g.Do(traced, 42, work)
		assert.Equal(t, request.SpanContext(), spans.Ended()[2].Parent())

		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		_, _ = g.Do(cancelled, 42, work), g.Do(ctx, nil, work)
		fake.ForceDown()
		_ = g.Do(ctx, 42, work)
		require.NoError(t, b.Close(ctx))
		_ = g.Do(ctx, 42, work)
		assert.Equal(t, map[string]float64{
			"released": 2, "busy": 1, "lost": 1, "canceled": 1, "bad_key": 1, "unavailable": 1, "closed": 1,
			"taglock.wait.duration": 5, "taglock.hold.duration": 6,
		}, collect(t, reader))
	})
}
