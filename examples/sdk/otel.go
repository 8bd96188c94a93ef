package sdk

import (
	"errors"
	"net/http"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/httpretry/httpretry"
)

// Traced makes a span for the call, and one under it for each attempt.
func Traced(base http.RoundTripper, tracing trace.TracerProvider, opts ...httpretry.Option) http.RoundTripper {
	numbered := roundTripper(func(r *http.Request) (*http.Response, error) {
		if n := httpretry.AttemptOf(r); n > 1 {
			trace.SpanFromContext(r.Context()).SetAttributes(attribute.Int("http.request.resend_count", n-1))
		}
		return base.RoundTrip(r)
	})
	provider := otelhttp.WithTracerProvider(tracing)
	return otelhttp.NewTransport(httpretry.NewTransport(otelhttp.NewTransport(numbered, provider), opts...), provider)
}

// Counted returns the options that count retries and give-ups.
func Counted(meter metric.Meter) ([]httpretry.Option, error) {
	retries, err1 := meter.Int64Counter("httpretry.retries")
	giveUps, err2 := meter.Int64Counter("httpretry.give_ups")
	return []httpretry.Option{
		httpretry.OnRetry(func(e httpretry.Event) { retries.Add(e.Request.Context(), 1) }),
		httpretry.OnGiveUp(func(e httpretry.Event) {
			giveUps.Add(e.Request.Context(), 1, metric.WithAttributes(attribute.String("reason", string(e.Reason))))
		}),
	}, errors.Join(err1, err2)
}
