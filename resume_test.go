package httpretry_test

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

const (
	longAgo   = "Tue, 05 Jan 2021 11:00:00 GMT"
	aSecOn    = "Tue, 05 Jan 2021 11:00:01 GMT"
	twoSecsOn = "Tue, 05 Jan 2021 11:00:02 GMT"
)

func ignoring(name string, h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del(name)
		h(w, r)
	}
}

// onRange answers requests for a range in another way.
func onRange(ranged, h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Range") != "" {
			ranged(w, r)
		} else {
			h(w, r)
		}
	}
}

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return b.String()
}

// healing is how a download that is cut ends.
type healing string

const (
	byRange  healing = "healed by a range"
	byRepeat healing = "healed by a repeat"
	notAtAll healing = "an error"
)

func TestKindsOfDownload(t *testing.T) {
	const size, cut = 200 * kib, 120 * kib
	text, other := randomText(1, size), randomText(2, size)
	zeros, records := string(make([]byte, size)), strings.Repeat(randomText(3, 1000), size/1000)
	tagged, weak := file(text, strongTag...), []string{"ETag", `W/"1"`}
	zipped := []string{"Accept-Encoding", "gzip"}
	errCapped := errors.New("too large")
	capped := testkit.Filter(func(_ *http.Response, r io.Reader) io.Reader {
		return io.MultiReader(io.LimitReader(r, cut/2), testkit.Reader(func([]byte) (int, error) { return 0, errCapped }))
	})
	for name, c := range map[string]struct {
		first, later http.HandlerFunc // later defaults to first
		headers      []string
		below        testkit.Middleware
		want         healing
	}{
		"strong ETag":        {first: tagged, want: byRange},
		"ETag and date":      {first: file(text, "ETag", `"1"`, "Last-Modified", longAgo, "Date", twoSecsOn), want: byRange},
		"date":               {first: file(text, "Last-Modified", longAgo), want: byRange},
		"zeros":              {first: file(zeros, strongTag...), want: byRange},
		"own range":          {first: tagged, headers: []string{"Range", "bytes=1000-190000"}, want: byRange},
		"stored gzip":        {first: file(gzipped(text), "ETag", `"1"`, "Content-Encoding", "gzip"), headers: zipped, want: byRange},
		"opaque middleware":  {first: tagged, below: testkit.Opaque, want: byRange},
		"weak ETag":          {first: file(text, weak...), want: byRepeat},
		"fresh date":         {first: file(text, "Last-Modified", longAgo, "Date", aSecOn), want: byRepeat},
		"ETag, fresh date":   {first: file(text, "ETag", `"1"`, "Last-Modified", longAgo, "Date", longAgo), want: byRepeat},
		"Range ignored":      {first: ignoring("Range", tagged), want: byRepeat},
		"Range refused":      {first: onRange(reply(416), tagged), want: byRepeat},
		"Range forbidden":    {first: onRange(reply(403), tagged), want: byRepeat},
		"signed range":       {first: tagged, headers: []string{"Range", "bytes=1000-", "Authorization", "SharedKey a:b"}, want: byRepeat},
		"gzip on the fly":    {first: testkit.Compress(tagged), headers: zipped, want: byRepeat},
		"gzip decoded":       {first: testkit.Compress(tagged), want: byRepeat},
		"stored and decoded": {first: file(gzipped(text), "ETag", `"1"`, "Content-Encoding", "gzip"), want: byRepeat},
		"gzip with a date":   {first: file(gzipped(text), "Last-Modified", longAgo, "Content-Encoding", "gzip"), headers: zipped, want: byRepeat},
		"decoded below":      {first: testkit.Compress(tagged), below: testkit.Gunzip, want: byRepeat},
		"BOM stripped":       {first: file(testkit.BOM+text, strongTag...), below: testkit.StripBOM, want: byRepeat},
		"BOM before zeros":   {first: file(testkit.BOM+zeros+"end", strongTag...), below: testkit.StripBOM, want: byRepeat},
		"a record stripped":  {first: file(records+"end", strongTag...), below: testkit.StripPreamble, want: byRepeat},
		"decrypted":          {first: tagged, below: testkit.Decrypt, want: byRepeat},
		"shortened":          {first: tagged, below: testkit.DropCRs, want: byRepeat},
		"differs after":      {first: file(text, weak...), later: file(text[:cut]+other[cut:], weak...), want: byRepeat},

		"no validator":            {first: file(text), want: notAtAll},
		"event stream":            {first: file(text, "ETag", `"1"`, "Content-Type", "Text/Event-Stream; charset=utf-8"), want: notAtAll},
		"replaced":                {first: tagged, later: file(other, "ETag", `"2"`), want: notAtAll},
		"If-Range ignored":        {first: tagged, later: ignoring("If-Range", file(other, "ETag", `"2"`)), want: notAtAll},
		"replaced under its ETag": {first: tagged, later: file(other, strongTag...), want: notAtAll},
		"grown under its ETag":    {first: tagged, later: file(text+"more", strongTag...), want: notAtAll},
		"differs before":          {first: file(text, weak...), later: file(text[:cut/4*3]+"x"+text[cut/4*3+1:], weak...), want: notAtAll},
		"deleted":                 {first: tagged, later: reply(404), want: notAtAll},
		"middleware fails":        {first: tagged, below: capped, want: notAtAll},
	} {
		t.Run(name, func(t *testing.T) {
			if c.later == nil {
				c.later = c.first
			}
			if c.below == nil {
				c.below = unchanged
			}
			eachProtocol(t, func(t *testing.T, p protocol) {
				var ranges []string
				s := serve(t, p, c.first, testkit.Cut(cut, abort, c.first), c.later)
				noting := roundTripper(func(r *http.Request) (*http.Response, error) {
					resp, err := s.base.RoundTrip(r)
					if err == nil {
						ranges = append(ranges, resp.Header.Get("Content-Range"))
					}
					return resp, err
				})
				fetch := func(rt http.RoundTripper) outcome {
					return do(rt, request(t.Context(), http.MethodGet, s.URL, nil, c.headers...))
				}
				base := c.below(noting)
				original, got := fetch(base), fetch(httpretry.NewTransport(base, noDelay))
				if c.want == notAtAll {
					require.Error(t, got.err)
					require.NotErrorIs(t, got.err, io.EOF)
					assert.True(t, strings.HasPrefix(original.body, got.body), "wrong bytes")
					return
				}
				require.NoError(t, got.err)
				assert.Equal(t, c.want == byRange, ranges[len(ranges)-1] != ranges[0], "%s, with ranges %q", c.want, ranges)
				assertSameBytes(t, fetch(base).body, got.body)
			})
		})
	}
}

