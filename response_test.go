package httpretry_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

const (
	digits    = "0123456789"
	longAgo   = "Tue, 05 Jan 2021 11:00:00 GMT"
	aSecOn    = "Tue, 05 Jan 2021 11:00:01 GMT"
	twoSecsOn = "Tue, 05 Jan 2021 11:00:02 GMT"
)

// part is a response that promises length bytes and gives text and then end.
func part(code int, length int64, text string, end error, headers ...string) httpmock.Responder {
	return func(*http.Request) (*http.Response, error) {
		body := &stream{Reader: io.MultiReader(strings.NewReader(text), iotest.ErrReader(end))}
		return &http.Response{StatusCode: code, ContentLength: length, Header: header(headers...), Body: body}, nil
	}
}

func cutAtFour(headers ...string) httpmock.Responder {
	return part(200, 10, "0123", errReset, headers...)
}

func rest(contentRange, text string, headers ...string) httpmock.Responder {
	return part(206, -1, text, io.EOF, append(headers, "Content-Range", contentRange)...)
}

func TestWhatIsResumed(t *testing.T) {
	tag := []string{"ETag", `"1"`}
	var none httpretry.Option
	for name, c := range map[string]struct {
		headers []string
		opt     httpretry.Option
		ifRange string // empty if it is not resumed
	}{
		"strong ETag":        {tag, none, `"1"`},
		"ETag and date":      {append(tag, "Last-Modified", longAgo, "Date", twoSecsOn), none, `"1"`},
		"date":               {[]string{"Last-Modified", longAgo, "Date", twoSecsOn}, none, longAgo},
		"own gzip":           {append(tag, "Content-Encoding", "gzip"), none, `"1"`},
		"no validator":       {nil, none, ""},
		"weak ETag":          {[]string{"ETag", `W/"1"`, "Last-Modified", longAgo, "Date", twoSecsOn}, none, ""},
		"fresh date":         {[]string{"Last-Modified", longAgo, "Date", aSecOn}, none, ""},
		"ETag, fresh date":   {append(tag, "Last-Modified", longAgo, "Date", aSecOn), none, ""},
		"no Date":            {[]string{"Last-Modified", longAgo}, none, ""},
		"gzip with a date":   {[]string{"Last-Modified", longAgo, "Date", twoSecsOn, "Content-Encoding", "gzip"}, none, ""},
		"no ranges":          {append(tag, "Accept-Ranges", "None"), none, ""},
		"event stream":       {append(tag, "Content-Type", "Text/Event-Stream; charset=utf-8"), none, ""},
		"switched off":       {tag, httpretry.Resume(false), ""},
		"MaxAttempts(1)":     {tag, httpretry.MaxAttempts(1), ""},
		"declared a mutator": {tag, httpretry.Idempotent(false), ""},
	} {
		t.Run(name, func(t *testing.T) {
			m := script(cutAtFour(c.headers...), rest("bytes 4-9/10", "456789", c.headers...))
			req := get(t.Context())
			resp, err := httpretry.NewTransport(m, noDelay, c.opt).RoundTrip(req)
			require.NoError(t, err)
			if c.ifRange == "" {
				assert.IsType(t, new(stream), resp.Body, "it is not wrapped")
				assert.Equal(t, outcome{200, 1, "0123", errReset}, read(resp, nil))
				return
			}
			assert.Equal(t, outcome{200, 1, digits, nil}, read(resp, nil))
			assert.Equal(t, header("Range", "bytes=4-", "If-Range", c.ifRange), m.reqs[1].Header)
			assert.Empty(t, req.Header)
		})
	}
}

