package otelhttpretry_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

func TestCloseIdleConnections(t *testing.T) {
	for name, base := range map[string]http.RoundTripper{"our pool": nil, "a user's": new(http.Transport)} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.RemoteAddr) })
			client := &http.Client{Transport: newTelemetry().NewTransport(base)}
			first := get(t, client.Transport, s.URL)
			require.Equal(t, first, get(t, client.Transport, s.URL))
			client.CloseIdleConnections()
			assert.NotEqual(t, first, get(t, client.Transport, s.URL))
		})
	}
}

func TestAnUpgradeStaysWritable(t *testing.T) {
	o := newTelemetry()
	s := serve(t, reply(503), func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
			_, _ = io.CopyN(conn, conn, 2)
			_ = conn.Close()
		}
	})
	req := request(t.Context(), t, http.MethodGet, s.URL, nil)
	req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
	resp, err := o.NewTransport(nil, noDelay, httpretry.AttemptTimeout(time.Minute)).RoundTrip(req)
	require.NoError(t, err)
	assert.Equal(t, codes.Unset, o.call(t).Status.Code)

	conn, ok := resp.Body.(io.ReadWriteCloser)
	require.True(t, ok)
	_, err = io.WriteString(conn, "hi")
	require.NoError(t, err)
	echo, err := io.ReadAll(conn)
	require.NoError(t, err)
	assert.Equal(t, "hi", string(echo))
	assert.NoError(t, conn.Close())
}

func TestNoBodyEndsTheCall(t *testing.T) {
	o := newTelemetry()
	resp, err := o.NewTransport(nil).RoundTrip(request(t.Context(), t, http.MethodHead, serve(t, download).URL, nil))
	require.NoError(t, err)
	assert.Equal(t, http.NoBody, resp.Body)
	assert.Len(t, o.calls(), 1)
}

func TestCloseEndsABlockedRead(t *testing.T) {
	o := newTelemetry()
	s := serveHTTP2(t, testkit.Cut(0, testkit.Stall, download))
	resp, err := o.NewTransport(nil).RoundTrip(request(t.Context(), t, http.MethodGet, s.URL, nil))
	require.NoError(t, err)
	time.AfterFunc(10*time.Millisecond, func() { _ = resp.Body.Close() })
	_, err = io.ReadAll(resp.Body)
	require.Error(t, err)
	assert.Equal(t, codes.Unset, o.call(t).Status.Code)
}

type closeCounter struct {
	io.Reader
	closes atomic.Int32
}

func (c *closeCounter) Close() error {
	c.closes.Add(1)
	return nil
}

func TestBadRequestsFailAndCloseTheirBodies(t *testing.T) {
	for want, c := range map[string]struct {
		spoil func(*http.Request)
		opt   httpretry.Option
	}{
		"nil Request.URL":    {spoil: func(r *http.Request) { r.URL = nil }},
		"nil Request.Header": {spoil: func(r *http.Request) { r.Header = nil }},
		"MaxAttempts(0)":     {spoil: func(*http.Request) {}, opt: httpretry.MaxAttempts(0)},
	} {
		t.Run(want, func(t *testing.T) {
			body := &closeCounter{Reader: strings.NewReader("abc")}
			req := request(t.Context(), t, http.MethodPut, serve(t, reply(200)).URL, body)
			c.spoil(req)
			_, err := newTelemetry().NewTransport(nil, c.opt).RoundTrip(req)
			require.ErrorContains(t, err, want)
			assert.EqualValues(t, 1, body.closes.Load())
		})
	}
}

func TestAStreamIsReplayedWithItsTrailer(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = fmt.Fprint(w, string(body), r.Trailer.Get("Sum"))
	}
	req := request(t.Context(), t, http.MethodPut, serve(t, reply(503), echo).URL, nil)
	req.Trailer = http.Header{"Sum": nil}
	req.Body = io.NopCloser(io.MultiReader(strings.NewReader("abc"), testkit.Reader(func([]byte) (int, error) {
		req.Trailer.Set("Sum", "+1")
		return 0, io.EOF
	})))
	text, err := fetch(newTelemetry().NewTransport(nil, noDelay), req)
	require.NoError(t, err)
	assert.Equal(t, "abc+1", text)
}