var downloads = flag.Int("downloads", 600, "how many random downloads to make")

// download is a random mixture of server, coding, content, middleware and cuts.
type download struct {
	versions [2]http.HandlerFunc
	headers  []string
	layers   []testkit.Middleware
	size     int

	mu      sync.Mutex
	rng     *rand.Rand
	faulty  bool
	version int
}

func newDownload(seed int) *download {
	rng := rand.New(rand.NewPCG(uint64(seed), 0))
	d := &download{rng: rng, size: 1 + rng.IntN(pick(rng, 300, 5*kib, 150*kib, 150*kib))}
	period := pick(rng, 0, 1, 3, 50, 1000, d.size, d.size)
	prefix, validator, server, coding := pick(rng, "", testkit.BOM), rng.IntN(6), rng.IntN(6), rng.IntN(4)
	for v := range d.versions {
		text := string(make([]byte, d.size))
		if period > 0 {
			text = strings.Repeat(randomText(seed*2+v, period), d.size/period+1)[:d.size]
		}
		text = prefix + text + "the end"
		date := time.Unix(1e9+int64(v), 0).UTC().Format(http.TimeFormat)
		headers := [][]string{
			{"ETag", strconv.Quote(strconv.Itoa(v))},
			{"ETag", strconv.Quote(strconv.Itoa(v)), "Last-Modified", date},
			{"ETag", `"stuck"`},
			{"ETag", `W/"stuck"`},
			{"Last-Modified", date},
			{"Last-Modified", longAgo, "Date", longAgo},
		}[validator]
		if coding == 0 {
			text, headers = gzipped(text), append(headers, "Content-Encoding", "gzip")
		}
		h := file(text, headers...)
		h = []http.HandlerFunc{h, h, h, ignoring("Range", h), ignoring("If-Range", h), onRange(reply(416), h)}[server]
		if coding == 1 {
			h = testkit.Compress(h)
		}
		d.versions[v] = h
	}
	d.headers = pick(rng, nil, []string{"Accept-Encoding", "gzip"})
	for range rng.IntN(3) {
		d.layers = append(d.layers, pick(rng,
			testkit.Opaque, testkit.StripBOM, testkit.StripPreamble, testkit.Decrypt, testkit.DropCRs, testkit.Clone))
	}
	if rng.IntN(4) == 0 {
		d.layers = slices.Insert(d.layers, 0, testkit.Gunzip)
	}
	return d
}

