// Package otellock reports locks to OpenTelemetry, as metrics and spans.
//
// Every metric has the labels service, method and backend. None has the key,
// whose values are without bound; spans do.
//
//	taglock.wait.duration  histogram  from the call to the grant or refusal
//	taglock.hold.duration  histogram  from the grant to the release
//	taglock.calls          counter    finished calls, also by outcome
//	taglock.waiters        gauge      calls that are waiting now
//	taglock.holders        gauge      calls that hold a lock now
package otellock

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/taglock/taglock/proxy"
)

const scope = "github.com/taglock/taglock/otellock"

// buckets reach from an uncontended call on Redis to a long job, in seconds.
var buckets = []float64{.0001, .0005, .001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300}

type providers struct {
	meters  metric.MeterProvider
	tracers trace.TracerProvider
}

// An Option changes a default of [New].
type Option func(*providers)

// WithMeterProvider replaces the global meter provider.
func WithMeterProvider(provider metric.MeterProvider) Option {
	return func(p *providers) { p.meters = provider }
}

// WithTracerProvider replaces the global tracer provider.
func WithTracerProvider(provider trace.TracerProvider) Option {
	return func(p *providers) { p.tracers = provider }
}

type observer struct {
	tracer     trace.Tracer
	wait, hold metric.Float64Histogram
	methods    methods
}

// New returns an observer for [proxy.WithObserver].
func New(opts ...Option) (proxy.Observer, error) {
	p := providers{otel.GetMeterProvider(), otel.GetTracerProvider()}
	for _, opt := range opts {
		opt(&p)
	}
	meter := p.meters.Meter(scope)
	seconds := func(name, description string) (metric.Float64Histogram, error) {
		return meter.Float64Histogram(name, metric.WithDescription(description),
			metric.WithUnit("s"), metric.WithExplicitBucketBoundaries(buckets...))
	}
	o := &observer{tracer: p.tracers.Tracer(scope)}
	var waitErr, holdErr error
	o.wait, waitErr = seconds("taglock.wait.duration", "Time from a call to the grant or refusal of its lock.")
	o.hold, holdErr = seconds("taglock.hold.duration", "Time from the grant of a lock to its release.")
	if err := errors.Join(waitErr, holdErr, o.methods.register(meter)); err != nil {
		return nil, fmt.Errorf("taglock: creating metrics: %w", err)
	}
	return o, nil
}

func (o *observer) Observe(ctx context.Context, e proxy.Event) {
	m := o.methods.of(&e)
	switch e.Kind {
	case proxy.Waiting:
		m.waiters.Add(1)
		return
	case proxy.Released, proxy.Lost, proxy.ReleaseFailed:
		m.holders.Add(-1)
		m.calls[outcomeOf(&e)].Add(1)
		o.hold.Record(ctx, e.Held.Seconds(), m.record...)
		return
	case proxy.Granted:
		m.holders.Add(1)
	default:
		m.calls[outcomeOf(&e)].Add(1)
	}
	if e.Queued {
		m.waiters.Add(-1)
	}
	o.wait.Record(ctx, e.Waited.Seconds(), m.record...)
	// Outside a trace, a grant that took no waiting is not worth a trace of its own.
	if e.Queued || trace.SpanFromContext(ctx).IsRecording() {
		o.span(ctx, &e, m)
	}
}

// span is made after the wait, since its end is all that an observer hears of.
func (o *observer) span(ctx context.Context, e *proxy.Event, m *method) {
	_, span := o.tracer.Start(ctx, m.spanName, trace.WithTimestamp(e.Began), m.spanLabels)
	if span.IsRecording() {
		span.SetAttributes(
			// An exporter refuses a whole batch for one string that is not UTF-8.
			attribute.String("taglock.key", strings.ToValidUTF8(e.Key, "\uFFFD")),
			attribute.String("taglock.outcome", string(e.Kind)))
		if e.Err != nil && e.Kind != proxy.Skipped {
			span.SetStatus(codes.Error, e.Err.Error())
		}
	}
	span.End(trace.WithTimestamp(e.Began.Add(e.Waited)))
}
