package httpretry_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

// Every attempt carries what the first did, whatever middleware does.

func TestABodyThatMiddlewareReplacedIsTheOneRetried(t *testing.T) {
	const secret, masked = "card=4242", "card=****"
	replacements := map[string]func(*http.Request){
		"by bytes":            func(r *http.Request) { r.Body = io.NopCloser(bytes.NewBufferString(masked)) },
		"by a stream":         func(r *http.Request) { r.Body = streamOf(masked) },
		"by one of no length": func(r *http.Request) { r.Body, r.ContentLength = streamOf(masked), -1 },
		"under a traced GetBody": func(r *http.Request) {
			r.Body, r.GetBody = streamOf(masked), func() (io.ReadCloser, error) { return streamOf(secret), nil }
		},
	}
	for name, replace := range replacements {
		for _, readFirst := range []int64{0, 3, 100} {
			t.Run(fmt.Sprintf("%s, %d bytes read", name, readFirst), func(t *testing.T) {
				m := script(ok)
				base := roundTripper(func(r *http.Request) (*http.Response, error) {
					if httpretry.AttemptOf(r) > 1 {
						return m.RoundTrip(r)
					}
					_, _ = io.CopyN(io.Discard, r.Body, readFirst)
					_ = r.Body.Close()
					return status(429)(r)
				})
				req := request(t.Context(), http.MethodPost, mockURL, strings.NewReader(secret))
				replace(req)
				do(httpretry.NewTransport(base, noDelay), req)
				assert.Equal(t, []string{masked}, m.bodies)
			})
		}
	}
}

func TestALongBodyIsRetriedThroughGetBodyOnlyIfThatIsTheSame(t *testing.T) {
	text := randomText(1, 2*mib)
	for name, c := range map[string]struct {
		sent     string
		attempts int
	}{
		"wrapped":          {text, 2},
		"its end replaced": {text[:len(text)-1] + "?", 1},
	} {
		t.Run(name, func(t *testing.T) {
			m, req := script(status(503), ok), request(t.Context(), http.MethodPut, mockURL, strings.NewReader(text))
			req.Body = streamOf(c.sent)
			assert.Equal(t, c.attempts, do(httpretry.NewTransport(m, noDelay), req).attempts)
			for _, body := range m.bodies {
				assertSameBytes(t, c.sent, body)
			}
		})
	}
}

func TestASignerThatReadsGetBodyDoesNotDisturbTheRetry(t *testing.T) {
	text := randomText(1, 100*kib)
	for name, attach := range bodyKinds {
		t.Run(name, func(t *testing.T) {
			m := script(status(503), status(503), ok)
			signer := roundTripper(func(r *http.Request) (*http.Response, error) {
				if r.GetBody != nil { // and sends a second copy, in case the two share a cursor
					signed, err := r.GetBody()
					require.NoError(t, err)
					assert.Equal(t, checksumOf(strings.NewReader(text)), checksumOf(signed))
					require.NoError(t, errors.Join(signed.Close(), r.Body.Close()))
					r = r.Clone(r.Context())
					r.Body, _ = r.GetBody()
				}
				return m.RoundTrip(r)
			})
			req := request(t.Context(), http.MethodPut, mockURL, nil)
			attach(t, req, text)
			assert.Equal(t, 3, do(httpretry.NewTransport(signer, noDelay), req).attempts)
			for _, body := range m.bodies {
				assertSameBytes(t, text, body)
			}
		})
	}
}

func TestARetryStartsFromTheRequestAsGiven(t *testing.T) {
	t.Run("whatever the base edits in place", func(t *testing.T) {
		var seen []string
		m := script(status(503), status(503), ok)
		vandal := roundTripper(func(r *http.Request) (*http.Response, error) {
			seen = append(seen, fmt.Sprint(r.Method, r.URL, r.Host, r.Header, r.ContentLength, checksumOf(r.Body)))
			r.Header["A"][0], r.Method, r.Host, r.URL.Path, r.ContentLength, r.Body = "edited", http.MethodPost, "edited", "/edited", 0, nil
			delete(r.Header, "Absent")
			return testkit.Stamp(m).RoundTrip(r)
		})
		req := request(t.Context(), http.MethodPut, mockURL+"?q", strings.NewReader("abc"), "A", "1", "A", "2")
		req.Header["Absent"] = nil
		for i := range 100 {
			req.Header.Set(fmt.Sprint("Many-", i), "x")
		}
		do(httpretry.NewTransport(vandal, noDelay), req)
		assert.Equal(t, []string{seen[0], seen[0], seen[0]}, seen)
	})
	t.Run("so that middleware decodes what it asked for", func(t *testing.T) {
		s := serve(t, http1, reply(503), testkit.Compress(reply(200)))
		got := do(httpretry.NewTransport(testkit.Gunzip(s.base), noDelay), request(t.Context(), http.MethodGet, s.URL, nil))
		assert.Equal(t, outcome{200, 2, "OK", nil}, got)
	})
	t.Run("so that a key added below makes nothing idempotent", func(t *testing.T) {
		m := script(status(502))
		keyer := roundTripper(func(r *http.Request) (*http.Response, error) {
			r.Header.Set("Idempotency-Key", strconv.Itoa(httpretry.AttemptOf(r)))
			return m.RoundTrip(r)
		})
		assert.Equal(t, 1, do(httpretry.NewTransport(keyer, noDelay), request(t.Context(), http.MethodPost, mockURL, nil)).attempts)
	})
}