func TestAWriteIsNotRepeated(t *testing.T) {
	o := newTelemetry()
	_, err := fetch(o.NewTransport(nil), request(t.Context(), t, http.MethodPost, serve(t, testkit.Abort, reply(200)).URL, strings.NewReader("abc")))
	require.Error(t, err)
	assert.Equal(t, "unsafe", texts(o.call(t).Attributes)["httpretry.give_up.reason"])
}

func TestAContextsPolicyAppliesOnce(t *testing.T) {
	o, seen := newTelemetry(), 0
	ctx := httpretry.WithPolicy(t.Context(), httpretry.MaxAttempts(6), noDelay, httpretry.OnAttempt(func(httpretry.Event) { seen++ }))
	_, err := fetch(o.NewTransport(nil), request(ctx, t, http.MethodGet, serve(t, reply(500)).URL, nil))
	require.NoError(t, err)
	assert.Len(t, o.attempts(), 6)
	assert.Equal(t, 6, seen)
}

func TestStackedTransportsDoNotMultiply(t *testing.T) {
	for name, stack := range map[string]func(telemetry) http.RoundTripper{
		"above": func(o telemetry) http.RoundTripper { return o.NewTransport(httpretry.NewTransport(nil, noDelay)) },
		"below": func(o telemetry) http.RoundTripper { return httpretry.NewTransport(o.NewTransport(nil, noDelay)) },
		"twice": func(o telemetry) http.RoundTripper { return o.NewTransport(o.NewTransport(nil, noDelay)) },
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int32
			get(t, stack(newTelemetry()), serve(t, func(w http.ResponseWriter, _ *http.Request) {
				calls.Add(1)
				w.WriteHeader(http.StatusInternalServerError)
			}).URL)
			assert.EqualValues(t, 4, calls.Load())
		})
	}
}

// replicas serves one name from two addresses, and returns its URL.
func replicas(t *testing.T, http2 bool, first, second http.HandlerFunc) string {
	t.Helper()
	port := "0"
	for address, h := range map[string]http.HandlerFunc{"127.0.0.2": first, "127.0.0.3": second} {
		l, err := net.Listen("tcp", net.JoinHostPort(address, port))
		if err != nil {
			t.Skip("it needs more loopback addresses: ", err)
		}
		_, port, _ = net.SplitHostPort(l.Addr().String())
		s := &httptest.Server{Listener: l, EnableHTTP2: http2, Config: &http.Server{Handler: h}}
		s.StartTLS()
		t.Cleanup(s.Close)
	}
	resolver.Store(testkit.Resolver(t, "127.0.0.2", "127.0.0.3"))
	return "https://replicas.example.com:" + port // a name in httptest's certificate
}

func TestOurPoolLeavesASickAddress(t *testing.T) {
	for protocol, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		for name, sick := range map[string]http.HandlerFunc{"503": reply(503), "421": reply(421), "reset": testkit.Abort, "hang": testkit.Stall} {
			t.Run(protocol+"/"+name, func(t *testing.T) {
				o, url := newTelemetry(), replicas(t, http2, inTurn(reply(200), sick), reply(200))
				rt := o.NewTransport(nil, noDelay, httpretry.AttemptTimeout(time.Second))
				get(t, rt, url)
				require.Equal(t, "OK", get(t, rt, url))
				failed := len(o.attempts()) - 2
				require.Positive(t, failed)
				t.Log(failed, "attempts failed")

				var wg sync.WaitGroup
				for range 5 {
					wg.Go(func() { assert.Equal(t, "OK", get(t, rt, url)) })
				}
				wg.Wait()
				assert.Len(t, o.attempts(), failed+2+5, "later requests go straight to the other")
			})
		}
	}
}
