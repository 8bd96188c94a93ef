package httpretry_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

func TestFaultsOnTheWire(t *testing.T) {
	for name, c := range map[string]struct {
		scheme string
		handle func(net.Conn)
		want   repeats
	}{
		"handshake timeout":     {"https", ignore, always},
		"reset in handshake":    {"https", afterHello(reset), always},
		"EOF in handshake":      {"https", afterHello(say("")), always},
		"TLS alert":             {"https", afterHello(say("\x15\x03\x03\x00\x02\x02\x28")), never},
		"not a TLS server":      {"https", afterHello(say("HTTP/1.1 400 Bad Request\r\n\r\n")), never},
		"reset after request":   {"http", afterRequest(reset), idempotent},
		"close after request":   {"http", afterRequest(say("")), idempotent},
		"header timeout":        {"http", ignore, idempotent},
		"headers cut short":     {"http", afterRequest(say("HTTP/1.1 200 OK\r\nA: b\r\n")), idempotent},
		"cut inside a name":     {"http", afterRequest(say("HTTP/1.1 200 OK\r\nContent-Le")), idempotent},
		"malformed status line": {"http", afterRequest(say("hello\r\n\r\n")), never},
	} {
		t.Run(name, func(t *testing.T) {
			addr, _ := listen(t, c.handle)
			base := newBase(t)
			if strings.HasSuffix(name, "timeout") {
				base.TLSHandshakeTimeout, base.ResponseHeaderTimeout = 30*ms, 30*ms
			}
			assert.Equal(t, c.want, repeatsThrough(t, base, c.scheme+"://"+addr))
		})
	}
}

func TestDialFaults(t *testing.T) {
	target := "http://" + closedPort(t)
	assert.Equal(t, always, repeatsThrough(t, newBase(t), target), "refused")

	dial := func(err error) error { return &net.OpError{Op: "dial", Err: err} }
	for name, c := range map[string]struct {
		err  error
		want repeats
	}{
		"NXDOMAIN":         {dial(&net.DNSError{IsNotFound: true}), never},
		"SERVFAIL":         {dial(&net.DNSError{IsTemporary: true}), always},
		"DNS refused":      {dial(&net.DNSError{}), always},
		"DNS timeout":      {dial(&net.DNSError{IsTimeout: true}), always},
		"dial timeout":     {dial(os.ErrDeadlineExceeded), always},
		"dialer's timeout": {context.DeadlineExceeded, always},
		"dialer's own":     {errors.New("forbidden address"), never},
	} {
		base := newBase(t)
		base.DialContext = func(context.Context, string, string) (net.Conn, error) { return nil, c.err }
		assert.Equal(t, c.want, repeatsThrough(t, base, target), name)
	}

	slow := newBase(t)
	slow.DialContext = func(context.Context, string, string) (net.Conn, error) {
		<-t.Context().Done()
		return nil, io.EOF
	}
	assert.Equal(t, always, repeatsThrough(t, slow, target, httpretry.AttemptTimeout(20*ms)), "AttemptTimeout while dialling")
}

func TestCertificateFaults(t *testing.T) {
	s := serve(t, http1TLS, reply(200))
	assert.Equal(t, never, repeatsThrough(t, newBase(t), s.URL), "unknown authority")
	s.base.TLSClientConfig.ServerName = "other.test"
	assert.Equal(t, never, repeatsThrough(t, s.base, s.URL), "wrong host")

	config := s.TLS.Clone()
	config.ClientAuth = tls.RequireAnyClientCert
	addr, _ := listen(t, func(conn net.Conn) {
		_ = tls.Server(conn, config).HandshakeContext(t.Context())
		ignore(conn)
	})
	s.base.TLSClientConfig.ServerName = ""
	body := strings.NewReader("abc")
	var once events
	require.Error(t, do(s.transport(once.option()), request(t.Context(), http.MethodPost, "https://"+addr, body)).err)
	assert.Empty(t, once.retries, "a missing client certificate")
}

