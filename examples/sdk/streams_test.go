package sdk

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"github.com/coder/websocket"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/httpretry/httpretry"
)

type text = wrapperspb.StringValue

const procedure = "/test.Echo/Say"

func unary(err error) http.HandlerFunc {
	return connect.NewUnaryHandler(procedure, func(_ context.Context, req *connect.Request[text]) (*connect.Response[text], error) {
		return connect.NewResponse(req.Msg), err
	}).ServeHTTP
}

func connectTo(s *server, idempotent ...string) *connect.Client[text, text] {
	return connect.NewClient[text, text](ConnectClient(s.Client().Transport, idempotent...), s.URL+"/api"+procedure)
}

func TestConnectUnary(t *testing.T) {
	large := strings.Repeat("0123456789", 400_000)
	unavailable := unary(connect.NewError(connect.CodeUnavailable, errors.New("restarting")))
	for _, serve := range []func(*testing.T, ...http.HandlerFunc) *server{serve, serveHTTP2} {
		// The first answer comes before the body, whose copies share one cursor, is read.
		s := serve(t, reply(503, ""), unavailable, unary(nil))
		resp, err := connectTo(s, procedure).CallUnary(t.Context(), connect.NewRequest(wrapperspb.String(large)))
		require.NoError(t, err)
		assert.Zero(t, strings.Compare(large, resp.Msg.GetValue()))
		assert.EqualValues(t, 3, s.calls.Load())

		for _, code := range []connect.Code{connect.CodeUnavailable, connect.CodeResourceExhausted, connect.CodeDeadlineExceeded} {
			s = serve(t, unary(connect.NewError(code, errors.New("after the write"))))
			_, err = connectTo(s).CallUnary(t.Context(), connect.NewRequest(wrapperspb.String("a")))
			assert.Equal(t, code, connect.CodeOf(err))
			assert.EqualValues(t, 1, s.calls.Load(), "the procedure is not listed")
		}
	}

	s := serve(t, unary(connect.NewError(connect.CodeInternal, errors.New("bug"))))
	_, err := connectTo(s, procedure).CallUnary(t.Context(), connect.NewRequest(wrapperspb.String("a")))
	require.EqualError(t, err, "internal: bug", "the code survives giving up")
}

func TestConnectBidi(t *testing.T) {
	s := serveHTTP2(t, reply(429, "", "Retry-After", "0"), connect.NewBidiStreamHandler(procedure,
		func(_ context.Context, stream *connect.BidiStream[text, text]) error {
			for {
				msg, err := stream.Receive()
				if errors.Is(err, io.EOF) {
					return nil
				}
				if err != nil || stream.Send(msg) != nil {
					return err
				}
			}
		}).ServeHTTP)
	stream := connectTo(s).CallBidiStream(t.Context())
	for _, word := range []string{"one", "two", "three"} {
		require.NoError(t, stream.Send(wrapperspb.String(word)))
		msg, err := stream.Receive()
		require.NoError(t, err)
		assert.Equal(t, word, msg.GetValue())
	}
	require.NoError(t, errors.Join(stream.CloseRequest(), stream.CloseResponse()))
	assert.EqualValues(t, 2, s.calls.Load())
}

func echoSocket(w http.ResponseWriter, r *http.Request) {
	if conn, err := websocket.Accept(w, r, nil); err == nil {
		kind, msg, _ := conn.Read(r.Context())
		_ = conn.Write(r.Context(), kind, msg)
		_ = conn.Close(websocket.StatusNormalClosure, "")
	}
}

func proxyTo(t *testing.T, backend *server, transport http.RoundTripper) string {
	t.Helper()
	target, err := url.Parse(backend.URL)
	require.NoError(t, err)
	proxy := ReverseProxy(target)
	if transport != nil {
		proxy.Rewrite, proxy.Transport = func(r *httputil.ProxyRequest) { r.SetURL(target) }, transport
	}
	return serve(t, proxy.ServeHTTP).URL
}

func TestWebSocket(t *testing.T) {
	const timeout = 300 * time.Millisecond
	for attempts, url := range map[int]string{
		2: serve(t, reply(503, ""), echoSocket).URL,
		1: proxyTo(t, serve(t, reply(503, ""), echoSocket), nil),
	} {
		conn, resp, err := DialWebSocket(t.Context(), url, timeout)
		require.NoError(t, err)
		assert.Equal(t, attempts, httpretry.Attempts(resp))
		time.Sleep(timeout)
		require.NoError(t, conn.Write(t.Context(), websocket.MessageText, []byte("hi")))
		_, msg, err := conn.Read(t.Context())
		require.NoError(t, err)
		assert.Equal(t, "hi", string(msg))
		_ = conn.Close(websocket.StatusNormalClosure, "")
	}
}

func TestReverseProxy(t *testing.T) {
	echo := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}
	for name, c := range map[string]struct {
		backend     *server
		method      string
		code, calls int
		body        string
	}{
		"an inbound stream is replayed": {serve(t, consumed(reply(502, "")), echo), http.MethodPut, 200, 2, "abc"},
		"the last answer is passed on":  {serve(t, reply(503, "busy")), http.MethodPut, 503, 3, "busy"},
		"a redirect is for the client":  {serve(t, reply(302, "moved", "Location", "/b")), http.MethodPost, 302, 1, "moved"},
	} {
		code, body, err := send(t, http.DefaultTransport, c.method, proxyTo(t, c.backend, nil), strings.NewReader("abc"))
		require.NoError(t, err, name)
		assert.Equal(t, c.code, code, name)
		assert.Equal(t, c.body, body, name)
		assert.EqualValues(t, c.calls, c.backend.calls.Load(), name)
	}
}

func TestReverseProxyDistrustsAnInboundKey(t *testing.T) {
	// With no body and on a reused connection, net/http alone would repeat this.
	backend := serve(t, reply(200, ""), abort)
	proxy := proxyTo(t, backend, nil)
	statusOf(t, http.DefaultTransport, http.MethodGet, proxy, nil)
	assert.Equal(t, 502, statusOf(t, http.DefaultTransport, http.MethodPost, proxy, nil, "Idempotency-Key", "1", "X-Idempotency-Key", "1"))
	assert.EqualValues(t, 2, backend.calls.Load())

	backend = serve(t, func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(t, "1", r.Header.Get("Idempotency-Key"))
		w.WriteHeader(http.StatusInternalServerError)
	})
	proxy = proxyTo(t, backend, KeyForwardingTransport())
	assert.Equal(t, 500, statusOf(t, http.DefaultTransport, http.MethodPost, proxy, strings.NewReader("abc"), "Idempotency-Key", "1"))
	assert.EqualValues(t, 1, backend.calls.Load())
}
