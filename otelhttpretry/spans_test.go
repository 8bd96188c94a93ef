package otelhttpretry_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

func TestASpanForEachAttemptUnderOneForTheCall(t *testing.T) {
	o, parents := newTelemetry(), make(chan string, 3)
	h := inTurn(reply(503), testkit.Abort, reply(200))
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.Equal(t, "abc", string(body))
		parents <- r.Header.Get("Traceparent")
		h(w, r)
	})
	ctx, outer := o.TracerProvider.Tracer("test").Start(t.Context(), "outer")
	req := request(ctx, t, http.MethodPut, s.URL+"/a", strings.NewReader("abc"))
	resp, err := o.NewTransport(nil, noDelay).RoundTrip(req)
	require.NoError(t, err)
	assert.Equal(t, 3, httpretry.Attempts(resp))
	assert.Empty(t, req.Header, "the caller's request is unchanged")
	assert.Empty(t, resp.Request.Header)
	assert.Empty(t, o.calls(), "the body is still open")
	require.NoError(t, resp.Body.Close())

	call, attempts := o.call(t), o.attempts()
	assert.Equal(t, "httpretry PUT", call.Name)
	assert.Equal(t, outer.SpanContext(), call.Parent)
	assert.Equal(t, codes.Unset, call.Status.Code)
	require.Len(t, attempts, 3)
	for i, status := range []codes.Code{codes.Error, codes.Error, codes.Unset} {
		a := attempts[i]
		assert.Equal(t, "PUT", a.Name)
		assert.Equal(t, status, a.Status.Code)
		assert.Equal(t, call.SpanContext, a.Parent)
		assert.Equal(t, fmt.Sprintf("00-%s-%s-01", a.SpanContext.TraceID(), a.SpanContext.SpanID()), <-parents)
	}
	assert.Equal(t, []string{"", "1", "2"}, column(attempts, "http.request.resend_count"))
	assert.Equal(t, []string{"503", "connection_lost", ""}, column(attempts, "error.type"))
	assert.Equal(t, map[attribute.Key]string{
		"http.request.method": "PUT", "http.request.resend_count": "2", "http.response.status_code": "200",
		"network.protocol.version": "1.1", "server.address": "127.0.0.1", "url.full": s.URL,
		"server.port": fmt.Sprint(s.Listener.Addr().(*net.TCPAddr).Port),
	}, texts(attempts[2].Attributes))
}

func TestRedirectsCountAsResends(t *testing.T) {
	o := newTelemetry()
	s := serve(t, reply(503), reply(302, "Location", "/b"), reply(503), reply(200))
	assert.Equal(t, "OK", get(t, o.NewTransport(nil, noDelay), s.URL))
	assert.Equal(t, []string{"", "1", "2", "3"}, column(o.attempts(), "http.request.resend_count"))
	assert.Len(t, o.calls(), 2)
}

func TestWaitsAreEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o := newTelemetry()
		get(t, o.NewTransport(mock(reply(500)), httpretry.Delay(httpretry.Constant(2*time.Second)), httpretry.MaxAttempts(3)), "https://api.test")
		call := o.call(t)
		require.Len(t, call.Events, 2)
		for i, e := range call.Events {
			assert.Equal(t, "httpretry.wait", e.Name)
			assert.Equal(t, time.Duration(i)*2*time.Second, e.Time.Sub(call.StartTime))
			assert.Subset(t, texts(e.Attributes), map[attribute.Key]string{"httpretry.duration": "2", "httpretry.attempt.kind": "retry", "error.type": "500"})
		}
		assert.Equal(t, codes.Error, call.Status.Code)
		assert.Subset(t, texts(call.Attributes), map[attribute.Key]string{"httpretry.give_up.reason": "attempts", "error.type": "500", "server.port": "443"})
	})
}