func TestNeverASplice(t *testing.T) {
	tag := []string{"ETag", `"1"`}
	for name, second := range map[string]httpmock.Responder{
		"200":             withBody(200, digits, tag...),
		"200, changed":    withBody(200, "abcdefghij", "ETag", `"2"`),
		"404":             status(404),
		"416":             status(416, "Content-Range", "bytes */4", "ETag", `"1"`),
		"another ETag":    rest("bytes 4-9/10", "efghij", "ETag", `"2"`),
		"a weak ETag":     rest("bytes 4-9/10", "efghij", "ETag", `W/"1"`),
		"no ETag":         rest("bytes 4-9/10", "efghij"),
		"another date":    rest("bytes 4-9/10", "efghij", "ETag", `"1"`, "Last-Modified", aSecOn),
		"another start":   rest("bytes 3-9/10", "3456789", tag...),
		"another total":   rest("bytes 4-10/11", "efghijk", tag...),
		"no total":        rest("bytes 4-9/*", "efghij", tag...),
		"junk range":      rest("bytes 4-", "efghij", tag...),
		"empty range":     rest("bytes */10", "efghij", tag...),
		"another coding":  rest("bytes 4-9/10", "efghij", "ETag", `"1"`, "Content-Encoding", "br"),
		"another length":  part(206, 10, digits, io.EOF, "ETag", `"1"`, "Content-Range", "bytes 4-9/10"),
		"lasting 503":     status(503),
		"lasting failure": fail(io.EOF),
		"final failure":   fail(io.ErrClosedPipe),
	} {
		t.Run(name, func(t *testing.T) {
			var seen events
			m := script(cutAtFour("ETag", `"1"`, "Last-Modified", longAgo, "Date", twoSecsOn), second)
			got := do(httpretry.NewTransport(m, noDelay, seen.option()), get(t.Context()))
			assert.Equal(t, "0123", got.body)
			require.ErrorIs(t, got.err, errReset)
			require.NotErrorIs(t, got.err, io.EOF)
			require.Len(t, seen.giveUps, 1)
			assert.True(t, seen.retries[0].Resuming && seen.giveUps[0].Resuming)
			assert.LessOrEqual(t, m.calls(), 4)
		})
	}
}

func TestAResumeThatAnInnerTransportGaveUpOnIsNoContinuation(t *testing.T) {
	for name, second := range map[string]httpmock.Responder{"status": status(503), "error": fail(io.EOF)} {
		t.Run(name, func(t *testing.T) {
			m := script(cutAtFour("ETag", `"1"`), second)
			inner := httpretry.NewTransport(m, noDelay, httpretry.Resume(false))
			got := do(httpretry.NewTransport(middleware(inner), noDelay), get(t.Context()))
			assert.Equal(t, "0123", got.body)
			require.ErrorIs(t, got.err, errReset)
			require.NotErrorIs(t, got.err, io.EOF)
			assert.Equal(t, 1+4, m.calls(), "the inner one's attempts, and no more")
		})
	}
}

func TestOddButSoundResumes(t *testing.T) {
	tag := []string{"ETag", `"1"`}
	for name, answers := range map[string][]httpmock.Responder{
		"clean EOF too soon": {part(200, 10, "0123", io.EOF, tag...), rest("BYTES 4-9 / 10", "456789", tag...)},
		"in pieces":          {cutAtFour(tag...), rest("bytes 4-5/10", "45", tag...), rest("bytes 6-9/10", "6789", tag...)},
		"surplus bytes":      {cutAtFour(tag...), rest("bytes 4-5/10", "45xx", tag...), rest("bytes 6-9/10", "6789xx", tag...)},
		"through a 503":      {cutAtFour(tag...), status(503), rest("bytes 4-9/10", "456789", tag...)},
		"unknown length":     {part(200, -1, "0123", errReset, tag...), rest("bytes 4-9/10", "45", tag...), rest("bytes 6-9/10", "6789", tag...)},
		"only the end lost":  {part(200, -1, digits, errReset, tag...), status(416, "Content-Range", "bytes */10", "ETag", `"1"`)},
		"reset at the end":   {part(200, 10, digits, errReset, tag...)},
		"200 from the start": {part(200, 10, "", errReset, tag...), part(200, 10, digits, io.EOF, tag...)},
	} {
		m := script(answers...)
		assert.Equal(t, outcome{200, 1, digits, nil}, do(httpretry.NewTransport(m, noDelay), get(t.Context())), name)
		assert.Len(t, answers, m.calls(), name)
	}
}

func TestResumingLeavesMiddlewaresWorkAlone(t *testing.T) {
	errChecksum := errors.New("checksum mismatch")
	m := script(part(200, 10, digits, errChecksum, "ETag", `"1"`), part(200, 4, digits, io.EOF, "ETag", `"1"`))
	rt := httpretry.NewTransport(m)
	assert.Equal(t, outcome{200, 1, digits, errChecksum}, do(rt, get(t.Context())))
	assert.Equal(t, outcome{200, 1, digits, nil}, do(rt, get(t.Context())), "expanded past its ContentLength")
	assert.Equal(t, 2, m.calls())
}

