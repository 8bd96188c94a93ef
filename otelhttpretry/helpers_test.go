//go:debug x509usefallbackroots=1

package otelhttpretry_test

import (
	"context"
	"crypto/x509"
	"errors"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
	"github.com/httpretry/httpretry/otelhttpretry"
)

// resolver answers every look-up in these tests.
var resolver atomic.Pointer[net.Resolver]

// TestMain sets up what httpretry's own pool takes from the process: no proxy, names
// from loopback, and trust in httptest's certificate.
func TestMain(m *testing.M) {
	if err := os.Setenv("NO_PROXY", "*"); err != nil {
		log.Fatal(err)
	}
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		if r := resolver.Load(); r != nil {
			return r.Dial(ctx, network, address)
		}
		return nil, errors.New("no DNS server")
	}}
	s, roots := httptest.NewTLSServer(nil), x509.NewCertPool()
	roots.AddCert(s.Certificate())
	s.Close()
	x509.SetFallbackRoots(roots)
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

var noDelay = httpretry.Delay(httpretry.Constant(0))

// telemetry is the SDK with its in-memory exporters.
type telemetry struct {
	otelhttpretry.Config
	exporter *tracetest.InMemoryExporter
	reader   *metric.ManualReader
}

func newTelemetry() telemetry {
	exporter, reader := tracetest.NewInMemoryExporter(), metric.NewManualReader()
	return telemetry{otelhttpretry.Config{
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter)),
		MeterProvider:  metric.NewMeterProvider(metric.WithReader(reader)),
		Propagator:     propagation.TraceContext{},
	}, exporter, reader}
}

// calls and attempts return the spans that have ended, in that order.
func (o telemetry) calls() tracetest.SpanStubs    { return o.spans(trace.SpanKindInternal) }
func (o telemetry) attempts() tracetest.SpanStubs { return o.spans(trace.SpanKindClient) }

func (o telemetry) spans(kind trace.SpanKind) (spans tracetest.SpanStubs) {
	for _, span := range o.exporter.GetSpans() {
		if span.SpanKind == kind {
			spans = append(spans, span)
		}
	}
	return spans
}

// call returns the only call's span.
func (o telemetry) call(t *testing.T) tracetest.SpanStub {
	t.Helper()
	calls := o.calls()
	require.Len(t, calls, 1)
	return calls[0]
}

// totals adds up a metric, or the sums of a histogram, by the value of one attribute.
func (o telemetry) totals(t *testing.T, name string, by attribute.Key) map[string]float64 {
	t.Helper()
	var data metricdata.ResourceMetrics
	require.NoError(t, o.reader.Collect(t.Context(), &data))
	totals := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name != name {
				continue
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					totals[texts(p.Attributes.ToSlice())[by]] += float64(p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					totals[texts(p.Attributes.ToSlice())[by]] += p.Sum
				}
			}
		}
	}
	return totals
}

func texts(attrs []attribute.KeyValue) map[attribute.Key]string {
	texts := map[attribute.Key]string{}
	for _, attr := range attrs {
		texts[attr.Key] = attr.Value.String()
	}
	return texts
}

// column returns one attribute of each span, or "" where it is absent.
func column(spans tracetest.SpanStubs, key attribute.Key) (values []string) {
	for _, span := range spans {
		values = append(values, texts(span.Attributes)[key])
	}
	return values
}

// inTurn has a handler for each request, repeating the last.
func inTurn(handlers ...http.HandlerFunc) http.HandlerFunc {
	var calls atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) {
		handlers[min(int(calls.Add(1)), len(handlers))-1](w, r)
	}
}

func serve(t *testing.T, handlers ...http.HandlerFunc) *httptest.Server {
	t.Helper()
	s := httptest.NewServer(inTurn(handlers...))
	t.Cleanup(s.Close)
	return s
}

func serveHTTP2(t *testing.T, handlers ...http.HandlerFunc) *httptest.Server {
	t.Helper()
	s := httptest.NewUnstartedServer(inTurn(handlers...))
	s.EnableHTTP2 = true
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

var servers = map[string]func(*testing.T, ...http.HandlerFunc) *httptest.Server{"HTTP1": serve, "HTTP2": serveHTTP2}

// mock is a base with no sockets, for tests under synctest and for hosts that do not exist.
func mock(handlers ...http.HandlerFunc) http.RoundTripper {
	h := inTurn(handlers...)
	return testkit.RoundTripper(func(req *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		h(w, req)
		return w.Result(), nil
	})
}

// reply takes header names and values in turn.
func reply(code int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(code)
		_, _ = io.WriteString(w, http.StatusText(code))
	}
}

var document = strings.Repeat("0123456789", 20_000)

func download(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("ETag", `"1"`)
	http.ServeContent(w, r, "", time.Time{}, strings.NewReader(document))
}

func cut(h http.HandlerFunc) http.HandlerFunc {
	return testkit.Cut(len(document)/2, func(http.ResponseWriter, *http.Request) {}, h)
}

func request(ctx context.Context, t *testing.T, method, url string, body io.Reader) *http.Request {
	t.Helper()
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	require.NoError(t, err)
	return req
}

// fetch returns the whole body of the answer.
func fetch(rt http.RoundTripper, req *http.Request) (string, error) {
	resp, err := (&http.Client{Transport: rt}).Do(req)
	if err != nil {
		return "", err
	}
	text, err := io.ReadAll(resp.Body)
	return string(text), errors.Join(err, resp.Body.Close())
}

// get is fetch for a GET that must get an answer.
func get(t *testing.T, rt http.RoundTripper, url string) string {
	t.Helper()
	text, err := fetch(rt, request(t.Context(), t, http.MethodGet, url, nil))
	require.NoError(t, err)
	return text
}