// next returns the handler for one request.
func (d *download) next(first bool) http.HandlerFunc {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.faulty {
		return d.versions[d.version]
	}
	if !first && d.rng.IntN(12) == 0 {
		d.version = 1
	}
	switch fault := d.rng.IntN(10); {
	case first || fault < 3:
		return testkit.Cut(d.rng.IntN(d.size), abort, d.versions[d.version])
	case fault == 3:
		return reply(503)
	}
	return d.versions[d.version]
}

func (d *download) set(faulty bool, version int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.faulty, d.version = faulty, version
}

func TestRandomDownloadsGiveExactBytesOrAnError(t *testing.T) {
	var current atomic.Pointer[download]
	var started atomic.Bool
	handler := func(w http.ResponseWriter, r *http.Request) { current.Load().next(!started.Swap(true))(w, r) }
	servers := []*server{serve(t, http1, handler), serve(t, http2, handler)}
	healed, failed := 0, 0
	for seed := range *downloads {
		d, s := newDownload(seed), servers[seed%2]
		current.Store(d)
		fetch := func(rt http.RoundTripper) outcome {
			started.Store(false)
			return do(rt, request(t.Context(), http.MethodGet, s.URL, nil, d.headers...))
		}
		var bare, ours http.RoundTripper = s.base, s.base
		for i, layer := range d.layers {
			if (seed/2+i)%4 == 0 {
				ours = httpretry.NewTransport(ours, noDelay, httpretry.Budget(false))
			}
			bare, ours = layer(bare), layer(ours)
		}
		var truths []string
		for version := range d.versions {
			d.set(false, version)
			truths = append(truths, fetch(bare).body)
		}

		d.set(true, 0)
		got := fetch(httpretry.NewTransport(ours, noDelay, httpretry.Budget(false)))
		switch {
		case got.err != nil:
			failed++
			require.NotErrorIs(t, got.err, io.EOF, "seed %d", seed)
			require.True(t, slices.ContainsFunc(truths, func(truth string) bool { return strings.HasPrefix(truth, got.body) }), "seed %d: wrong bytes", seed)
		case got.status == http.StatusOK:
			healed++
			require.True(t, slices.Contains(truths, got.body), "seed %d: wrong bytes", seed)
		}
	}
	t.Logf("%d whole, %d errors", healed, failed)
	assert.Greater(t, healed, *downloads*7/10)
	assert.Positive(t, failed)
}

var long = randomText(1, 100*kib)

// cutLong is a response with a strong ETag that breaks after 50 KiB.
func cutLong(headers ...string) httpmock.Responder {
	return part(200, int64(len(long)), long[:50*kib], errReset, append(headers, strongTag...)...)
}

