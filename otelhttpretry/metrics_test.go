package otelhttpretry_test

import (
	"context"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/otelhttpretry"
)

func TestAnOutageInMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const requests = 50
		var sent, planned atomic.Int64
		o := newTelemetry()
		rt := o.NewTransport(mock(func(w http.ResponseWriter, r *http.Request) {
			sent.Add(1)
			time.Sleep(10 * time.Millisecond)
			reply(503)(w, r)
		}), httpretry.OnRetry(func(httpretry.Event) { planned.Add(1) }))
		var wg sync.WaitGroup
		for range requests {
			wg.Go(func() { get(t, rt, "https://api.test") })
		}
		time.Sleep(5 * time.Second)
		assert.Equal(t, map[string]float64{"api.test": 1, "_OTHER": 0}, o.totals(t, "httpretry.hosts.down", "server.address"))
		assert.Greater(t, o.totals(t, "httpretry.queue.length", "server.address")["api.test"], requests/2.0)
		wg.Wait()

		retries := sent.Load() - requests
		assert.Greater(t, planned.Load(), retries, "some that were planned were never sent")
		assert.Equal(t, map[string]float64{"first": requests, "retry": float64(retries)}, o.totals(t, "httpretry.attempts", "httpretry.attempt.kind"))
		assert.Equal(t, map[string]float64{"api.test": requests}, o.totals(t, "httpretry.give_ups", "server.address"))
		assert.Positive(t, o.totals(t, "httpretry.give_ups", "httpretry.give_up.reason")["budget"])
		assert.Equal(t, map[string]float64{"api.test": 0, "_OTHER": 0}, o.totals(t, "httpretry.queue.length", "server.address"))

		// The attempts, the waits and the queue account for all the time.
		var total, waited, queued float64
		for _, call := range o.calls() {
			total += call.EndTime.Sub(call.StartTime).Seconds()
			for _, e := range call.Events {
				seconds := e.Attributes[len(e.Attributes)-1].Value.AsFloat64()
				if e.Name == "httpretry.queued" {
					queued += seconds
				} else {
					waited += seconds
				}
			}
		}
		assert.InDelta(t, queued, o.totals(t, "httpretry.queue.duration", "server.address")["api.test"], 0.001)
		assert.InDelta(t, total, o.totals(t, "http.client.request.duration", "error.type")["503"]+waited+queued, 0.001)
	})
}

var paceByHost = httpretry.Pace(func(r *http.Request) string { return r.URL.Host })

func TestARequestThatPaceRefuses(t *testing.T) {
	o := newTelemetry()
	rt := o.NewTransport(mock(reply(200, "RateLimit", `"hourly";r=0;t=3600`)), paceByHost)
	get(t, rt, "https://api.test")
	_, err := fetch(rt, request(t.Context(), t, http.MethodGet, "https://api.test", nil))
	require.Error(t, err)
	assert.Len(t, o.attempts(), 1)
	assert.Equal(t, []string{"", "rate_limited"}, column(o.calls(), "error.type"))
	assert.Equal(t, map[string]float64{"wait too long": 1}, o.totals(t, "httpretry.give_ups", "httpretry.give_up.reason"))
}

func TestGaugesAddUpOverHostsAndTransports(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newTelemetry()
		var wg sync.WaitGroup
		for range 2 {
			rt := o.NewTransport(mock(reply(200, "RateLimit", `"minute";r=0;t=30`)), paceByHost)
			for i := range 105 {
				url := fmt.Sprintf("https://%d.test", i)
				get(t, rt, url)
				wg.Go(func() { get(t, rt, url) })
			}
		}
		synctest.Wait()
		held := o.totals(t, "httpretry.queue.length", "server.address")
		assert.Len(t, held, 101)
		assert.Subset(t, held, map[string]float64{"0.test": 2, "_OTHER": 10})
		wg.Wait()
	})
}

