// Package otelhttpretry is [httpretry.NewTransport] with OpenTelemetry's spans and metrics.
//
// A call has a span that lasts until its response body ends or is closed. Under it, each
// attempt has a client span, by the HTTP semantic conventions, that lasts until the response
// headers. Of a URL only the scheme, host and port are recorded, and of an error only its kind.
//
// It takes the place of otelhttp's transport. docs/observing.md, in httpretry's repository,
// lists the spans and the metrics.
package otelhttpretry

import (
	"net/http"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/httpretry/httpretry"
)

const scopeName = "github.com/httpretry/httpretry/otelhttpretry"

// NewTransport returns a transport that retries as [httpretry.NewTransport] does, and
// reports to OpenTelemetry's global providers. A nil base means httpretry's own pool.
//
// Give it the options, and not a base that retries: what happens inside the base is
// one attempt to it.
func NewTransport(base http.RoundTripper, opts ...httpretry.Option) http.RoundTripper {
	return Config{}.NewTransport(base, opts...)
}

// Config says where a transport reports. A nil field means the global one of package otel.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	Propagator     propagation.TextMapPropagator
}

// NewTransport is like the function of that name, and reports where c says.
func (c Config) NewTransport(base http.RoundTripper, opts ...httpretry.Option) http.RoundTripper {
	if base == nil {
		base = newPool()
	}
	c = c.orGlobals()
	meter := c.MeterProvider.Meter(scopeName, metric.WithSchemaURL(semconv.SchemaURL))
	t := &transport{
		base:       base,
		tracer:     c.TracerProvider.Tracer(scopeName, trace.WithSchemaURL(semconv.SchemaURL)),
		propagator: c.Propagator,
		methods:    knownMethods(),
		metrics:    newMetrics(meter),
	}
	t.retrying = httpretry.NewTransport(attempts{t},
		httpretry.OnAttempt(t.onAttempt), httpretry.OnRetry(onRetry), httpretry.OnGiveUp(t.onGiveUp),
		httpretry.Options(opts...))
	observeStats(meter, t)
	return t
}

func (c Config) orGlobals() Config {
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	if c.MeterProvider == nil {
		c.MeterProvider = otel.GetMeterProvider()
	}
	if c.Propagator == nil {
		c.Propagator = otel.GetTextMapPropagator()
	}
	return c
}

// transport stands on both sides of the retrying: it is the call above, and as [attempts]
// it is each attempt below.
type transport struct {
	retrying   *httpretry.Transport
	base       http.RoundTripper
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
	methods    methods
	metrics    metrics
	hosts      hosts
}

func (t *transport) CloseIdleConnections() { t.retrying.CloseIdleConnections() }