// restOf answers a range request with up to n bytes of long, and then the error.
func restOf(n int, end error, headers ...string) httpmock.Responder {
	return func(r *http.Request) (*http.Response, error) {
		var from, to int
		if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &from, &to); err != nil {
			return status(400)(r)
		}
		all := header(append([]string{"Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, to, len(long))}, strongTag...)...)
		resp, err := part(206, -1, long[from:min(from+n, to+1)], end)(r)
		for name, values := range header(headers...) {
			all[name] = values
		}
		resp.Header = all
		return resp, err
	}
}

var (
	theRest   = restOf(len(long), io.EOF)
	wholeLong = part(200, int64(len(long)), long, io.EOF, strongTag...)
)

// byteByByte fixes the size of the caller's Reads, on which the start of a range depends.
func byteByByte(rt http.RoundTripper) roundTripper {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := rt.RoundTrip(req)
		if err == nil {
			resp.Body = struct {
				io.Reader
				io.Closer
			}{iotest.OneByteReader(resp.Body), resp.Body}
		}
		return resp, err
	}
}

func TestTheRangeIsClosedAndOverlaps(t *testing.T) {
	m, req := script(cutLong(), theRest), get(t.Context())
	assertOutcome(t, outcome{200, 1, long, nil}, do(byteByByte(httpretry.NewTransport(m, noDelay)), req))
	var from int
	_, err := fmt.Sscanf(m.reqs[1].Header.Get("Range"), "bytes=%d-102399", &from)
	require.NoError(t, err)
	assertBetween(t, 18*kib, 34*kib, from)
	assert.Equal(t, `"1"`, m.reqs[1].Header.Get("If-Range"))
	assert.Empty(t, req.Header)
}

func TestWhatIsLeftUnwrapped(t *testing.T) {
	for name, c := range map[string]struct {
		first httpmock.Responder
		opt   httpretry.Option
	}{
		"no validator":       {first: cutAtFour()},
		"switched off":       {cutAtFour(strongTag...), httpretry.Resume(false)},
		"MaxAttempts(1)":     {cutAtFour(strongTag...), httpretry.MaxAttempts(1)},
		"declared a mutator": {cutAtFour(strongTag...), httpretry.Idempotent(false)},
	} {
		t.Run(name, func(t *testing.T) {
			resp, err := httpretry.NewTransport(script(c.first), c.opt).RoundTrip(get(t.Context()))
			require.NoError(t, err)
			assert.IsType(t, new(stream), resp.Body)
			assert.Equal(t, outcome{200, 1, "0123", errReset}, read(resp, nil))
		})
	}
}

func TestNeverASplice(t *testing.T) {
	other := randomText(2, len(long))
	for name, second := range map[string]httpmock.Responder{
		"200, other bytes": part(200, int64(len(long)), other, io.EOF, strongTag...),
		"200, shorter":     part(200, int64(len(long)), long[:kib], io.EOF, strongTag...),
		"200, no length":   part(200, -1, long, io.EOF, strongTag...),
		"200, other ETag":  part(200, int64(len(long)), long, io.EOF, "ETag", `"2"`),
		"404":              status(404),
		"416":              status(416, "Content-Range", "bytes */4", "ETag", `"1"`),
		"another ETag":     restOf(mib, io.EOF, "ETag", `"2"`),
		"a weak ETag":      restOf(mib, io.EOF, "ETag", `W/"1"`),
		"no ETag":          restOf(mib, io.EOF, "ETag", ""),
		"another date":     restOf(mib, io.EOF, "Last-Modified", aSecOn),
		"another start":    restOf(mib, io.EOF, "Content-Range", "bytes 3-102399/102400"),
		"junk range":       restOf(mib, io.EOF, "Content-Range", "bytes 4-"),
		"empty range":      restOf(mib, io.EOF, "Content-Range", "bytes */102400"),
		"another coding":   restOf(mib, io.EOF, "Content-Encoding", "br"),
		"lasting 503":      status(503),
		"lasting failure":  fail(io.EOF),
		"final failure":    fail(errOwn),
	} {
		t.Run(name, func(t *testing.T) {
			var seen events
			m := script(cutLong("Last-Modified", longAgo, "Date", twoSecsOn), second)
			got := do(httpretry.NewTransport(m, noDelay, seen.option()), get(t.Context()))
			assertSameBytes(t, long[:50*kib], got.body)
			require.ErrorIs(t, got.err, errReset)
			require.NotErrorIs(t, got.err, io.EOF)
			require.Len(t, seen.giveUps, 1)
			assert.True(t, seen.retries[0].Resuming)
			assert.True(t, seen.giveUps[0].Resuming)
			assert.LessOrEqual(t, m.calls(), 4)
		})
	}
}

func TestAResumeThatAnInnerTransportGaveUpOnIsNoContinuation(t *testing.T) {
	for name, second := range map[string]httpmock.Responder{"status": status(503), "error": fail(io.EOF)} {
		t.Run(name, func(t *testing.T) {
			m := script(cutAtFour(strongTag...), second)
			inner := httpretry.NewTransport(m, noDelay, httpretry.Resume(false))
			got := do(httpretry.NewTransport(testkit.Clone(inner), noDelay), get(t.Context()))
			assert.Equal(t, "0123", got.body)
			require.ErrorIs(t, got.err, errReset)
			require.NotErrorIs(t, got.err, io.EOF)
			assert.Equal(t, 1+4, m.calls(), "the inner one's attempts, and no more")
		})
	}
}

func TestOddButSoundResumes(t *testing.T) {
	toByte := func(last int) httpmock.Responder {
		return func(r *http.Request) (*http.Response, error) {
			r = r.Clone(r.Context())
			from, _, _ := strings.Cut(r.Header.Get("Range"), "-")
			r.Header.Set("Range", fmt.Sprint(from, "-", last))
			return theRest(r)
		}
	}
	withSurplus := func(r *http.Request) (*http.Response, error) {
		resp, err := theRest(r)
		resp.Body = io.NopCloser(io.MultiReader(resp.Body, strings.NewReader("surplus")))
		return resp, err
	}
	unknownLength := func(text string, end error) httpmock.Responder { return part(200, -1, text, end, strongTag...) }
	for name, answers := range map[string][]httpmock.Responder{
		"in pieces":                 {cutLong(), toByte(70 * kib), theRest},
		"a range that is too long":  {cutLong(), withSurplus, wholeLong},
		"a range that is too short": {cutLong(), restOf(40*kib, io.EOF), wholeLong},
		"cut in the overlap":        {cutLong(), restOf(kib, errReset), theRest},
		"through a 503":             {cutLong(), status(503), theRest},
		"unknown length":            {unknownLength(long[:kib], errReset), unknownLength(long, io.EOF)},
		"only the end lost":         {unknownLength(long, errReset), unknownLength(long, io.EOF)},
		"reset at the end":          {part(200, int64(len(long)), long, errReset, strongTag...), theRest},
		"cut before the first byte": {part(200, int64(len(long)), "", errReset, strongTag...), wholeLong},
	} {
		t.Run(name, func(t *testing.T) {
			m := script(answers...)
			assertOutcome(t, outcome{200, 1, long, nil}, do(httpretry.NewTransport(m, noDelay), get(t.Context())))
			assert.Len(t, answers, m.calls())
		})
	}
	t.Run("a detour is no extra attempt", func(t *testing.T) {
		rt := httpretry.NewTransport(script(cutLong(), status(416), wholeLong), noDelay, httpretry.MaxAttempts(2))
		assertOutcome(t, outcome{200, 1, long, nil}, do(rt, get(t.Context())))
	})
}

func TestResumingLeavesMiddlewaresWorkAlone(t *testing.T) {
	for name, c := range map[string]struct {
		length int64
		end    error
		want   error
	}{
		"its own error":                   {10, errOwn, errOwn},
		"expanded past its ContentLength": {4, io.EOF, nil},
		"shrunk below it":                 {13, io.EOF, nil},
	} {
		t.Run(name, func(t *testing.T) {
			m := script(part(200, c.length, digits, c.end, strongTag...))
			assert.Equal(t, outcome{200, 1, digits, c.want}, do(httpretry.NewTransport(m), get(t.Context())))
			assert.Equal(t, 1, m.calls())
		})
	}
}

func TestOnlyFruitlessResumesCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := []httpmock.Responder{cutLong()}
		for range 3 {
			answers = append(answers, status(503), status(503), restOf(33*kib, errReset))
		}
		m := script(append(answers, restOf(0, errReset))...)
		got := do(byteByByte(httpretry.NewTransport(m, httpretry.MaxAttempts(4), httpretry.MaxElapsed(sec))), get(t.Context()))
		assert.Greater(t, len(got.body), 50*kib)
		var failure *httpretry.Error
		require.ErrorAs(t, got.err, &failure)
		assert.Equal(t, httpretry.ReasonAttempts, failure.Reason)
		assert.Equal(t, len(answers)+3, m.calls())
		assert.Greater(t, time.Since(m.began), 2*sec, "MaxElapsed starts again at each break")
	})
}