func TestProxyFaults(t *testing.T) {
	s := serve(t, http1TLS, echo)
	via := func(addr string) *http.Transport {
		base := s.base.Clone()
		base.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: addr})
		t.Cleanup(base.CloseIdleConnections)
		return base
	}
	answer := func(line string) func(net.Conn) { return afterRequest(say("HTTP/1.1 " + line + "\r\n\r\n")) }

	assert.Equal(t, always, repeatsThrough(t, via(closedPort(t)), s.URL), "unreachable")
	for line, want := range map[string]repeats{
		"502 Bad Gateway": always, "503 Service Unavailable": always, "504 Gateway Time-out": always,
		"403 Forbidden": never, "407 Proxy Authentication Required": never,
	} {
		addr, _ := listen(t, answer(line))
		assert.Equal(t, want, repeatsThrough(t, via(addr), s.URL), line)
	}

	addr, _ := listen(t, answer("503 Service Unavailable"), func(conn net.Conn) {
		answer("200 OK")(conn)
		if origin, err := net.Dial("tcp", s.Listener.Addr().String()); err == nil {
			go func() { _, _ = io.Copy(conn, origin) }()
			_, _ = io.Copy(origin, conn)
			_ = origin.Close()
		}
	})
	got := do(httpretry.NewTransport(via(addr), noDelay), request(t.Context(), http.MethodPost, s.URL, streamOf("abc")))
	assert.Equal(t, outcome{status: 200, attempts: 2, body: "abc"}, got)
}

func TestADialErrorAfterADeliveredRequestProvesNothing(t *testing.T) {
	refused := &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	assert.Equal(t, always, repeatsOn(t, fail(refused), noDelay), "a base with no trace is taken at its word")
	assert.Equal(t, idempotent, repeatsOn(t, func(r *http.Request) (*http.Response, error) {
		if trace := httptrace.ContextClientTrace(r.Context()); trace != nil {
			trace.GetConn("")
			trace.GotConn(httptrace.GotConnInfo{})
			trace.GetConn("")
		}
		return nil, refused
	}, noDelay))

	// For real: net/http repeats a keyed request by itself, and finds the server gone.
	var s *server
	s = serve(t, http1, reply(200), consumed(func(w http.ResponseWriter, r *http.Request) {
		_ = s.Listener.Close()
		abort(w, r)
	}))
	var seen events
	rt := s.transport(httpretry.Idempotent(false), seen.option())
	do(rt, request(t.Context(), http.MethodGet, s.URL, nil))
	got := do(rt, request(t.Context(), http.MethodPost, s.URL, strings.NewReader("abc"), "Idempotency-Key", "1"))
	var op *net.OpError
	require.ErrorAs(t, got.err, &op)
	assert.Equal(t, "dial", op.Op)
	assert.Equal(t, []httpretry.Reason{httpretry.ReasonUnsafe}, seen.reasons())
}

func TestTheBodysOwnErrorIsNotANetworkError(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, echo)
		broken := func() io.ReadCloser {
			return io.NopCloser(io.MultiReader(strings.NewReader("abc"), iotest.ErrReader(io.ErrUnexpectedEOF)))
		}
		for _, withGetBody := range []bool{false, true} {
			req := request(t.Context(), http.MethodPut, s.URL, broken())
			if req.ContentLength = 10; withGetBody {
				req.GetBody = func() (io.ReadCloser, error) { return broken(), nil }
			}
			var seen events
			require.ErrorIs(t, do(s.transport(seen.option(), httpretry.RetryOnError(io.ErrUnexpectedEOF)), req).err, io.ErrUnexpectedEOF)
			assert.Empty(t, seen.retries)
		}
	})
}

func TestAnUploadThatIsCutOffIsRetried(t *testing.T) {
	text := randomText(1, 8*mib)
	s := serve(t, http1, abort, echo)
	got := do(s.transport(), request(t.Context(), http.MethodPut, s.URL, streamOf(text)))
	assertOutcome(t, outcome{200, 2, text, nil}, got)
}

