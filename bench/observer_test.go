package bench

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/taglock/taglock/internal/testserver"
	"github.com/taglock/taglock/otellock"
	"github.com/taglock/taglock/proxy"
)

func TestObserver(t *testing.T) {
	addr := testserver.Redis(t).Addr()
	tracers := sdktrace.NewTracerProvider(sdktrace.WithBatcher(tracetest.NewNoopExporter()))
	defer tracers.Shutdown(t.Context()) //nolint:errcheck // it exports nowhere
	observer, err := otellock.New(otellock.WithTracerProvider(tracers),
		otellock.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(sdkmetric.NewManualReader()))))
	require.NoError(t, err)

	observed := ourRedis("metrics", addr, proxy.WithObserver(observer))
	_, request := tracers.Tracer("bench").Start(t.Context(), "request")
	traced := library{name: "spans", open: func(t *testing.T) guarded {
		call, ctx := observed.open(t), trace.ContextWithSpan(t.Context(), request)
		return func(caller context.Context, m mode, keys []string) error {
			return call(withBody(ctx, bodyOf(caller)), m, keys)
		}
	}}

	tb := newTable("observer", "Calls a second", "No observer", "OpenTelemetry", "Adds", "With a span for every call", "Adds")
	for _, l := range []load{lone, ownKeys} {
		if !wanted(l.name) {
			continue
		}
		// The difference is small, so it takes many short rounds to see.
		r := compare(t, 50*time.Millisecond, 10, l.contender(t, ourRedis("off", addr)), l.contender(t, observed), l.contender(t, traced))
		adds := func(s sample) string { return fmt.Sprintf("%.1f%%", 100*(r[0].rate/s.rate-1)) }
		tb.add(l.name, number(r[0].rate), number(r[1].rate), adds(r[1]), number(r[2].rate), adds(r[2]))
	}
	tb.publish(t)
}
