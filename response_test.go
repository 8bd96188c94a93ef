package httpretry_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

func TestStallTimeout(t *testing.T) {
	rt := httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 200, Body: io.NopCloser(io.MultiReader(strings.NewReader("ab"), silence{r.Context()}))}, nil
	}), httpretry.StallTimeout(sec))
	synctest.Test(t, func(t *testing.T) {
		resp, err := rt.RoundTrip(get(t.Context()))
		require.NoError(t, err)
		for range 2 {
			time.Sleep(time.Hour) // a slow caller is no stall
			_, err = resp.Body.Read(make([]byte, 1))
			require.NoError(t, err)
		}
		began := time.Now()
		err = read(resp, nil).err
		assert.Equal(t, sec, time.Since(began))
		assert.True(t, os.IsTimeout(err), err)
		require.NotErrorIs(t, err, context.Canceled)
	})
}

func TestBufferResponse(t *testing.T) {
	whole := part(200, 10, digits, io.EOF)
	for name, c := range map[string]struct {
		method string
		first  httpmock.Responder
		want   outcome
	}{
		"a break is retried":  {"GET", cutAtFour(), outcome{200, 2, digits, nil}},
		"of unknown length":   {"GET", part(200, -1, digits, errReset), outcome{200, 2, digits, nil}},
		"not for a POST":      {"POST", cutAtFour(), outcome{err: errReset}},
		"a refusal stays one": {"POST", part(429, 10, "", errReset), outcome{200, 2, digits, nil}},
		"known to be larger":  {"GET", part(200, 11, "0123", errReset), outcome{200, 1, "0123", errReset}},
		"found to be larger":  {"GET", part(200, -1, digits+digits, io.EOF), outcome{200, 1, digits + digits, nil}},
		"an event stream":     {"GET", part(200, -1, "0123", errReset, "Content-Type", "text/event-stream"), outcome{200, 1, "0123", errReset}},
	} {
		rt := httpretry.NewTransport(script(c.first, whole), noDelay, httpretry.BufferResponse(10))
		assert.Equal(t, c.want, do(rt, request(t.Context(), c.method, mockURL, nil)), name)
	}

	eachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, testkit.Cut(1, abort, reply(200)), testkit.Cut(1, stall, reply(200)), reply(200))
		rt := s.transport(httpretry.BufferResponse(kib), httpretry.StallTimeout(150*ms))
		assert.Equal(t, outcome{200, 3, "OK", nil}, do(rt, request(t.Context(), http.MethodGet, s.URL, nil)))
	})
}

func TestAChunkThatArrivesSlowlyIsNoStall(t *testing.T) {
	t.Parallel()
	addr, _ := listen(t, afterRequest(func(conn net.Conn) {
		say("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n32000\r\n")(conn)
		for range 200 {
			_, _ = conn.Write(make([]byte, kib))
			time.Sleep(10 * ms)
		}
		say("\r\n0\r\n\r\n")(conn)
	}))
	resp, err := httpretry.NewTransport(newBase(t), httpretry.StallTimeout(sec)).RoundTrip(request(t.Context(), http.MethodGet, "http://"+addr, nil))
	require.NoError(t, err)
	_, err = io.ReadFull(resp.Body, make([]byte, 200*kib))
	require.NoError(t, errors.Join(err, resp.Body.Close()))
}

func TestBufferResponseHandsOverAtOnce(t *testing.T) {
	buffered := httpretry.BufferResponse(kib)
	t.Run("a 304 with a length", func(t *testing.T) {
		addr, _ := listen(t, speakH2(func(c h2) {
			c.frame(frameHeaders, flagEndStream|flagEndHeaders, c.stream, []byte{0x8b, 0x0f, 0x0d, 1, '5'}) // 304, content-length: 5
		}))
		resp, err := httpretry.NewTransport(h2Base(t), buffered).RoundTrip(request(t.Context(), http.MethodGet, "http://"+addr, nil))
		require.NoError(t, err)
		assert.Equal(t, 304, read(resp, nil).status)
		assert.Equal(t, 1, httpretry.Attempts(resp))
	})
	t.Run("a duplex stream under MaxAttempts(1)", func(t *testing.T) {
		s := serve(t, http2, duplexEcho)
		pr, pw := io.Pipe()
		resp, err := s.transport(buffered, httpretry.MaxAttempts(1)).RoundTrip(request(t.Context(), http.MethodPost, s.URL, pr))
		require.NoError(t, err)
		converse(t, pw, resp)
	})
}

func TestBufferingAResponseThatAnInnerTransportIsStillReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := randomText(1, 10*kib)
		base := roundTripper(func(*http.Request) (*http.Response, error) {
			body := io.MultiReader(strings.NewReader(text[:5]), slowReader{strings.NewReader(text[5:]), 1300 * ms})
			return &http.Response{StatusCode: 200, ContentLength: -1, Body: io.NopCloser(body)}, nil
		})
		inner := httpretry.NewTransport(base, peekInto(new([]byte), 100))
		assertOutcome(t, outcome{200, 1, text, nil}, do(httpretry.NewTransport(testkit.Clone(inner), httpretry.BufferResponse(mib)), get(t.Context())))
	})
}
