package httpretry_test

import (
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestHTTP2Faults(t *testing.T) {
	for name, c := range map[string]struct {
		answer func(h2)
		want   repeats
	}{
		"REFUSED_STREAM":           {resetStream(refusedStream), always},
		"PROTOCOL_ERROR":           {resetStream(protocolError), idempotent},
		"INTERNAL_ERROR":           {resetStream(internalError), idempotent},
		"GOAWAY before the stream": {func(c h2) { c.frame(frameGoAway, 0, 0, words(0, noError)) }, always},
		"GOAWAY with an error":     {func(c h2) { c.frame(frameGoAway, 0, 0, words(0, internalError)) }, always},
		"GOAWAY after the stream": {func(c h2) {
			c.frame(frameGoAway, 0, 0, append(words(c.stream, noError), "stream error: ; REFUSED_STREAM"...))
			_ = c.Conn.(*net.TCPConn).CloseWrite()
		}, idempotent},
		"connection closed": {func(c h2) { _ = c.Close() }, idempotent},
		"connection reset":  {func(c h2) { reset(c.Conn); _ = c.Close() }, idempotent},
		"connection error":  {func(c h2) { c.frame(frameData, 0, 0, nil) }, idempotent},
		"ping unanswered":   {func(h2) {}, idempotent},
		"header timeout":    {func(h2) {}, idempotent},
	} {
		t.Run(name, func(t *testing.T) {
			addr, _ := listen(t, speakH2(c.answer))
			base := h2Base(t)
			switch name {
			case "ping unanswered":
				base.HTTP2 = &http.HTTP2Config{SendPingTimeout: 30 * ms, PingTimeout: 30 * ms}
			case "header timeout":
				base.ResponseHeaderTimeout = 30 * ms
			}
			assert.Equal(t, c.want, repeatsThrough(t, base, "http://"+addr))
		})
	}
}

// Go 1.26 repeats a request after PROTOCOL_ERROR if it has a GetBody.
func TestNetHTTPIsGivenNoMeansToRepeatAWrite(t *testing.T) {
	var received atomic.Int32
	addr, _ := listen(t, speakH2(func(c h2) {
		received.Add(1)
		resetStream(protocolError)(c)
	}))
	require.Error(t, do(httpretry.NewTransport(h2Base(t), noDelay), request(t.Context(), http.MethodPost, "http://"+addr, streamOf("abc"))).err)
	assert.EqualValues(t, 1, received.Load())
}

func TestARefusalAfterAnEarlierTryProvesNothing(t *testing.T) {
	addr, conns := listen(t,
		speakH2(func(c h2) { c.frame(frameGoAway, 0, 0, words(0, noError)) }),
		speakH2(func(c h2) { c.frame(frameGoAway, 0, 0, words(0, internalError)) }))
	require.Error(t, do(httpretry.NewTransport(h2Base(t), noDelay), request(t.Context(), http.MethodPost, "http://"+addr, strings.NewReader("abc"))).err)
	assert.EqualValues(t, 2, conns.Load(), "net/http's two tries, and none of ours")
}

func TestASilentHTTP2ConnectionIsLeft(t *testing.T) {
	for _, ours := range []bool{true, false} {
		addr, conns := listen(t, speakH2(func(h2) {}), speakH2(h2.ok))
		base, timeout := h2Base(t), httpretry.AttemptTimeout(150*ms)
		if !ours {
			base.ResponseHeaderTimeout, timeout = 150*ms, httpretry.Option{}
		}
		rt := httpretry.NewTransport(base, noDelay, timeout)
		for range 2 {
			assert.Equal(t, 200, do(rt, request(t.Context(), http.MethodGet, "http://"+addr, nil)).status)
		}
		assert.EqualValues(t, 2, conns.Load())
	}
}

// Leaving a user's connection retires it under the requests that were about to use it.
func TestAWriteOutlivesTheConnectionThatItWasGiven(t *testing.T) {
	s := serve(t, http2, echo)
	require.NoError(t, do(s.base, getAt(t.Context(), s.URL)).err)
	retire := sync.OnceFunc(func() {
		last := getAt(t.Context(), s.URL)
		last.Close = true
		assert.NoError(t, do(s.base, last).err)
	})
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { retire() }})
	got := do(s.transport(), request(ctx, http.MethodPost, s.URL, streamOf("abc")))
	assert.Equal(t, "abc", got.body, got.err)
	assert.EqualValues(t, 3, s.calls.Load())
}