// metered is a weakly tagged response that counts what is read of it.
func metered(read *int, text string, end error) httpmock.Responder {
	return func(r *http.Request) (*http.Response, error) {
		resp, err := part(200, -1, text, end, "ETag", `W/"1"`)(r)
		body := resp.Body
		resp.Body = io.NopCloser(testkit.Reader(func(p []byte) (int, error) {
			n, err := body.Read(p)
			*read += n
			return n, err
		}))
		return resp, err
	}
}

func TestRepeatsAreBounded(t *testing.T) {
	text := randomText(1, 2*mib)
	t.Run("to three times what was delivered", func(t *testing.T) {
		var read int
		var answers []httpmock.Responder
		for i := range 20 {
			answers = append(answers, metered(&read, text[:(i+1)*100*kib], errReset))
		}
		got := do(httpretry.NewTransport(script(answers...), noDelay), get(t.Context()))
		require.ErrorContains(t, got.err, "too much")
		assertBetween(t, 3*len(got.body), 4*len(got.body), read)
	})
	t.Run("a hopeless one stops at 64 KiB", func(t *testing.T) {
		var first, second int
		m := script(metered(&first, text, errReset), metered(&second, "x"+text[1:], io.EOF))
		require.ErrorContains(t, do(httpretry.NewTransport(m, noDelay), get(t.Context())).err, "differ")
		assert.Equal(t, 64*kib, second)
	})
}

