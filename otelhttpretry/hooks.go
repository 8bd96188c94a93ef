package otelhttpretry

import (
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/httpretry/httpretry"
)

const (
	kindKey     = attribute.Key("httpretry.attempt.kind")
	reasonKey   = attribute.Key("httpretry.give_up.reason")
	durationKey = attribute.Key("httpretry.duration") // in seconds
)

func (t *transport) onAttempt(e httpretry.Event) {
	c := callOf(e.Request)
	t.metrics.attempts.Add(c.ctx, 1, c.labels(kindKey.String(kindOf(e))))
	t.recordQueued(c, e.Queued, time.Now().Add(-e.Took))
}

func kindOf(e httpretry.Event) string {
	switch {
	case e.Resuming:
		return "resume"
	case e.Hedge:
		return "hedge"
	case e.Attempt > 1:
		return "retry"
	}
	return "first"
}

// onRetry names the failure too, since an attempt's span does not show one in the body.
func onRetry(e httpretry.Event) {
	kind := "retry"
	if e.Resuming {
		kind = "resume"
	}
	attrs := append(outcomeOf(e.Response, e.Err), kindKey.String(kind), durationKey.Float64(e.Wait.Seconds()))
	callOf(e.Request).span.AddEvent("httpretry.wait", trace.WithAttributes(attrs...))
}

func (t *transport) onGiveUp(e httpretry.Event) {
	c, reason := callOf(e.Request), reasonKey.String(string(e.Reason))
	c.span.SetAttributes(reason)
	t.metrics.giveUps.Add(c.ctx, 1, c.labels(reason))
	t.recordQueued(c, e.Queued, time.Now())
}

// recordQueued records a stay in a queue that ended at the given time, if there was one.
func (t *transport) recordQueued(c *call, queued time.Duration, until time.Time) {
	if queued == 0 {
		return
	}
	c.span.AddEvent("httpretry.queued", trace.WithTimestamp(until.Add(-queued)), trace.WithAttributes(durationKey.Float64(queued.Seconds())))
	t.metrics.queued.Record(c.ctx, queued.Seconds(), c.labels())
}

// labels returns the call's host and more, as the attributes of a measurement.
func (c *call) labels(more ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributes(slices.Concat(c.host, more)...)
}
