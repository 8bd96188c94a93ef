package httpretry_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

func TestConstructors(t *testing.T) {
	for name, client := range map[string]*http.Client{
		"NewClient":      httpretry.NewClient(),
		"zero Transport": {Transport: new(httpretry.Transport)},
		"WrapClient nil": httpretry.WrapClient(nil),
		"wrapped zero":   {Transport: httpretry.NewTransport(new(httpretry.Transport))},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, http1, reply(503), reply(200))
			assert.Equal(t, outcome{status: 200, attempts: 2, body: "OK"}, read(client.Get(s.URL)))
			client.CloseIdleConnections()
			read(client.Get(s.URL))
			assert.EqualValues(t, 2, s.conns.Load(), "one connection before CloseIdleConnections and one after")
		})
	}
}

func TestWrapClientCopiesAndLooksUpTheDefaultTransportLate(t *testing.T) {
	original := &http.Client{Timeout: time.Minute}
	client := httpretry.WrapClient(original, noDelay)
	assert.Nil(t, original.Transport)
	assert.Equal(t, time.Minute, client.Timeout)

	httpmock.Activate(t)
	httpmock.RegisterResponder(http.MethodGet, mockURL, status(503).Then(ok))
	assert.Equal(t, 2, read(client.Get(mockURL)).attempts)
}

func TestRequestIsNotMutated(t *testing.T) {
	body := streamOf("abc")
	req := request(t.Context(), http.MethodPost, mockURL, body, "A", "b")
	before := *req
	rt := httpretry.NewTransport(script(status(503), ok), noDelay, httpretry.IdempotencyKey("Key"), httpretry.AttemptTimeout(time.Minute))
	assert.Equal(t, 2, do(rt, req).attempts)
	assert.Equal(t, header("A", "b"), req.Header)
	assert.Same(t, body, req.Body)
	assert.Nil(t, req.GetBody)
	assert.Equal(t, before.Context(), req.Context())
}

func TestResponseRequestBelongsToTheCaller(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, reply(200), reply(429), reply(200))
		rt := s.transport(httpretry.AttemptTimeout(time.Minute))
		req := request(t.Context(), http.MethodPost, s.URL, nil)
		first, err := rt.RoundTrip(req)
		read(first, err)
		assert.Same(t, req, first.Request)

		retried, err := rt.RoundTrip(req)
		assert.Equal(t, 2, read(retried, err).attempts)
		require.NoError(t, retried.Request.Context().Err(), "it outlives the attempt")
		assert.Equal(t, 1, do(rt, request(retried.Request.Context(), http.MethodGet, s.URL, nil)).attempts)
	})
}

func TestResponseRequestKeepsWhatTheBaseAdded(t *testing.T) {
	for name, first := range map[string]int{"at once": 200, "after a retry": 429} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, http1, reply(first), reply(200))
			rt := httpretry.NewTransport(testkit.Clone(s.base), noDelay, httpretry.AttemptTimeout(time.Minute))
			resp, err := rt.RoundTrip(request(t.Context(), http.MethodPost, s.URL, nil))
			read(resp, err)
			assert.NotNil(t, resp.Request.Context().Value(testkit.Cloned{}))
			require.NoError(t, resp.Request.Context().Err())
		})
	}
}

func TestMalformedRequestsFailAsWithoutUs(t *testing.T) {
	base := newBase(t)
	target := "http://" + closedPort(t)
	for name, spoil := range map[string]func(*http.Request){
		"nil URL":    func(r *http.Request) { r.URL = nil },
		"nil header": func(r *http.Request) { r.Header = nil },
		"bad header": func(r *http.Request) { r.Header.Set("A", "b\n") },
		"bad scheme": func(r *http.Request) { r.URL.Scheme = "gopher" },
		"no host":    func(r *http.Request) { r.URL.Host = "" },
		"bad port":   func(r *http.Request) { r.URL.Host = "127.0.0.1:99999" },
	} {
		t.Run(name, func(t *testing.T) {
			body := streamOf("abc")
			req := request(t.Context(), http.MethodPut, target, body)
			spoil(req)
			got := do(httpretry.NewTransport(base), req)
			body.requireClosedOnce(t)
			require.EqualError(t, got.err, do(base, req).err.Error())
		})
	}
}

func TestCarelessBases(t *testing.T) {
	nothing := roundTripper(func(*http.Request) (*http.Response, error) { return nil, nil })
	require.ErrorContains(t, read(httpretry.WrapClient(&http.Client{Transport: nothing}, httpretry.AttemptTimeout(time.Minute)).Get(mockURL)).err, "nil *Response")

	codes := []int{503, 200}
	bodyless := roundTripper(func(r *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: codes[httpretry.AttemptOf(r)-1]}, nil
	})
	client := httpretry.WrapClient(&http.Client{Transport: bodyless}, noDelay, httpretry.BufferResponse(kib))
	assert.Equal(t, outcome{status: 200, attempts: 2}, read(client.Get(mockURL)))
}

