package otelhttpretry

import (
	"context"
	"errors"
	"runtime"
	"weak"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/semconv/v1.45.0/httpconv"
)

type metrics struct {
	attempts, giveUps metric.Int64Counter
	queued, duration  metric.Float64Histogram
}

func newMetrics(meter metric.Meter) metrics {
	attempts, err1 := meter.Int64Counter("httpretry.attempts", metric.WithUnit("{attempt}"),
		metric.WithDescription("Attempts that were made, by kind."))
	giveUps, err2 := meter.Int64Counter("httpretry.give_ups", metric.WithUnit("{request}"),
		metric.WithDescription("Requests that ended in a failure worth retrying, by the reason that there was no retry."))
	queued, err3 := meter.Float64Histogram("httpretry.queue.duration", metric.WithUnit("s"),
		metric.WithDescription("Time spent in the budget's queue or held by Pace, for each stay there."),
		metric.WithExplicitBucketBoundaries(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15, 30, 60, 300))
	duration, err4 := httpconv.NewClientRequestDuration(meter)
	report(errors.Join(err1, err2, err3, err4))
	return metrics{attempts: attempts, giveUps: giveUps, queued: queued, duration: duration.Inst()}
}

// observeStats reports t's Stats for as long as t is in use. The meter outlives it, so
// the callback holds it weakly, and is removed once it has been collected.
//
// The instruments are up-down counters, which the SDK adds up over the transports that
// share a meter. Of gauges it would keep only the last.
func observeStats(meter metric.Meter, t *transport) {
	down, err1 := meter.Int64ObservableUpDownCounter("httpretry.hosts.down", metric.WithUnit("{host}"),
		metric.WithDescription("Hosts that are down."))
	waiting, err2 := meter.Int64ObservableUpDownCounter("httpretry.queue.length", metric.WithUnit("{request}"),
		metric.WithDescription("Requests that wait for the budget or are held by Pace."))
	inUse := weak.Make(t)
	registration, err3 := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		t := inUse.Value()
		if t == nil {
			return nil
		}
		for _, h := range t.hosts.tally(t.retrying.Stats().Hosts) {
			o.ObserveInt64(down, h.down, metric.WithAttributes(h.attrs...))
			o.ObserveInt64(waiting, h.queued, metric.WithAttributes(h.attrs...))
		}
		return nil
	}, down, waiting)
	report(errors.Join(err1, err2, err3))
	if registration != nil {
		runtime.AddCleanup(t, func(r metric.Registration) { report(r.Unregister()) }, registration)
	}
}

// report follows OpenTelemetry's rule that a fault in telemetry never fails the work.
func report(err error) {
	if err != nil {
		otel.Handle(err)
	}
}
