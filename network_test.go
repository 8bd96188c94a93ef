package httpretry_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

// eachLayering runs f with nothing, and with middleware, between us and the base.
func eachLayering(t *testing.T, f func(t *testing.T, via testkit.Middleware)) {
	t.Helper()
	t.Run("bare", func(t *testing.T) { f(t, unchanged) })
	t.Run("behind middleware", func(t *testing.T) {
		f(t, func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(req *http.Request) (*http.Response, error) {
				resp, err := testkit.Opaque(next).RoundTrip(req)
				if err != nil {
					return nil, fmt.Errorf("invalid response: %w", err)
				}
				return resp, nil
			})
		})
	})
}

// assertFinal checks that req fails, and is not retried.
func assertFinal(t *testing.T, base http.RoundTripper, req *http.Request) error {
	t.Helper()
	var seen events
	err := do(httpretry.NewTransport(base, noDelay, httpretry.MaxAttempts(2), seen.option()), req).err
	require.Error(t, err)
	// When HTTP/1 refuses to write a request, it may report only that it closed the connection.
	assert.Empty(t, slices.DeleteFunc(seen.retries, func(e httpretry.Event) bool { return errors.Is(e.Err, net.ErrClosed) }), err)
	return err
}

func TestAResponseCutAtAnyByteIsMended(t *testing.T) {
	const head = "HTTP/1.1 200 OK\r\nETag: \"1\"\r\nConnection: close\r\n"
	for name, whole := range map[string]string{
		"length":          head + "Content-Length: 10\r\n\r\n" + digits,
		"chunks":          head + "Transfer-Encoding: chunked\r\n\r\n4;a=b\r\n0123\r\n06\r\n456789\r\n0\r\n\r\n",
		"a trailer":       head + "Transfer-Encoding: chunked\r\n\r\na\r\n" + digits + "\r\n0\r\nSum: 45\r\n\r\n",
		"after a 103":     "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + head + "Content-Length: 10\r\n\r\n" + digits,
		"HTTP/1.0 folded": "HTTP/1.0 200 OK\r\nETag: \"1\"\r\nA: b\r\n c\r\nContent-Length: 10\r\n\r\n" + digits,
	} {
		t.Run(name, func(t *testing.T) {
			eachLayering(t, func(t *testing.T, via testkit.Middleware) {
				var next atomic.Pointer[string]
				addr, _ := listen(t, afterRequest(func(conn net.Conn) { say(*next.Swap(&whole))(conn) }))
				for offset := range len(whole) {
					cut := whole[:offset]
					next.Store(&cut)
					got := do(httpretry.NewTransport(via(newBase(t)), noDelay), request(t.Context(), http.MethodGet, "http://"+addr, nil))
					assert.NoError(t, got.err, "%q", cut)
					assert.Equal(t, digits, got.body, "%q", cut)
				}
			})
		})
	}
}

func TestResponsesThatAreNotHTTP(t *testing.T) {
	for answer, want := range map[string]repeats{
		"HTTP/1.1 20":                                  idempotent,
		"HTTP/1.1 200 OK\r\nA: \x00\r\n\r\n":           idempotent,
		"HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n": idempotent,
		"SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n":           never,
		"220 mail.test ESMTP\r\n":                      never,
		"\x15\x03\x01\x00\x02\x02\x16":                 never,
		"\x00\x00\x00\x04\x00\x00\x00\x00\x00":         never,
	} {
		t.Run(fmt.Sprintf("%q", answer), func(t *testing.T) {
			addr, _ := listen(t, afterRequest(say(answer)))
			assert.Equal(t, want, repeatsThrough(t, newBase(t), "http://"+addr))
		})
	}
}

func TestAnErrorPageInTheMiddleOfChunksIsResumed(t *testing.T) {
	const head = "HTTP/1.1 200 OK\r\nETag: \"1\"\r\nTransfer-Encoding: chunked\r\n\r\n"
	eachLayering(t, func(t *testing.T, via testkit.Middleware) {
		addr, _ := listen(t,
			afterRequest(say(head+"4\r\n0123\r\nHTTP/1.1 502 Bad Gateway\r\n\r\n")),
			afterRequest(say(head+"a\r\n"+digits+"\r\n0\r\n\r\n")))
		got := do(httpretry.NewTransport(via(newBase(t)), noDelay), request(t.Context(), http.MethodGet, "http://"+addr, nil))
		assertOutcome(t, outcome{200, 1, digits, nil}, got)
	})
}

// damager copies TLS records. It flips the top bit of the byte at the given offset in
// the first long record after skip others, unless done is set.
type damager struct {
	offset, skip int
	done         *atomic.Bool
}