func TestACrawlerThroughPrometheus(t *testing.T) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	require.NoError(t, err)
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))
	scrape := func() string {
		return get(t, mock(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP), "http://metrics.test")
	}
	rt := otelhttpretry.Config{MeterProvider: provider}.NewTransport(
		mock(reply(429, "Retry-After-Ms", "1"), reply(200, "RateLimit", `"second";r=0;t=1`), reply(502)), noDelay, paceByHost)
	crawl := func(from, to int) {
		for i := from; i < to; i++ {
			_, err := fetch(rt, request(t.Context(), t, fmt.Sprint("ODD", i), fmt.Sprintf("https://secret@%d.test:%d/secret?secret", i, i+1), nil))
			require.NoError(t, err)
		}
	}
	get(t, rt, "https://api.test")
	_, err = fetch(rt, request(t.Context(), t, http.MethodPost, "https://api.test", nil))
	require.NoError(t, err)
	_, err = fetch(rt, request(t.Context(), t, http.MethodPost, "https://%ff.test", nil))
	require.NoError(t, err)
	crawl(0, 200)
	before := scrape()
	crawl(200, 1000)
	after := scrape()

	assert.Equal(t, strings.Count(before, "\n"), strings.Count(after, "\n"), "more hosts, ports and methods make no more series")
	for _, line := range []string{
		`httpretry_attempts_total{httpretry_attempt_kind="retry",server_address="api.test",server_port="443"} 1`,
		`httpretry_attempts_total{httpretry_attempt_kind="first",server_address="?.test",server_port="443"} 1`,
		`httpretry_give_ups_total{httpretry_give_up_reason="unsafe",server_address="_OTHER"} 902`,
		`httpretry_queue_duration_seconds_count{server_address="api.test",server_port="443"}`,
		`# TYPE httpretry_hosts_down gauge`,
		`httpretry_queue_length{server_address="api.test",server_port="443"} 0`,
		`http_client_request_duration_seconds_count{error_type="502",http_request_method="_OTHER",http_response_status_code="502",network_protocol_version="1.1",server_address="_OTHER"} 902`,
	} {
		assert.Positive(t, strings.Count(after, line), line)
	}
	assert.Zero(t, strings.Count(after, "secret"))
	runtime.KeepAlive(rt)
}

// callbacks is a meter that keeps its callbacks, as the SDK's does.
type callbacks struct {
	noop.MeterProvider
	registered *sync.Map
}

func (c callbacks) Meter(string, ...metric.MeterOption) metric.Meter {
	return callbackMeter{registered: c.registered}
}

type callbackMeter struct {
	noop.Meter
	registered *sync.Map
}

func (m callbackMeter) RegisterCallback(f metric.Callback, _ ...metric.Observable) (metric.Registration, error) {
	r := &registration{registered: m.registered}
	m.registered.Store(r, f)
	return r, nil
}

type registration struct {
	noop.Registration
	registered *sync.Map
}

func (r *registration) Unregister() error {
	r.registered.Delete(r)
	return nil
}

func TestADroppedTransportLeavesNoCallback(t *testing.T) {
	config := otelhttpretry.Config{MeterProvider: callbacks{registered: new(sync.Map)}}
	remaining := func() (n int) {
		runtime.GC()
		for _, f := range config.MeterProvider.(callbacks).registered.Range {
			assert.NoError(t, f.(metric.Callback)(context.Background(), noop.Observer{}))
			n++
		}
		return n
	}
	kept, s := config.NewTransport(nil), serve(t, reply(200))
	for range 10 {
		// A hook that refers to its own client must not keep that alive.
		client := new(http.Client)
		client.Transport = config.NewTransport(nil, httpretry.OnGiveUp(func(httpretry.Event) { client.CloseIdleConnections() }))
		get(t, client.Transport, s.URL)
		client.CloseIdleConnections()
	}
	assert.Eventually(t, func() bool { return remaining() == 1 }, 30*time.Second, 10*time.Millisecond)
	runtime.KeepAlive(kept)
}