func TestNoReadOutlivesAFailedCall(t *testing.T) {
	for name, c := range map[string]struct {
		protocol          protocol
		deadline, attempt time.Duration
	}{
		"deadline":               {http1, 50 * ms, 0},
		"AttemptTimeout":         {http1, time.Minute, 50 * ms},
		"AttemptTimeout, HTTP/2": {http2, time.Minute, 50 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serve(t, c.protocol, consumed(reply(200)))
			source := strings.NewReader(digits)
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			defer cancel()
			req := request(ctx, http.MethodPost, s.URL, slowReader{source, 300 * ms})
			require.Error(t, do(s.transport(httpretry.AttemptTimeout(c.attempt)), req).err)
			source.Reset(digits)
			time.Sleep(400 * ms)
			assert.Equal(t, len(digits), source.Len())
		})
	}
}

func TestTrailersThatTheBodySetsReachEveryAttempt(t *testing.T) {
	s := serve(t, http2, reply(429), consumed(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Trailer.Get("Sum")) }))
	req := request(t.Context(), http.MethodPost, s.URL, nil)
	req.Trailer = http.Header{"Sum": nil}
	req.Body = io.NopCloser(io.MultiReader(strings.NewReader("abc"), testkit.Reader(func([]byte) (int, error) {
		for until := time.Now().Add(50 * ms); time.Now().Before(until); runtime.Gosched() { // while the retry begins
			req.Trailer.Set("Sum", "123")
		}
		return 0, io.EOF
	})))
	assert.Equal(t, outcome{200, 2, "123", nil}, do(s.transport(), req))
}

func TestASourceIsOfferedAsMuchRoomAsNetHTTPOffers(t *testing.T) {
	const record, records = 1000, 200
	eachProtocol(t, func(t *testing.T, p protocol) {
		s, left := serve(t, p, consumed(reply(503)), checksum), records
		source := testkit.Reader(func(p []byte) (int, error) {
			if left == 0 {
				return 0, io.EOF
			}
			if len(p) < record {
				return 0, io.ErrShortBuffer
			}
			left--
			return copy(p, make([]byte, record)), nil
		})
		want := checksumOf(bytes.NewReader(make([]byte, record*records)))
		assert.Equal(t, outcome{200, 2, want, nil}, do(s.transport(), request(t.Context(), http.MethodPut, s.URL, source)))
	})
}

func TestAFileThatGrowsBeforeItIsReadIsRetried(t *testing.T) {
	f, m := tempFile(t, "abc"), script(ok)
	base := roundTripper(func(r *http.Request) (*http.Response, error) {
		if httpretry.AttemptOf(r) > 1 {
			return m.RoundTrip(r)
		}
		_, err := f.WriteAt([]byte("def"), 3)
		require.NoError(t, errors.Join(err, r.Body.Close()))
		return nil, errRefused
	})
	assert.Equal(t, 200, do(httpretry.NewTransport(base, noDelay), request(t.Context(), http.MethodPost, mockURL, f)).status)
	assert.Equal(t, []string{"abcdef"}, m.bodies)
}

func TestAFileShorterThanItsSizeGivesTheFirstResult(t *testing.T) {
	f, err := os.Open("/sys/devices/system/cpu/online")
	if err != nil {
		t.Skip("needs Linux's /sys")
	}
	got := do(httpretry.NewTransport(script(status(503), ok), noDelay), request(t.Context(), http.MethodPut, mockURL, f))
	assert.Equal(t, outcome{503, 1, "Service Unavailable", nil}, got)
}
