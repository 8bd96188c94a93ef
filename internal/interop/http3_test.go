package interop

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/testkit"
)

// h3Server is a loopback HTTP/3 server, and a base that trusts it.
type h3Server struct {
	url   string
	base  *http3.Transport
	calls atomic.Int32
}

type connKey struct{}

// serveH3 has a handler for each request in turn, and repeats the last.
func serveH3(t *testing.T, handlers ...http.HandlerFunc) *h3Server {
	t.Helper()
	certified := httptest.NewTLSServer(nil) // only for its certificate
	certified.Close()
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	s := &h3Server{
		url:  "https://" + socket.LocalAddr().String(),
		base: &http3.Transport{TLSClientConfig: certified.Client().Transport.(*http.Transport).TLSClientConfig},
	}
	server := &http3.Server{
		TLSConfig:   &tls.Config{Certificates: certified.TLS.Certificates},
		QUICConfig:  &quic.Config{Versions: []quic.Version{quic.Version1}},
		Logger:      slog.New(slog.DiscardHandler),
		ConnContext: func(ctx context.Context, c *quic.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handlers[min(int(s.calls.Add(1)), len(handlers))-1](w, r)
		}),
	}
	go func() { _ = server.Serve(socket) }()
	t.Cleanup(func() {
		_ = s.base.Close()
		_ = server.Close()
		_ = socket.Close()
	})
	return s
}

func resetStream(code http3.ErrCode) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		stream := w.(http3.HTTPStreamer).HTTPStream()
		stream.CancelWrite(quic.StreamErrorCode(code))
		stream.CancelRead(quic.StreamErrorCode(code))
	}
}

func closeConn(code http3.ErrCode) http.HandlerFunc {
	return func(_ http.ResponseWriter, r *http.Request) {
		_ = r.Context().Value(connKey{}).(*quic.Conn).CloseWithError(quic.ApplicationErrorCode(code), "")
	}
}

func TestHTTP3Faults(t *testing.T) {
	mended, returned := outcome{body: "abc", retries: 1}, outcome{failed: true}
	for name, c := range map[string]struct {
		fault     http.HandlerFunc
		put, post outcome
	}{
		"H3_INTERNAL_ERROR":    {resetStream(http3.ErrCodeInternalError), mended, returned},
		"H3_EXCESSIVE_LOAD":    {resetStream(http3.ErrCodeExcessiveLoad), mended, returned},
		"H3_REQUEST_CANCELLED": {resetStream(http3.ErrCodeRequestCanceled), mended, returned},
		"H3_REQUEST_REJECTED":  {resetStream(http3.ErrCodeRequestRejected), mended, mended},
		"H3_VERSION_FALLBACK":  {resetStream(http3.ErrCodeVersionFallback), returned, returned},
		"an unknown code":      {resetStream(0x21), mended, returned},
		"an aborted handler":   {testkit.Abort, mended, returned},
		"a closed connection":  {closeConn(http3.ErrCodeNoError), mended, returned},

		"a connection closed with the code of a rejection": {closeConn(http3.ErrCodeRequestRejected), mended, returned},
	} {
		for method, want := range map[string]outcome{http.MethodPut: c.put, http.MethodPost: c.post} {
			t.Run(name+" "+method, func(t *testing.T) {
				s := serveH3(t, c.fault, echo)
				// With no GetBody, quic-go makes no try of its own.
				assert.Equal(t, want, send(t, s.base, method, s.url, iotest.HalfReader(strings.NewReader("abc"))))
			})
		}
	}
}

func TestAWriteThatQUICGoRepeatedItself(t *testing.T) {
	rejected := resetStream(http3.ErrCodeRequestRejected)
	t.Run("rejected again", func(t *testing.T) {
		s := serveH3(t, rejected, rejected, echo)
		assert.Equal(t, outcome{body: "abc", retries: 1}, send(t, s.base, http.MethodPost, s.url, strings.NewReader("abc")))
	})
	t.Run("then broken", func(t *testing.T) {
		s := serveH3(t, rejected, resetStream(http3.ErrCodeInternalError), echo)
		assert.Equal(t, outcome{failed: true}, send(t, s.base, http.MethodPost, s.url, strings.NewReader("abc")))
	})
	t.Run("after middleware had sent it", func(t *testing.T) {
		s := serveH3(t, resetStream(http3.ErrCodeInternalError), rejected, rejected, echo)
		twice := testkit.RoundTripper(func(r *http.Request) (*http.Response, error) {
			_, err := s.base.RoundTrip(r)
			require.Error(t, err)
			return s.base.RoundTrip(r)
		})
		assert.Equal(t, outcome{failed: true}, send(t, twice, http.MethodPost, s.url, nil))
		assert.EqualValues(t, 3, s.calls.Load())
	})
}

func TestAnHTTP3DownloadIsResumed(t *testing.T) {
	var text strings.Builder
	for i := range 100_000 {
		text.WriteString(strconv.Itoa(i))
	}
	whole := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"1"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(text.String()))
	}
	for name, fault := range map[string]http.HandlerFunc{
		"reset": testkit.Abort, "closed": closeConn(http3.ErrCodeInternalError),
	} {
		t.Run(name, func(t *testing.T) {
			s := serveH3(t, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("ETag", `"1"`)
				w.Header().Set("Content-Length", strconv.Itoa(text.Len()))
				_, _ = io.WriteString(w, text.String()[:text.Len()/2])
				fault(w, r)
			}, whole)
			got := send(t, s.base, http.MethodGet, s.url, nil)
			assert.False(t, got.failed)
			assert.Zero(t, strings.Compare(text.String(), got.body), "wrong bytes")
			assert.EqualValues(t, 2, s.calls.Load())
		})
	}
}

func TestLastingHTTP3FaultsAreFinal(t *testing.T) {
	for name, spoil := range map[string]func(*h3Server){
		"unknown authority": func(s *h3Server) { s.base.TLSClientConfig.RootCAs = x509.NewCertPool() },
		"wrong name":        func(s *h3Server) { s.base.TLSClientConfig.ServerName = "other.test" },
		"the caller's check": func(s *h3Server) {
			s.base.TLSClientConfig.VerifyConnection = func(tls.ConnectionState) error { return errors.New("not pinned") }
		},
		"no common version": func(s *h3Server) { s.base.QUICConfig = &quic.Config{Versions: []quic.Version{quic.Version2}} },
		"not https":         func(s *h3Server) { s.url = strings.Replace(s.url, "https", "http", 1) },
		"a closed base":     func(s *h3Server) { _ = s.base.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			s := serveH3(t, echo)
			spoil(s)
			assert.Equal(t, outcome{failed: true}, send(t, s.base, http.MethodGet, s.url, nil))
		})
	}
}

func TestAWriteIsRepeatedIfTheQUICHandshakeTimesOut(t *testing.T) {
	silent, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	base := &http3.Transport{QUICConfig: &quic.Config{HandshakeIdleTimeout: 20 * time.Millisecond}}
	t.Cleanup(func() {
		_ = base.Close()
		_ = silent.Close()
	})
	assert.Equal(t, outcome{failed: true, retries: 2}, send(t, base, http.MethodPost, "https://"+silent.LocalAddr().String(), nil))
}