func (d damager) copy(to, from net.Conn) {
	const headerLen, long = 5, 4 * kib // longer than any record of a handshake
	for {
		record := make([]byte, headerLen)
		if _, err := io.ReadFull(from, record); err != nil {
			return
		}
		record = append(record, make([]byte, int(record[3])<<8|int(record[4]))...)
		if _, err := io.ReadFull(from, record[headerLen:]); err != nil {
			return
		}
		if d.done != nil && len(record) > long {
			d.skip--
			if d.skip < 0 && !d.done.Swap(true) {
				record[d.offset] ^= 0x80
			}
		}
		if _, err := to.Write(record); err != nil {
			return
		}
	}
}

// damaging returns the URL of a relay to s.
func damaging(t *testing.T, s *server, up, down damager) string {
	t.Helper()
	addr, _ := listen(t, func(client net.Conn) {
		origin, err := net.Dial("tcp", s.Listener.Addr().String())
		if err != nil {
			return
		}
		go func() {
			up.copy(origin, client)
			_ = origin.Close()
		}()
		down.copy(client, origin)
	})
	return "https://" + addr
}

func TestADamagedTLSRecord(t *testing.T) {
	const recordType, version, length, payload = 0, 1, 3, 100
	text := randomText(1, 300*kib)
	for _, p := range []protocol{http1TLS, http2} {
		for part, offset := range map[string]int{"type": recordType, "version": version, "length": length, "payload": payload} {
			t.Run(fmt.Sprint(p, " download with a bad ", part), func(t *testing.T) {
				eachLayering(t, func(t *testing.T, via testkit.Middleware) {
					s := serve(t, p, file(text, strongTag...))
					target := damaging(t, s, damager{}, damager{offset, 8, new(atomic.Bool)})
					got := do(httpretry.NewTransport(via(s.base), noDelay), request(t.Context(), http.MethodGet, target, nil))
					require.NoError(t, got.err)
					assertSameBytes(t, text, got.body)
					assert.EqualValues(t, 2, s.calls.Load())
				})
			})
		}
		t.Run(fmt.Sprint(p, " request"), func(t *testing.T) {
			assert.Equal(t, idempotent, repeatsOf(func(method string) int {
				s := serve(t, p, echo)
				target := damaging(t, s, damager{payload, 0, new(atomic.Bool)}, damager{})
				return do(s.transport(), request(t.Context(), method, target, strings.NewReader(text[:32*kib]))).attempts
			}))
		})
	}
}

func TestEveryTLSAlertInAHandshake(t *testing.T) {
	lasting := []byte{40, 42, 43, 44, 45, 46, 48, 49, 70, 71, 86, 100, 109, 110, 111, 112, 113, 114, 115, 116, 120, 121}
	passing := []byte{0, 10, 20, 21, 22, 30, 47, 50, 51, 80, 90, 200}
	for want, alerts := range map[repeats][]byte{never: lasting, always: passing} {
		for _, alert := range alerts {
			t.Run(tls.AlertError(alert).Error(), func(t *testing.T) {
				addr, _ := listen(t, afterHello(say("\x15\x03\x03\x00\x02\x02"+string([]byte{alert}))))
				assert.Equal(t, want, repeatsThrough(t, newBase(t), "https://"+addr))
			})
		}
	}
}

func TestProxyAnswersToConnect(t *testing.T) {
	for answer, want := range map[string]repeats{
		"HTTP/1.1 408 Request Timeout\r\n\r\n":       always,
		"HTTP/1.1 429 Too Many Requests\r\n\r\n":     always,
		"HTTP/1.1 500 Internal Server Error\r\n\r\n": always,
		"HTTP/1.0 500 Unable to connect\r\n\r\n":     always,
		"HTTP/1.1 2":                                 always,
		"HTTP/1.1 200 OK\r\nVi":                      always,
		"HTTP/1.0 403 Access violation\r\n\r\n":      never,
		"HTTP/1.0 403 Filtered\r\n\r\n":              never,
		"HTTP/1.1 405 Method Not Allowed\r\n\r\n":    never,
		"HTTP/1.1 501 Not Implemented\r\n\r\n":       never,
	} {
		t.Run(fmt.Sprintf("%q", answer), func(t *testing.T) {
			addr, _ := listen(t, afterRequest(say(answer)))
			base := newBase(t)
			base.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: addr})
			assert.Equal(t, want, repeatsThrough(t, base, "https://api.test"))
		})
	}
}

func TestAnInvalidRequestIsFinal(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, spoil := range map[string]func(*http.Request){
			"header name":  func(r *http.Request) { r.Header["a b"] = []string{"c"} },
			"header value": func(r *http.Request) { r.Header.Set("A", "b\n") },
			"no header":    func(r *http.Request) { r.Header = nil },
			"scheme":       func(r *http.Request) { r.URL.Scheme = "ftp" },
			"no host":      func(r *http.Request) { r.URL.Host = "" },
			"port":         func(r *http.Request) { r.URL.Host = "127.0.0.1:99999" },
			"method":       func(r *http.Request) { r.Method = "G T" },
			"trailer":      func(r *http.Request) { r.Trailer, r.ContentLength = header("Content-Length", "1"), -1 },
			"path":         func(r *http.Request) { r.URL.Opaque = "a\x00" },
			"long body":    func(r *http.Request) { r.ContentLength = 1 },
		} {
			t.Run(name, func(t *testing.T) {
				// net/http skips some checks if it has an HTTP/2 connection already.
				s := serve(t, p, consumed(stall))
				req := request(httpretry.WithPolicy(t.Context(), httpretry.Idempotent(true)), http.MethodPut, s.URL, strings.NewReader(digits))
				spoil(req)
				_ = assertFinal(t, s.base, req)
			})
		}
	})
}