func TestAttemptTimeout(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		const timeout = 250 * ms
		t.Parallel()
		t.Run("retries a hang, and does not cut the body", func(t *testing.T) {
			text := randomText(1, 512*kib)
			s := serve(t, p, stall, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) })
			var attempt atomic.Pointer[http.Request]
			base := roundTripper(func(r *http.Request) (*http.Response, error) {
				attempt.Store(r)
				return s.base.RoundTrip(r)
			})
			resp, err := httpretry.NewTransport(base, noDelay, httpretry.AttemptTimeout(timeout)).RoundTrip(request(t.Context(), http.MethodGet, s.URL, nil))
			require.NoError(t, err)
			time.Sleep(timeout + 20*ms)
			require.NoError(t, attempt.Load().Context().Err())
			got := read(resp, nil)
			assertSameBytes(t, text, got.body)
			assert.Greater(t, got.attempts, 1)
			require.Error(t, attempt.Load().Context().Err(), "the attempt's context ends on Close")
		})
		t.Run("sends a POST once", func(t *testing.T) {
			s := serve(t, p, consumed(stall))
			client := &http.Client{Transport: s.transport(httpretry.AttemptTimeout(timeout))}
			err := read(client.Post(s.URL, "", strings.NewReader("abc"))).err
			assert.True(t, os.IsTimeout(err), err)
			require.NotErrorIs(t, err, context.Canceled)
			require.ErrorContains(t, err, "AttemptTimeout")
			assert.EqualValues(t, 1, s.calls.Load())
		})
	})
}

func TestEachAttemptIsSignedAfresh(t *testing.T) {
	m := script(status(429), status(429), ok)
	var numbers []int
	signer := roundTripper(func(r *http.Request) (*http.Response, error) {
		assert.Empty(t, r.Header.Get("Nonce"))
		r = r.Clone(httpretry.WithPolicy(r.Context()))
		r.Header.Set("Nonce", "once")
		numbers = append(numbers, httpretry.AttemptOf(r))
		return m.RoundTrip(r)
	})
	assert.Equal(t, 3, do(httpretry.NewTransport(signer, noDelay), request(t.Context(), http.MethodPost, mockURL, nil)).attempts)
	assert.Equal(t, []int{1, 2, 3}, numbers)
}

func TestWrappingTwiceDoesNotMultiply(t *testing.T) {
	for name, c := range map[string]struct {
		mock *mock
		via  func(http.RoundTripper) http.RoundTripper
		want int
	}{
		"directly":                {script(status(503)), func(rt http.RoundTripper) http.RoundTripper { return rt }, 2},
		"status, with middleware": {script(status(503)), testkit.Clone, 3},
		"error, with middleware":  {script(fail(errReset)), testkit.Clone, 3},
		"three deep": {script(status(503)), func(rt http.RoundTripper) http.RoundTripper {
			return testkit.Clone(httpretry.NewTransport(testkit.Clone(rt)))
		}, 3},
	} {
		var seen events
		inner := httpretry.NewTransport(c.mock, noDelay, httpretry.MaxAttempts(3))
		got := do(httpretry.NewTransport(c.via(inner), noDelay, httpretry.MaxAttempts(2)), get(httpretry.WithPolicy(t.Context(), seen.option())))
		assert.Equal(t, c.want, c.mock.calls(), name)
		assert.Len(t, seen.giveUps, 1, name)
		if got.err == nil {
			assert.Equal(t, c.want, got.attempts, name)
		}
	}
}

func TestAnotherRequestUnderAnAttemptsContextHasItsOwnRetries(t *testing.T) {
	tokens := script(status(503), ok, status(503), ok)
	tokenClient := httpretry.NewTransport(tokens, noDelay)
	api := script(status(503), ok)
	auth := roundTripper(func(r *http.Request) (*http.Response, error) {
		assert.Equal(t, 2, do(tokenClient, get(r.Context())).attempts)
		return api.RoundTrip(r)
	})
	assert.Equal(t, 2, do(httpretry.NewTransport(auth, noDelay), get(t.Context())).attempts)
	assert.Equal(t, 1, httpretry.AttemptOf(tokens.reqs[2]))
}

func TestMiddlewareCanTellAnAttemptTimeoutFromACancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := script(hang, ok)
		do(httpretry.NewTransport(m, httpretry.AttemptTimeout(sec)), get(t.Context()))
		require.ErrorIs(t, context.Cause(m.reqs[0].Context()), context.DeadlineExceeded)
	})
}