func TestTheCallersOwnRange(t *testing.T) {
	const asked = "bytes=0-99999"
	for name, c := range map[string]struct {
		query   string
		headers []string
		want    healing
	}{
		"plain":          {"", []string{"Range", asked}, byRange},
		"not signed":     {"", []string{"Range", asked, "Authorization", "AWS4-HMAC-SHA256 SignedHeaders=host, Signature=orange"}, byRange},
		"several ranges": {"", []string{"Range", "bytes=0-4,5-99999"}, byRepeat},
		"vendor's range": {"", []string{"X-Ms-Range", asked}, byRepeat},
		"AWS":            {"", []string{"Range", asked, "Authorization", "AWS4-HMAC-SHA256 SignedHeaders=host;range, Signature=1"}, byRepeat},
		"presigned":      {"?X-Amz-SignedHeaders=host%3Brange&a=b", []string{"Range", asked}, byRepeat},
		"Azure":          {"", []string{"Range", asked, "Authorization", "SharedKey a:b"}, byRepeat},
		"RFC 9421":       {"", []string{"Range", asked, "Signature-Input", `sig=("@method" "range")`}, byRepeat},
	} {
		t.Run(name, func(t *testing.T) {
			ranged := func(n int, end error) httpmock.Responder {
				return part(206, 100_000, long[:n], end, "ETag", `"1"`, "Content-Range", "bytes 0-99999/102400")
			}
			m := script(ranged(50*kib, errReset), map[healing]httpmock.Responder{byRange: theRest, byRepeat: ranged(100_000, io.EOF)}[c.want])
			got := do(httpretry.NewTransport(m, noDelay), request(t.Context(), http.MethodGet, mockURL+c.query, nil, c.headers...))
			assertOutcome(t, outcome{206, 1, long[:100_000], nil}, got)
			require.Equal(t, 2, m.calls())
			if c.want == byRepeat {
				assert.Equal(t, header(c.headers...), m.reqs[1].Header)
			}
		})
	}
}

func TestTheWholeResourceIsNoContinuationOfARange(t *testing.T) {
	m := script(part(206, 4, "", errReset, "ETag", `"1"`, "Content-Range", "bytes 0-3/*"), part(200, -1, digits, io.EOF, "ETag", `"1"`))
	got := do(httpretry.NewTransport(m, noDelay), request(t.Context(), http.MethodGet, mockURL, nil, "Range", "bytes=0-3"))
	assert.Empty(t, got.body)
	require.ErrorIs(t, got.err, errReset)
}

