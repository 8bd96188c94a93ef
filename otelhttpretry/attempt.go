package otelhttpretry

import (
	"context"
	"net/http"
	"slices"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"
)

// attempts is the base of the retrying transport. It wraps no body, so files keep
// sendfile and httpretry sees the base's response as it is.
type attempts struct{ t *transport }

func (a attempts) RoundTrip(req *http.Request) (*http.Response, error) {
	t, c := a.t, callOf(req)
	attrs := t.methods.describe(req)
	if resends := c.sent.Add(1) - 1; resends > 0 {
		attrs = append(attrs, semconv.HTTPRequestResendCountKey.Int64(resends))
	}
	ctx, span := t.tracer.Start(req.Context(), t.methods.spanName(req), trace.WithSpanKind(trace.SpanKindClient), trace.WithAttributes(attrs...))
	defer func() { span.End() }() // deferred directly, End would record the text of a panic
	labels := append(slices.Clip(t.hosts.admit(req.URL)), semconv.HTTPRequestMethodKey.String(t.methods.of(req)))

	sent := req.WithContext(ctx)
	if sent.Header != nil { // net/http refuses a nil one
		sent.Header = req.Header.Clone()
		t.propagator.Inject(ctx, propagation.HeaderCarrier(sent.Header))
	}
	began := time.Now()
	resp, err := t.base.RoundTrip(sent)
	if resp != nil && resp.Request == sent {
		resp.Request = req
	}

	result := outcomeOf(resp, c.explain(attemptError(ctx, err)))
	setOutcome(span, result)
	t.metrics.duration.Record(ctx, time.Since(began).Seconds(), metric.WithAttributes(append(labels, result...)...))
	return resp, err
}

// attemptError returns err, or the reason for which httpretry ended the attempt: it lost
// a race, its upload was dropped, or it timed out.
func attemptError(ctx context.Context, err error) error {
	if cause := context.Cause(ctx); err != nil && cause != nil {
		return cause
	}
	return err
}

func (a attempts) CloseIdleConnections() {
	if base, ok := a.t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}