func TestOnlyFruitlessResumesCount(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		answers := []httpmock.Responder{part(200, 10, "0", errReset, "ETag", `"1"`)}
		for i := 1; i < 9; i++ {
			answers = append(answers, status(503), rest(fmt.Sprintf("bytes %d-9/10", i), digits[i:i+1], "ETag", `"1"`))
		}
		m := script(append(answers, rest("bytes 9-9/10", "", "ETag", `"1"`))...)
		got := do(httpretry.NewTransport(m, httpretry.MaxElapsed(sec)), get(t.Context()))
		assert.Equal(t, digits[:9], got.body)
		var failure *httpretry.Error
		require.ErrorAs(t, got.err, &failure)
		assert.Equal(t, httpretry.ReasonAttempts, failure.Reason)
		assert.Equal(t, len(answers)+3, m.calls())
		assert.Greater(t, time.Since(m.began), 2*sec, "MaxElapsed starts again at each break")
	})
}

func TestTheCallersOwnRange(t *testing.T) {
	for name, c := range map[string]struct {
		query   string
		headers []string
		resumed bool
	}{
		"plain":          {"", []string{"Range", "bytes=2-7"}, true},
		"not signed":     {"", []string{"Range", "bytes=2-7", "Authorization", "AWS4-HMAC-SHA256 SignedHeaders=host, Signature=orange"}, true},
		"several ranges": {"", []string{"Range", "bytes=2-4,5-7"}, false},
		"vendor's range": {"", []string{"X-Ms-Range", "bytes=2-7"}, false},
		"AWS":            {"", []string{"Range", "bytes=2-7", "Authorization", "AWS4-HMAC-SHA256 SignedHeaders=host;range, Signature=1"}, false},
		"presigned":      {"?X-Amz-SignedHeaders=host%3Brange&a=b", []string{"Range", "bytes=2-7"}, false},
		"Azure":          {"", []string{"Range", "bytes=2-7", "Authorization", "SharedKey a:b"}, false},
		"RFC 9421":       {"", []string{"Range", "bytes=2-7", "Signature-Input", `sig=("@method" "range")`}, false},
	} {
		m := script(part(206, 6, "23", errReset, "ETag", `"1"`, "Content-Range", "bytes 2-7/10"), rest("bytes 4-9/10", "456789", "ETag", `"1"`))
		got := do(httpretry.NewTransport(m, noDelay), request(t.Context(), http.MethodGet, mockURL+c.query, nil, c.headers...))
		if c.resumed {
			assert.Equal(t, outcome{206, 1, "234567", nil}, got, name)
			assert.Equal(t, "bytes=4-7", m.reqs[1].Header.Get("Range"), name)
		} else {
			assert.Equal(t, outcome{206, 1, "23", errReset}, got, name)
		}
	}
}

func TestTheWholeResourceIsNoContinuationOfARange(t *testing.T) {
	m := script(part(206, 4, "", errReset, "ETag", `"1"`, "Content-Range", "bytes 0-3/*"), part(200, -1, digits, io.EOF, "ETag", `"1"`))
	got := do(httpretry.NewTransport(m, noDelay), request(t.Context(), http.MethodGet, mockURL, nil, "Range", "bytes=0-3"))
	assert.Empty(t, got.body)
	require.ErrorIs(t, got.err, errReset)
}

// cutter passes on a number of bytes and then calls end.
type cutter struct {
	http.ResponseWriter
	left int
	end  func()
}

func (c *cutter) Write(p []byte) (int, error) {
	n, err := c.ResponseWriter.Write(p[:min(len(p), c.left)])
	if c.left -= n; n < len(p) {
		flush(c.ResponseWriter)
		c.end()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func content(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Unix(1e9, 0), strings.NewReader(text))
	}
}

func cutAfter(n int, end, h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { h(&cutter{w, n, func() { end(w, r) }}, r) }
}