func TestAResumeIsPartOfItsCall(t *testing.T) {
	for name, serve := range servers {
		t.Run(name, func(t *testing.T) {
			o := newTelemetry()
			assert.Equal(t, document, get(t, o.NewTransport(nil, noDelay), serve(t, cut(download), download).URL))
			call, attempts := o.call(t), o.attempts()
			require.Equal(t, []string{"200", "206"}, column(attempts, "http.response.status_code"))
			assert.Equal(t, []string{"", "1"}, column(attempts, "http.request.resend_count"))
			assert.Equal(t, call.SpanContext, attempts[1].Parent)
			assert.Equal(t, codes.Unset, call.Status.Code)
			require.Len(t, call.Events, 1)
			assert.Equal(t, "resume", texts(call.Events[0].Attributes)["httpretry.attempt.kind"])
			assert.Equal(t, map[string]float64{"first": 1, "resume": 1}, o.totals(t, "httpretry.attempts", "httpretry.attempt.kind"))
		})
	}
}

func TestABrokenBodyFailsTheCall(t *testing.T) {
	o := newTelemetry()
	_, err := fetch(o.NewTransport(nil, httpretry.Resume(false)), request(t.Context(), t, http.MethodGet, serve(t, cut(download)).URL, nil))
	require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Equal(t, codes.Error, o.call(t).Status.Code)
	assert.Subset(t, texts(o.call(t).Attributes), map[attribute.Key]string{"error.type": "connection_lost", "http.response.status_code": "200"})
}

func TestTheLoserOfAHedgeIsNoError(t *testing.T) {
	for name, serve := range servers {
		t.Run(name, func(t *testing.T) {
			o := newTelemetry()
			s := serve(t, reply(200))
			firstHangs := testkit.RoundTripper(func(req *http.Request) (*http.Response, error) {
				if httpretry.AttemptOf(req) == 1 {
					<-req.Context().Done()
				}
				return s.Client().Transport.RoundTrip(req)
			})
			assert.Equal(t, "OK", get(t, o.NewTransport(firstHangs, httpretry.Hedge(time.Millisecond)), s.URL))
			assert.ElementsMatch(t, []string{"", "1"}, column(o.attempts(), "http.request.resend_count"))
			assert.Equal(t, []string{"200", ""}, column(o.attempts(), "http.response.status_code"))
			assert.Equal(t, []string{"", ""}, column(o.attempts(), "error.type"))
			assert.Equal(t, map[string]float64{"first": 1, "hedge": 1}, o.totals(t, "httpretry.attempts", "httpretry.attempt.kind"))
		})
	}
}

func TestFailoverShowsTheMember(t *testing.T) {
	o := newTelemetry()
	get(t, o.NewTransport(mock(reply(503), reply(200)), httpretry.Failover("https://a.test", "https://b.test")), "https://a.test")
	assert.Equal(t, []string{"a.test", "b.test"}, column(o.attempts(), "server.address"))
}

func TestTimeoutsAndCancellation(t *testing.T) {
	const limit = 50 * time.Millisecond
	errOwn := errors.New("the caller's own cause")
	for protocol, serve := range servers {
		for name, c := range map[string]struct {
			opt     httpretry.Option
			timeout time.Duration
			ctx     func(context.Context) (context.Context, context.CancelFunc)
			want    string
		}{
			"AttemptTimeout": {opt: httpretry.AttemptTimeout(limit), ctx: context.WithCancel, want: "timeout"},
			"Client.Timeout": {timeout: limit, ctx: context.WithCancel, want: "timeout"},
			"a deadline": {want: "timeout", ctx: func(ctx context.Context) (context.Context, context.CancelFunc) {
				return context.WithTimeoutCause(ctx, limit, errOwn)
			}},
			"a cancellation": {want: "", ctx: func(ctx context.Context) (context.Context, context.CancelFunc) {
				ctx, cancel := context.WithCancelCause(ctx)
				time.AfterFunc(limit, func() { cancel(errOwn) })
				return ctx, func() { cancel(nil) }
			}},
		} {
			t.Run(protocol+"/"+name, func(t *testing.T) {
				o, s := newTelemetry(), serve(t, testkit.Stall)
				client := &http.Client{Transport: o.NewTransport(nil, httpretry.MaxAttempts(1), c.opt), Timeout: c.timeout}
				ctx, cancel := c.ctx(t.Context())
				defer cancel()
				_, err := client.Do(request(ctx, t, http.MethodGet, s.URL, nil))
				require.Error(t, err)
				assert.Equal(t, []string{c.want, c.want}, column(o.exporter.GetSpans(), "error.type"))
			})
		}
	}
}

