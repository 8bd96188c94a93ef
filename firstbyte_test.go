package httpretry_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

var awaitFirstByte = httpretry.AwaitFirstByte(true)

// dripping sends its headers at once, and each piece of its body a gap after the last.
func dripping(mediaType string, gap time.Duration, pieces ...string) httpmock.Responder {
	return func(req *http.Request) (*http.Response, error) {
		pr, pw := io.Pipe()
		go func() {
			for _, piece := range pieces {
				select {
				case <-time.After(gap):
					_, _ = io.WriteString(pw, piece)
				case <-req.Context().Done():
					_ = pw.CloseWithError(req.Context().Err())
				}
			}
			_ = pw.Close()
		}()
		return &http.Response{StatusCode: 200, ContentLength: -1, Header: header("Content-Type", mediaType), Body: pr}, nil
	}
}

func TestAFailureBeforeTheFirstByteIsTheAttempts(t *testing.T) {
	headersThen := func(then http.HandlerFunc) http.HandlerFunc {
		return consumed(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			flush(w)
			then(w, r)
		})
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, c := range map[string]struct {
			fault http.HandlerFunc
			opt   httpretry.Option
		}{
			"a break":        {abort, httpretry.Option{}},
			"AttemptTimeout": {stall, httpretry.AttemptTimeout(500 * ms)},
			"StallTimeout":   {stall, httpretry.StallTimeout(500 * ms)},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				post := func(opts ...httpretry.Option) outcome {
					s := serve(t, p, headersThen(c.fault), echo)
					return do(s.transport(awaitFirstByte, c.opt, httpretry.Options(opts...)), request(t.Context(), http.MethodPost, s.URL, strings.NewReader("abc")))
				}
				assert.Equal(t, outcome{status: 200, attempts: 2, body: "abc"}, post(httpretry.Idempotent(true)))
				got := post()
				require.Error(t, got.err, "a write is not repeated")
				assert.Zero(t, got.status)
			})
		}
	})
}

func TestAwaitFirstByteLeavesHealthyResponsesAlone(t *testing.T) {
	for name, c := range map[string]struct {
		answer httpmock.Responder
		want   outcome
	}{
		"a long stream":     {dripping("text/event-stream", 900*ms, "a", "b", "c"), outcome{status: 200, body: "abc"}},
		"an empty body":     {withBody(200, ""), outcome{status: 200}},
		"a large body":      {withBody(200, randomText(1, mib)), outcome{status: 200, body: randomText(1, mib)}},
		"a later break":     {cutAtFour(), outcome{status: 200, body: "0123", err: errReset}},
		"a broken 404 page": {part(404, 10, "", errReset), outcome{status: 404, err: errReset}},
	} {
		virtual(t, name, func(t *testing.T) {
			c.want.attempts = 1
			assertOutcome(t, c.want, do(httpretry.NewTransport(script(c.answer), awaitFirstByte, httpretry.AttemptTimeout(sec)), get(t.Context())))
		})
	}
	for name, attempts := range map[string]int{"a conversation": 4, "a conversation with no retries": 1} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, http2, duplexEcho)
			pr, pw := io.Pipe()
			defer time.AfterFunc(10*sec, func() { _ = pw.Close() }).Stop()
			resp, err := s.transport(awaitFirstByte, httpretry.MaxAttempts(attempts)).RoundTrip(request(t.Context(), http.MethodPost, s.URL, pr))
			require.NoError(t, err)
			converse(t, pw, resp)
		})
	}
	virtual(t, "a cancellation", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(sec, cancel)
		m := script(dripping("text/event-stream", time.Hour, "a"))
		require.ErrorIs(t, do(httpretry.NewTransport(m, awaitFirstByte), get(ctx)).err, context.Canceled)
		assert.Equal(t, 1, m.calls())
	})
}

func TestARulePeeksAtTheFirstEventWithNoDelay(t *testing.T) {
	overloaded := httpretry.Classify(func(e httpretry.Event) (httpretry.Verdict, time.Duration) {
		if bytes.Contains(e.Peek(1024), []byte("overloaded_error")) {
			return httpretry.Rejected, 0
		}
		return httpretry.Abstain, 0
	})
	const gap = 100 * ms
	for name, c := range map[string]struct {
		mediaType        string
		refusal, healthy []string
	}{
		"events":                  {"text/event-stream", []string{"data: overloaded_error\n\n"}, []string{"data: 1\n\n", "data: 2\n\n"}},
		"events with CRLF":        {"Text/Event-Stream; charset=utf-8", []string{"data: overloaded_error\r\n\r\n"}, []string{"data: 1\r\n\r\n", "data: 2\r\n\r\n"}},
		"an event in pieces":      {"text/event-stream", []string{"event: error\n", "data: over", "loaded_error\n\n"}, []string{"data: 1\n\n", "data: 2\n\n"}},
		"an event after comments": {"text/event-stream", []string{": wait\n\n", ":\n\n", "data: overloaded_error\n\n"}, []string{": hi\ndata: 1\n\n", "data: 2\n\n"}},
		"lines of JSON":           {"application/x-ndjson", []string{"\"overloaded_error\"\n"}, []string{"1\n", "2\n"}},
	} {
		virtual(t, name, func(t *testing.T) {
			m, began := script(dripping(c.mediaType, gap, c.refusal...), dripping(c.mediaType, gap, c.healthy...)), time.Now()
			rt := httpretry.NewTransport(m, awaitFirstByte, overloaded, noDelay, httpretry.AttemptTimeout(sec))
			resp, err := rt.RoundTrip(request(t.Context(), http.MethodPost, mockURL, nil))
			assert.Equal(t, time.Duration(len(c.refusal)+1)*gap, time.Since(began))
			assert.Equal(t, outcome{status: 200, attempts: 2, body: strings.Join(c.healthy, "")}, read(resp, err))
		})
	}
	virtual(t, "an overload is waited out as a 529 is", func(t *testing.T) {
		base := roundTripper(during(10*sec, dripping("text/event-stream", gap, "data: overloaded_error\n\n")))
		assert.Equal(t, "OK", do(httpretry.NewTransport(base, awaitFirstByte, overloaded), request(t.Context(), http.MethodPost, mockURL, nil)).body)
	})
}

func TestARefusalAfterTheHeadersIsNoProofThatAWriteWasNotSent(t *testing.T) {
	for name, opt := range map[string]httpretry.Option{"AwaitFirstByte": awaitFirstByte, "BufferResponse": httpretry.BufferResponse(kib)} {
		t.Run(name, func(t *testing.T) {
			addr, _ := listen(t, speakH2(func(c h2) {
				c.frame(frameHeaders, flagEndHeaders, c.stream, []byte{0x88}) // :status 200
				time.Sleep(50 * ms)
				resetStream(refusedStream)(c)
			}))
			assert.Equal(t, idempotent, repeatsThrough(t, h2Base(t), "http://"+addr, opt))
		})
	}
}
