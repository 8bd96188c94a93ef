package httpretry_test

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

// trip is all that can be seen of one request, from above and at the server.
type trip struct {
	status         int
	header, body   string
	err, readErr   string
	requestCloses  int32
	responseCloses int32
	cloned         bool
}

// mirror answers with what it was sent, in a way that the query chooses.
func mirror(w http.ResponseWriter, r *http.Request) {
	sent := fmt.Sprint(r.Method, r.URL, r.Header, r.ContentLength, r.TransferEncoding, checksumOf(r.Body), r.Trailer)
	size, _ := strconv.Atoi(r.URL.Query().Get("size"))
	code, _ := strconv.Atoi(r.URL.Query().Get("status"))
	w.Header().Set("Sent", sent)
	h := file(testkit.BOM+randomText(size, size), "ETag", r.URL.Query().Get("etag"))
	if code != http.StatusOK {
		h = reply(code)
	}
	if r.URL.Query().Has("gzip") {
		h = testkit.Compress(h)
	}
	h(w, r)
}

// randomTrip makes the request that seed stands for, with layer between the two
// halves of its middleware.
func randomTrip(t *testing.T, s *server, seed int, layer testkit.Middleware) (got trip) {
	t.Helper()
	rng := rand.New(rand.NewPCG(uint64(seed), 0))
	var answer *stream
	var rt http.RoundTripper = s.base
	if rng.IntN(2) == 0 {
		rt = roundTripper(func(r *http.Request) (*http.Response, error) {
			resp, err := s.base.RoundTrip(r)
			if err == nil {
				answer = &stream{Reader: resp.Body}
				resp.Body = answer
			}
			return resp, err
		})
	}
	for range 2 { // below, and above
		for range rng.IntN(3) {
			rt = pick(rng, testkit.Opaque, testkit.StripBOM, testkit.Decrypt, testkit.DropCRs, testkit.Gunzip,
				testkit.Clone, testkit.Stamp, testkit.HideBody)(rt)
		}
		rt = layer(rt)
	}

	query := url.Values{
		"size": {strconv.Itoa(rng.IntN(pick(rng, 10, 100*kib)))}, "etag": {pick(rng, "", `"1"`, `W/"1"`)},
		"status": {pick(rng, "200", "200", "200", "204", "304", "302", "404")}, pick(rng, "gzip", "plain"): {""},
	}
	method := pick(rng, http.MethodGet, http.MethodGet, http.MethodHead, http.MethodPut, http.MethodPost, http.MethodDelete)
	req := request(t.Context(), method, s.URL+"/?"+query.Encode(), nil)
	if method == http.MethodPut || method == http.MethodPost {
		bodyKinds[pick(rng, slices.Sorted(maps.Keys(bodyKinds))...)](t, req, randomText(seed, 1+rng.IntN(pick(rng, 10, 100*kib))))
	}
	req.Header = header(pick(rng, nil, nil, []string{"Accept-Encoding", "gzip"}, []string{"Range", "bytes=2-"}, []string{"Bad", "a\n"})...)
	body, _ := req.Body.(*stream)

	if resp, err := rt.RoundTrip(req); err != nil {
		got.err = err.Error()
	} else {
		text, err := io.ReadAll(resp.Body)
		resp.Header.Del("Date")
		got.status, got.body, got.readErr = resp.StatusCode, checksumOf(bytes.NewReader(text)), fmt.Sprint(err, resp.Body.Close())
		got.header = fmt.Sprint(resp.Header, resp.ContentLength, resp.Uncompressed, resp.Request.URL)
		got.cloned = resp.Request.Context().Value(testkit.Cloned{}) != nil
	}
	if body != nil {
		body.requireClosedOnce(t)
		got.requestCloses = body.closes.Load()
	}
	if answer != nil {
		got.responseCloses = answer.closes.Load()
	}
	return got
}

func TestWithNoFaultWeAreTheBareTransport(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, mirror)
		for seed := range 300 {
			rng := rand.New(rand.NewPCG(uint64(seed), 1))
			ours := func(next http.RoundTripper) http.RoundTripper {
				return httpretry.NewTransport(next, pick(rng, httpretry.Option{}, httpretry.Option{},
					httpretry.AttemptTimeout(time.Minute), httpretry.StallTimeout(time.Minute), httpretry.BufferResponse(50*kib),
					httpretry.Hedge(time.Minute), httpretry.BufferLimit(kib), httpretry.MaxAttempts(1), peekInto(new([]byte), 100)))
			}
			require.Equal(t, randomTrip(t, s, seed, unchanged), randomTrip(t, s, seed, ours), "seed %d", seed)
		}
	})
}