type ownError struct{}

func (ownError) Error() string { return "own" }

func TestErrorTypes(t *testing.T) {
	s, closed := serveHTTP2(t, reply(200)), serve(t, reply(200))
	closed.Close()
	resolver.Store(testkit.Resolver(t))
	for want, c := range map[string]struct {
		base http.RoundTripper
		url  string
	}{
		"connect":     {nil, closed.URL},
		"dns":         {nil, "http://missing.test"},
		"certificate": {&http.Transport{TLSClientConfig: &tls.Config{RootCAs: x509.NewCertPool()}}, s.URL},
		"*otelhttpretry_test.ownError": {testkit.RoundTripper(func(*http.Request) (*http.Response, error) {
			return nil, fmt.Errorf("signing: %w", &ownError{})
		}), s.URL},
	} {
		t.Run(want, func(t *testing.T) {
			o := newTelemetry()
			_, err := fetch(o.NewTransport(c.base, noDelay), request(t.Context(), t, http.MethodGet, c.url, nil))
			require.Error(t, err)
			assert.Equal(t, want, texts(o.call(t).Attributes)["error.type"])
			assert.Equal(t, want, column(o.attempts(), "error.type")[0])
		})
	}
}

func TestMethods(t *testing.T) {
	for name, c := range map[string]struct{ known, method, span, attr, original string }{
		"none":            {span: "GET", attr: "GET"},
		"QUERY":           {method: "QUERY", span: "QUERY", attr: "QUERY"},
		"lower case":      {method: "get", span: "HTTP", attr: "_OTHER", original: "get"},
		"endless":         {method: strings.Repeat("A", 9000), span: "HTTP", attr: "_OTHER", original: strings.Repeat("A", 260)},
		"listed":          {known: "GET, PROPFIND", method: "PROPFIND", span: "PROPFIND", attr: "PROPFIND"},
		"not in the list": {known: "GET,PROPFIND", method: "PUT", span: "HTTP", attr: "_OTHER", original: "PUT"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS", c.known)
			o, req := newTelemetry(), request(t.Context(), t, http.MethodGet, "https://api.test", nil)
			req.Method = c.method
			_, err := fetch(o.NewTransport(mock(reply(200))), req)
			require.NoError(t, err)
			assert.Equal(t, "httpretry "+c.span, o.call(t).Name)
			assert.Equal(t, c.span, o.attempts()[0].Name)
			assert.Equal(t, []string{c.original}, column(o.attempts(), "http.request.method_original"))
			assert.Contains(t, o.totals(t, "http.client.request.duration", "http.request.method"), c.attr)
		})
	}
}

func TestSpansHoldNoSecret(t *testing.T) {
	quote := func(req *http.Request) error { return fmt.Errorf("%s: %w", req.URL, io.ErrUnexpectedEOF) }
	for name, base := range map[string]testkit.RoundTripper{
		"a status": mock(reply(503, "Set-Cookie", "secret")).RoundTrip,
		"an error": func(req *http.Request) (*http.Response, error) { return nil, quote(req) },
		"a panic":  func(req *http.Request) (*http.Response, error) { panic(quote(req)) },
	} {
		t.Run(name, func(t *testing.T) {
			o := newTelemetry()
			func() {
				defer func() { assert.Equal(t, name == "a panic", recover() != nil) }()
				_, _ = fetch(o.NewTransport(base, noDelay), request(t.Context(), t, http.MethodGet, "https://secret:secret@api.test/secret?secret#secret", nil))
			}()
			assert.Equal(t, "https://api.test", texts(o.call(t).Attributes)["url.full"])
			require.NotEmpty(t, o.attempts())
			for _, span := range o.exporter.GetSpans() {
				text := fmt.Sprint(span.Name, span.Status, texts(span.Attributes))
				for _, e := range span.Events {
					text += fmt.Sprint(texts(e.Attributes))
				}
				assert.NotContains(t, text, "secret")
			}
		})
	}
}