func TestAResumeSendsTheRequestAsItWasSent(t *testing.T) {
	m := script(cutLong(), theRest)
	req := request(t.Context(), http.MethodGet, mockURL, nil, "Token", "a")
	resp, err := httpretry.NewTransport(m, noDelay).RoundTrip(req)
	require.NoError(t, err)
	req.URL.Path, req.Header["Token"][0], req.Method = "/other", "b", http.MethodDelete
	clear(resp.Header)
	assertOutcome(t, outcome{200, 1, long, nil}, read(resp, nil))
	assert.Equal(t, "GET "+mockURL+" a", fmt.Sprint(m.reqs[1].Method, " ", m.reqs[1].URL, " ", m.reqs[1].Header.Get("Token")))
}

func TestAnExpiredRedirectIsRenewed(t *testing.T) {
	for name, c := range map[string]struct {
		method, renewal string
		healed          bool
	}{
		"a new query":  {http.MethodGet, "/blob?signature=2", true},
		"another path": {http.MethodGet, "/other?signature=2", false},
		"another host": {http.MethodGet, "http://other.test/blob?signature=2", false},
		"the same":     {http.MethodGet, "/blob?signature=1", false},
		"after a POST": {http.MethodPost, "/blob?signature=2", false},
	} {
		t.Run(name, func(t *testing.T) {
			var hops, fetches int
			base := roundTripper(func(r *http.Request) (*http.Response, error) {
				require.Equal(t, "api.test", r.URL.Host)
				answer := status(403)
				switch uri := r.URL.RequestURI(); {
				case uri == "/items":
					answer = status(303, "Location", []string{"/blob?signature=1", c.renewal}[min(hops, 1)])
					hops++
				case fetches == 0:
					answer = cutLong()
					fetches++
				case strings.HasSuffix(uri, "signature=2"):
					answer = theRest
				}
				resp, err := answer(r)
				resp.Request = r
				return resp, err
			})
			got := read(httpretry.WrapClient(&http.Client{Transport: base}, noDelay).Do(request(t.Context(), c.method, mockURL, nil)))
			if c.healed {
				assertOutcome(t, outcome{200, 1, long, nil}, got)
			} else {
				require.ErrorIs(t, got.err, errReset)
			}
			assert.Equal(t, map[string]int{http.MethodGet: 2, http.MethodPost: 1}[c.method], hops)
		})
	}
}

func TestBrokenDownloadsOnTheWire(t *testing.T) {
	text := randomText(1, mib)
	content := file(text, "Last-Modified", longAgo)
	eachProtocol(t, func(t *testing.T, p protocol) {
		t.Run("cut many times", func(t *testing.T) {
			s := serve(t, p, testkit.Cut(50*kib, abort, content))
			assertOutcome(t, outcome{200, 1, text, nil}, do(s.transport(), request(t.Context(), http.MethodGet, s.URL, nil)))
			assert.Greater(t, s.calls.Load(), int32(20))
		})
		t.Run("silent halfway", func(t *testing.T) {
			s := serve(t, p, testkit.Cut(mib/2, stall, content), content)
			got := do(s.transport(httpretry.StallTimeout(150*ms)), request(t.Context(), http.MethodGet, s.URL, nil))
			assertOutcome(t, outcome{200, 1, text, nil}, got)
			assert.Greater(t, s.calls.Load(), int32(1))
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
				s := serve(t, p, testkit.Cut(kib, c.first, content), c.second)
				resp, err := s.transport(httpretry.Delay(httpretry.Constant(c.delay))).RoundTrip(request(t.Context(), http.MethodGet, s.URL, nil))
				require.NoError(t, err)
				time.AfterFunc(50*ms, func() { _ = resp.Body.Close() })
				require.Error(t, read(resp, nil).err)
				assert.LessOrEqual(t, s.calls.Load(), int32(2))
			})
		}
	})
}