func TestTheCallersOwnErrorsAreFinal(t *testing.T) {
	guard := &net.Dialer{Control: func(string, string, syscall.RawConn) error { return errOwn }}
	for name, hook := range map[string]func(base *http.Transport, server *url.URL){
		"Proxy": func(base *http.Transport, _ *url.URL) {
			base.Proxy = func(*http.Request) (*url.URL, error) { return nil, errOwn }
		},
		"DialContext": func(base *http.Transport, _ *url.URL) {
			base.DialContext = func(context.Context, string, string) (net.Conn, error) { return nil, errOwn }
		},
		"Dialer.Control": func(base *http.Transport, _ *url.URL) { base.DialContext = guard.DialContext },
		"Dialer.Control, to a proxy": func(base *http.Transport, server *url.URL) {
			base.DialContext, base.Proxy = guard.DialContext, http.ProxyURL(server)
		},
		"VerifyPeerCertificate": func(base *http.Transport, _ *url.URL) {
			base.TLSClientConfig.VerifyPeerCertificate = func([][]byte, [][]*x509.Certificate) error { return errOwn }
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachLayering(t, func(t *testing.T, via testkit.Middleware) {
				s := serve(t, http1TLS, echo)
				req := request(t.Context(), http.MethodGet, s.URL, nil)
				hook(s.base, req.URL)
				require.ErrorIs(t, assertFinal(t, via(s.base), req), errOwn)
			})
		})
	}
	t.Run("a body that middleware supplies", func(t *testing.T) {
		eachProtocol(t, func(t *testing.T, p protocol) {
			s := serve(t, p, consumed(stall))
			base := roundTripper(func(r *http.Request) (*http.Response, error) {
				r = r.Clone(r.Context())
				r.Body, r.ContentLength = io.NopCloser(iotest.ErrReader(errOwn)), 10
				return s.base.RoundTrip(r)
			})
			require.ErrorIs(t, assertFinal(t, base, request(t.Context(), http.MethodPut, s.URL, nil)), errOwn)
		})
	})
	t.Run("a circuit breaker", func(t *testing.T) {
		assert.Equal(t, never, repeatsOn(t, fail(errors.New("too many requests")), noDelay))
	})
	t.Run("middleware that turns a status into an error", func(t *testing.T) {
		assert.Equal(t, idempotent, repeatsOn(t, fail(errors.New(http.StatusText(500))), noDelay))
	})
}

func TestAnUnknownHostIsRetriedOnlyIfItsNameHasWorked(t *testing.T) {
	notFound := fail(&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}})
	refused := fail(&net.OpError{Op: "dial", Addr: &net.TCPAddr{Port: 80}, Err: syscall.ECONNREFUSED})
	for name, c := range map[string]struct {
		earlier string
		answer  httpmock.Responder
		retried bool
	}{
		"it answered":                 {mockURL, ok, true},
		"it answered with an error":   {mockURL, status(500), true},
		"it answered on another port": {"https://api.test:8443", ok, true},
		"its address refused":         {mockURL, refused, true},
		"another name answered":       {"http://other.test", ok, false},
		"it was not found before":     {mockURL, notFound, false},
		"the resolver failed before":  {mockURL, fail(&net.OpError{Op: "dial", Err: &net.DNSError{IsTemporary: true}}), false},
	} {
		virtual(t, name, func(t *testing.T) {
			rt := httpretry.NewTransport(script(c.answer, notFound, ok))
			do(rt, request(httpretry.WithPolicy(t.Context(), httpretry.MaxAttempts(1)), http.MethodGet, c.earlier, nil))
			got := do(rt, request(t.Context(), http.MethodPost, mockURL, strings.NewReader("abc")))
			assert.Equal(t, c.retried, got.status == http.StatusOK, got.err)
		})
	}
}

// A browser words the failure of a fetched body as it likes.
func TestAnyBreakInABodyOfNetHTTPIsResumed(t *testing.T) {
	base := newBase(t)
	base.RegisterProtocol("http", script(part(200, 10, "0123", errors.New("Load failed"), strongTag...), part(200, 10, digits, io.EOF, strongTag...)))
	assertOutcome(t, outcome{200, 1, digits, nil}, do(httpretry.NewTransport(base, noDelay), get(t.Context())))
}
