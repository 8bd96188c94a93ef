package sdk

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/httpretry/httpretry"
)

func TestASpanPerAttemptUnderOneForTheCall(t *testing.T) {
	exporter := tracetest.NewInMemoryExporter()
	s := serve(t, reply(503, "busy"), abort, reply(200, "done"))
	rt := Traced(s.Client().Transport, trace.NewTracerProvider(trace.WithSyncer(exporter)))
	assert.Equal(t, 200, statusOf(t, rt, http.MethodPut, s.URL, strings.NewReader("abc")))

	spans := exporter.GetSpans() // those that have ended
	require.Len(t, spans, 4)
	call := spans[3]
	assert.False(t, call.Parent.IsValid())
	for i, attempt := range spans[:3] {
		assert.Equal(t, call.SpanContext.SpanID(), attempt.Parent.SpanID())
		attrs := attribute.NewSet(attempt.Attributes...)
		resends, found := attrs.Value("http.request.resend_count")
		assert.Equal(t, i > 0, found)
		assert.EqualValues(t, i, resends.AsInt64())
	}
}

func TestCounters(t *testing.T) {
	reader := metric.NewManualReader()
	opts, err := Counted(metric.NewMeterProvider(metric.WithReader(reader)).Meter("test"))
	require.NoError(t, err)
	s, rt := serve(t, reply(502, "")), httpretry.NewTransport(nil, opts...)
	statusOf(t, rt, http.MethodGet, s.URL, nil)
	statusOf(t, rt, http.MethodPost, s.URL, nil)

	var data metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &data))
	counts := map[string]int64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		for _, point := range m.Data.(metricdata.Sum[int64]).DataPoints {
			reason, _ := point.Attributes.Value("reason")
			counts[m.Name+" "+reason.AsString()] = point.Value
		}
	}
	assert.Equal(t, map[string]int64{"httpretry.retries ": 3, "httpretry.give_ups attempts": 1, "httpretry.give_ups unsafe": 1}, counts)
}
