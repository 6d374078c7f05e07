package otellock

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/taglock/taglock/lockers"
	"github.com/taglock/taglock/proxy"
)

// outcomes are the values of the label: the kinds of event that end a call, with
// [proxy.Failed] split by its cause.
var outcomes = [...]string{
	string(proxy.Released), string(proxy.Lost), string(proxy.ReleaseFailed),
	string(proxy.Busy), string(proxy.Skipped), string(proxy.Deadlock),
	"bad_key", "unavailable", "closed", "canceled",
}

func outcomeOf(e *proxy.Event) int {
	outcome := "canceled"
	switch {
	case e.Kind != proxy.Failed:
		outcome = string(e.Kind)
	case errors.Is(e.Err, proxy.ErrKey):
		outcome = "bad_key"
	case errors.Is(e.Err, lockers.ErrUnavailable):
		outcome = "unavailable"
	case errors.Is(e.Err, lockers.ErrLost): // it tried to re-enter a lost lock
		outcome = string(proxy.Lost)
	case errors.Is(e.Err, lockers.ErrClosed):
		outcome = "closed"
	}
	return slices.Index(outcomes[:], outcome)
}

// A method has the labels and counts of one guarded function. The counts are
// read at collection, which costs a call less than the SDK's counters would, and
// gives every outcome a zero to rise from.
type method struct {
	labels     []attribute.KeyValue
	record     []metric.RecordOption
	spanName   string
	spanLabels trace.SpanStartOption

	waiters, holders atomic.Int64
	calls            [len(outcomes)]atomic.Int64
}

type methodID struct{ service, method, backend string }

type methods struct{ byID sync.Map }

func (ms *methods) of(e *proxy.Event) *method {
	m, known := ms.byID.Load(methodID{e.Service, e.Method, e.Backend})
	if !known {
		m, _ = ms.byID.LoadOrStore(methodID{e.Service, e.Method, e.Backend}, newMethod(e))
	}
	return m.(*method)
}

func newMethod(e *proxy.Event) *method {
	labels := []attribute.KeyValue{
		attribute.String("service", e.Service), attribute.String("method", e.Method), attribute.String("backend", e.Backend),
	}
	return &method{
		labels:     labels,
		record:     []metric.RecordOption{metric.WithAttributes(labels...)},
		spanName:   "lock " + e.Service + "." + e.Method,
		spanLabels: trace.WithAttributes(labels...),
	}
}

func (ms *methods) register(meter metric.Meter) error {
	calls, callsErr := meter.Int64ObservableCounter("taglock.calls", metric.WithDescription("Guarded calls that have ended, by outcome."))
	waiters, waitersErr := meter.Int64ObservableUpDownCounter("taglock.waiters", metric.WithDescription("Calls that are waiting for a lock."))
	holders, holdersErr := meter.Int64ObservableUpDownCounter("taglock.holders", metric.WithDescription("Calls that hold a lock."))
	_, err := meter.RegisterCallback(func(_ context.Context, out metric.Observer) error {
		for _, value := range ms.byID.Range {
			m := value.(*method)
			labels := metric.WithAttributes(m.labels...)
			out.ObserveInt64(waiters, m.waiters.Load(), labels)
			out.ObserveInt64(holders, m.holders.Load(), labels)
			for i, outcome := range outcomes {
				out.ObserveInt64(calls, m.calls[i].Load(), labels, metric.WithAttributes(attribute.String("outcome", outcome)))
			}
		}
		return nil
	}, calls, waiters, holders)
	return errors.Join(callsErr, waitersErr, holdersErr, err)
}