func TestTrailers(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, consumed(reply(503)), consumed(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, r.Trailer.Get("Sum"))
			flush(w)
			w.Header().Set(http.TrailerPrefix+"Undeclared", "late")
		}))
		pr, pw := io.Pipe()
		req := request(t.Context(), http.MethodPut, s.URL, pr)
		req.Trailer = http.Header{"Sum": nil}
		go func() {
			_, _ = io.WriteString(pw, "abc")
			req.Trailer.Set("Sum", "123")
			_ = pw.Close()
		}()
		resp, err := s.transport(httpretry.AttemptTimeout(time.Minute), httpretry.BufferResponse(kib)).RoundTrip(req)
		assert.Equal(t, outcome{status: 200, attempts: 2, body: "123"}, read(resp, err))
		assert.Equal(t, "late", resp.Trailer.Get("Undeclared"))
	})
}

func TestUpgradeStaysWritableAndOutlivesTheTimeout(t *testing.T) {
	s := serve(t, http1, reply(503), func(w http.ResponseWriter, _ *http.Request) {
		conn, rw, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\nETag: \"1\"\r\n\r\n")
		_, _ = io.Copy(conn, rw)
		_ = conn.Close()
	})
	const timeout = 200 * ms
	peeks := httpretry.Classify(func(e httpretry.Event) (httpretry.Verdict, time.Duration) {
		e.Peek(10)
		return httpretry.Abstain, 0
	})
	rt := s.transport(peeks, httpretry.AttemptTimeout(timeout), httpretry.StallTimeout(timeout), httpretry.BufferResponse(kib), httpretry.Hedge(1))
	resp, err := rt.RoundTrip(request(t.Context(), http.MethodGet, s.URL, nil, "Connection", "Upgrade", "Upgrade", "echo"))
	require.NoError(t, err)
	conn, writable := resp.Body.(interface {
		io.Writer
		CloseWrite() error
	})
	require.True(t, writable)
	time.Sleep(timeout + 50*ms)
	_, err = io.WriteString(conn, "ping")
	require.NoError(t, err)
	require.NoError(t, conn.CloseWrite())
	assert.Equal(t, outcome{status: 101, attempts: 2, body: "ping"}, read(resp, nil))
}

func TestDuplex(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, duplexEcho)
		pr, pw := io.Pipe()
		body := &stream{Reader: pr}
		resp, err := s.transport(httpretry.AttemptTimeout(time.Minute), httpretry.BufferResponse(kib)).RoundTrip(request(t.Context(), http.MethodPost, s.URL, body))
		require.NoError(t, err)
		converse(t, pw, resp)
		body.requireClosedOnce(t)
	})
}

func TestDuplexIsRetriedWhileItsReadIsBlocked(t *testing.T) {
	timeouts := map[string]time.Duration{"timeout": 300 * ms}
	for name, first := range map[string]http.HandlerFunc{"429": reply(429), "reset": abort, "timeout": stall} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, http2, first, duplexEcho)
			pr, pw := io.Pipe()
			resp, err := s.transport(httpretry.AttemptTimeout(timeouts[name])).RoundTrip(request(t.Context(), http.MethodPut, s.URL, pr))
			require.NoError(t, err)
			assert.Greater(t, httpretry.Attempts(resp), 1)
			converse(t, pw, resp)
		})
	}
}

func TestGivingUpOnADuplexStreamUnblocksItsWriter(t *testing.T) {
	s := serve(t, http2, reply(429))
	pr, pw := io.Pipe()
	assert.Equal(t, outcome{status: 429, attempts: 4, body: "Too Many Requests"}, do(s.transport(), request(t.Context(), http.MethodPost, s.URL, pr)))
	assert.Eventually(t, func() bool {
		_, err := pw.Write([]byte{0})
		return err != nil
	}, 5*time.Second, ms)
}

func TestCancellationEndsABlockedUpload(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, echo)
		pr, _ := io.Pipe()
		body := &stream{Reader: pr}
		ctx, cancel := context.WithTimeout(t.Context(), 50*ms)
		defer cancel()
		require.ErrorIs(t, do(s.transport(), request(ctx, http.MethodPut, s.URL, body)).err, context.DeadlineExceeded)
		body.requireClosedOnce(t)
	})
}

func TestRedirects(t *testing.T) {
	s := serve(t, http1, reply(429), reply(307, "Location", "/b"), reply(429), reply(429), reply(429), echo)
	client := &http.Client{Transport: s.transport()}
	assert.Equal(t, outcome{status: 200, attempts: 4, body: "abc"}, read(client.Post(s.URL, "", strings.NewReader("abc"))), "each hop has its own retries")

	s = serve(t, http1, reply(307, "Location", "/b"))
	assert.Equal(t, 307, read(client.Post(s.URL, "", streamOf("abc"))).status, "a stream is not redirected")
}

