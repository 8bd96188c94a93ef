package httpretry_test

import (
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// Frame types, flags and error codes of RFC 9113.
const (
	frameData, frameHeaders, frameReset, frameSettings, frameGoAway = 0, 1, 3, 4, 7
	flagEndStream, flagEndHeaders                                   = 1, 4
	noError, protocolError, internalError, refusedStream            = 0, 1, 2, 7
)

// h2 is just enough of an HTTP/2 server to misbehave.
type h2 struct {
	net.Conn
	stream uint32
}

func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = binary.BigEndian.AppendUint32(b, v)
	}
	return b
}

func (c h2) frame(kind, flags byte, stream uint32, payload []byte) {
	head := append(words(uint32(len(payload))<<8|uint32(kind)), flags)
	_, _ = c.Write(append(append(head, words(stream)...), payload...))
}

func (c h2) ok() { c.frame(frameHeaders, flagEndStream|flagEndHeaders, c.stream, []byte{0x88}) } // :status 200

func resetStream(code uint32) func(h2) {
	return func(c h2) { c.frame(frameReset, 0, c.stream, words(code)) }
}

// speakH2 calls answer at the end of each request.
func speakH2(answer func(h2)) func(net.Conn) {
	return func(conn net.Conn) {
		c := h2{Conn: conn}
		_, _ = io.CopyN(io.Discard, conn, 24) // the preface
		c.frame(frameSettings, 0, 0, nil)
		for head := make([]byte, 9); ; {
			if _, err := io.ReadFull(conn, head); err != nil {
				return
			}
			_, _ = io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(head)>>8))
			if c.stream = binary.BigEndian.Uint32(head[5:]); (head[3] == frameData || head[3] == frameHeaders) && head[4]&flagEndStream != 0 {
				answer(c)
			}
		}
	}
}

func h2Base(t *testing.T) *http.Transport {
	t.Helper()
	base := newBase(t)
	base.Protocols = new(http.Protocols)
	base.Protocols.SetUnencryptedHTTP2(true)
	return base
}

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