func TestBrokenDownloadsOnTheWire(t *testing.T) {
	text := randomText(1, mib)
	eachProtocol(t, func(t *testing.T, p protocol) {
		t.Run("cut many times", func(t *testing.T) {
			s := serve(t, p, cutAfter(50*kib, abort, content(text)))
			got := do(s.transport(), request(t.Context(), http.MethodGet, s.URL, nil))
			require.NoError(t, got.err)
			assert.True(t, got.body == text && s.calls.Load() > 20)
		})
		t.Run("silent halfway", func(t *testing.T) {
			s := serve(t, p, cutAfter(mib/2, stall, content(text)), content(text))
			got := do(s.transport(httpretry.StallTimeout(150*ms)), request(t.Context(), http.MethodGet, s.URL, nil))
			require.NoError(t, got.err)
			assert.True(t, got.body == text && s.calls.Load() > 1)
		})
		t.Run("gzipped", func(t *testing.T) {
			s := serve(t, p, cutAfter(50*kib, abort, func(w http.ResponseWriter, _ *http.Request) {
				w.Header()["Etag"], w.Header()["Content-Encoding"] = []string{`"1"`}, []string{"gzip"}
				_, _ = io.WriteString(gzip.NewWriter(w), text)
			}))
			got := do(s.transport(), request(t.Context(), http.MethodGet, s.URL, nil))
			require.Error(t, got.err)
			assert.True(t, strings.HasPrefix(text, got.body) && s.calls.Load() == 1)
		})
		for name, c := range map[string]struct {
			first, second http.HandlerFunc
			delay         time.Duration
		}{
			"Close ends a Read":    {stall, abort, 0},
			"Close ends a wait":    {abort, abort, time.Hour},
			"Close ends a request": {abort, stall, 0},
		} {
			t.Run(name, func(t *testing.T) {
				s := serve(t, p, cutAfter(kib, c.first, content(text)), c.second)
				resp, err := s.transport(httpretry.Delay(httpretry.Constant(c.delay))).RoundTrip(request(t.Context(), http.MethodGet, s.URL, nil))
				require.NoError(t, err)
				time.AfterFunc(50*ms, func() { _ = resp.Body.Close() })
				require.Error(t, read(resp, nil).err)
				assert.LessOrEqual(t, s.calls.Load(), int32(2))
			})
		}
	})
}

// silence blocks until the context ends.
type silence struct{ ctx context.Context }

func (s silence) Read([]byte) (int, error) {
	<-s.ctx.Done()
	return 0, s.ctx.Err()
}

// moodyOrigin serves a resource that changes, over a link that cuts and stalls.
type moodyOrigin struct {
	rng            *rand.Rand
	seed, size     int
	ignoresIfRange bool
	datesOnly      bool
	version        int
}

func (o *moodyOrigin) text() string { return randomText(o.seed*16+o.version, o.size) }

func (o *moodyOrigin) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Header.Get("Range") != "" && o.rng.IntN(12) == 0 {
		o.version++
	}
	if req = req.Clone(req.Context()); o.ignoresIfRange {
		req.Header.Del("If-Range")
	}
	w := httptest.NewRecorder()
	if w.Header().Set("Date", twoSecsOn); !o.datesOnly {
		w.Header().Set("ETag", strconv.Quote(strconv.Itoa(o.version)))
	}
	http.ServeContent(w, req, "", time.Unix(1e9+int64(o.version), 0), strings.NewReader(o.text()))
	resp := w.Result()
	if fault := o.rng.IntN(5); fault < 3 {
		end := []io.Reader{iotest.ErrReader(errReset), new(bytes.Reader), silence{req.Context()}}[fault]
		resp.Body = io.NopCloser(io.MultiReader(io.LimitReader(resp.Body, o.rng.Int64N(resp.ContentLength)), end))
	} else if fault == 3 && req.Header.Get("Range") != "" {
		return status(503)(req)
	}
	return resp, nil
}

func TestRandomDownloadsGiveExactBytesOrAnError(t *testing.T) {
	virtual(t, "", func(t *testing.T) {
		whole, failed := 0, 0
		for seed := range 1000 {
			rng := rand.New(rand.NewPCG(uint64(seed), 0))
			origin := &moodyOrigin{rng: rng, seed: seed, size: 1 + rng.IntN(20*kib), ignoresIfRange: seed%2 == 0, datesOnly: seed%3 == 0}
			want := origin.text()
			got := do(httpretry.NewTransport(origin, httpretry.StallTimeout(sec)), get(t.Context()))
			require.True(t, strings.HasPrefix(want, got.body), "seed %d: wrong bytes", seed)
			require.Equal(t, got.body == want, got.err == nil, "seed %d: %v", seed, got.err)
			if got.err == nil {
				whole++
			} else {
				failed++
			}
		}
		assert.Greater(t, whole, 600)
		assert.Greater(t, failed, 100)
	})
}

func TestStallTimeout(t *testing.T) {
	rt := httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 200, Body: io.NopCloser(io.MultiReader(strings.NewReader("ab"), silence{r.Context()}))}, nil
	}), httpretry.StallTimeout(sec))
	virtual(t, "", func(t *testing.T) {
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
		s := serve(t, p, cutAfter(1, abort, reply(200)), cutAfter(1, stall, reply(200)), reply(200))
		rt := s.transport(httpretry.BufferResponse(kib), httpretry.StallTimeout(150*ms))
		assert.Equal(t, outcome{200, 3, "OK", nil}, do(rt, request(t.Context(), http.MethodGet, s.URL, nil)))
	})
}