func TestExpectContinueLeavesTheBodyUnread(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, reply(503), echo)
		s.base.ExpectContinueTimeout = time.Minute
		body := streamOf("abc")
		req := request(t.Context(), http.MethodPut, s.URL, body, "Expect", "100-continue")
		req.ContentLength = 3
		assert.Equal(t, outcome{status: 200, attempts: 2, body: "abc"}, do(s.transport(httpretry.BufferLimit(0)), req))
		body.requireClosedOnce(t)
	})
}

func TestClientTimeoutCoversEveryAttempt(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, reply(503), stall)
		client := &http.Client{Transport: s.transport(), Timeout: 300 * ms}
		var failure *url.Error
		require.ErrorAs(t, read(client.Get(s.URL)).err, &failure)
		assert.True(t, failure.Timeout())
		assert.EqualValues(t, 2, s.calls.Load())
	})
}

func TestCallersTraceSeesEveryAttempt(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, reply(429), reply(200))
		var conns, firstBytes, dials atomic.Int32
		ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			GotConn:              func(httptrace.GotConnInfo) { conns.Add(1) },
			GotFirstResponseByte: func() { firstBytes.Add(1) },
			ConnectStart:         func(string, string) { dials.Add(1) },
		})
		assert.Equal(t, 200, do(s.transport(), request(ctx, http.MethodPost, s.URL, nil)).status)
		assert.Equal(t, []int32{2, 2, 1}, []int32{conns.Load(), firstBytes.Load(), dials.Load()})
	})
}

func TestSchemeMismatchSurvivesRetries(t *testing.T) {
	s := serve(t, http1, reply(200))
	base := roundTripper(func(r *http.Request) (*http.Response, error) {
		if httpretry.AttemptOf(r) == 1 {
			return nil, errReset
		}
		return s.base.RoundTrip(r)
	})
	client := httpretry.WrapClient(&http.Client{Transport: base}, noDelay)
	require.ErrorIs(t, read(client.Get("https://"+s.Listener.Addr().String())).err, http.ErrSchemeMismatch)
}

func TestRetriesReuseTheConnection(t *testing.T) {
	var n atomic.Int32
	s := serve(t, http1, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/dead" || n.Add(1)%2 == 1 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = w.Write(make([]byte, 8*kib))
	})
	rt := s.transport()
	for i := range 100 {
		path := "/"
		if i%10 == 0 {
			path = "/dead"
		}
		assert.Len(t, do(rt, request(t.Context(), http.MethodGet, s.URL+path, nil)).body, 8*kib)
	}
	assert.Less(t, s.conns.Load(), int32(12), "a path that always fails looks like a sick replica, and costs a few dials")
}

func TestAnErrorBodyThatNeverComesDoesNotBlockTheRetry(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", strconv.Itoa(64*kib))
			w.WriteHeader(http.StatusTooManyRequests)
			flush(w)
			stall(w, r)
		}, reply(200))
		assert.Equal(t, 200, do(s.transport(httpretry.BufferResponse(mib)), request(t.Context(), http.MethodGet, s.URL, nil)).status)
	})
}

func TestFirstTrySuccessAllocatesNothing(t *testing.T) {
	resp := &http.Response{StatusCode: http.StatusOK, Header: header("Content-Type", "text/plain"), Body: streamOf("")}
	base := roundTripper(func(*http.Request) (*http.Response, error) { return resp, nil })
	hook := httpretry.OnRetry(func(httpretry.Event) {})
	plain := httpretry.NewTransport(base)
	layered := httpretry.NewTransport(base, hook, httpretry.When(func(*http.Request) bool { return true }, httpretry.RetryOnStatus(409), hook),
		httpretry.Pace(func(r *http.Request) string { return r.URL.Host }))
	ctx := httpretry.WithPolicy(t.Context(), httpretry.Background(), httpretry.StopOnStatus(500))
	for name, req := range map[string]*http.Request{
		"GET":                 get(t.Context()),
		"policy":              get(ctx),
		"PUT bytes":           request(ctx, http.MethodPut, mockURL, bytes.NewReader([]byte("abc"))),
		"PUT buffer":          request(ctx, http.MethodPut, mockURL, bytes.NewBufferString("abc")),
		"PUT string":          request(ctx, http.MethodPut, mockURL, strings.NewReader("abc")),
		"many headers":        request(ctx, http.MethodGet, mockURL, nil, slices.Repeat([]string{"Cookie", "a=b"}, 6)...),
		"PUT with no GetBody": request(ctx, http.MethodPut, mockURL, io.NopCloser(strings.NewReader("abc"))),
		"keyed POST":          request(ctx, http.MethodPost, mockURL, strings.NewReader("abc"), "Idempotency-Key", "1"),
	} {
		for _, rt := range []http.RoundTripper{plain, layered} {
			assert.Zero(t, testing.AllocsPerRun(100, func() { _, _ = rt.RoundTrip(req) }), name)
		}
	}
}
