package httpretry_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

// What we start, we end: no hang, crash or leak that bare net/http does not have.

func TestAGatewayReturnsAtOnceWhileItsSenderPauses(t *testing.T) {
	for name, c := range map[string]struct {
		backend http.HandlerFunc
		want    int
	}{
		"a final answer": {reply(401), 401},
		"giving up":      {reply(503), 503},
		"a reset":        {abort, 0},
	} {
		t.Run(name, func(t *testing.T) {
			backend, answered := serve(t, http2, c.backend), make(chan int, 1)
			rt := backend.transport()
			gateway := serve(t, http1, func(_ http.ResponseWriter, r *http.Request) {
				resp, err := rt.RoundTrip(request(t.Context(), http.MethodPut, backend.URL, r.Body))
				if err != nil {
					answered <- 0
					return
				}
				answered <- resp.StatusCode
				_ = resp.Body.Close()
			})
			sender, err := net.Dial("tcp", gateway.Listener.Addr().String())
			require.NoError(t, err)
			defer func() { _ = sender.Close() }()
			say("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 100\r\n\r\nabc")(sender)
			assert.Equal(t, c.want, receive(t, answered))
		})
	}
}

// fragile is a body that, like a zstd decoder, must not be closed during a Read.
type fragile struct {
	t *testing.T
	io.Reader
	reading atomic.Bool
	closes  atomic.Int32
}

func (f *fragile) Read(p []byte) (int, error) {
	f.reading.Store(true)
	defer f.reading.Store(false)
	return f.Reader.Read(p)
}

func (f *fragile) Close() error {
	assert.False(f.t, f.reading.Load(), "closed during a Read")
	f.closes.Add(1)
	return nil
}

func TestCloseNeverOverlapsAReadOfOurs(t *testing.T) {
	slow := func(context.Context) io.Reader { return slowReader{strings.NewReader("busy"), time.Minute} }
	endless := func(ctx context.Context) io.Reader { return silence{ctx} }
	for name, c := range map[string]struct {
		code   int
		length int64
		source func(context.Context) io.Reader
		opt    httpretry.Option
	}{
		"draining":                  {code: 503, length: 4, source: slow},
		"draining one with no end":  {code: 503, length: -1, source: endless},
		"draining, under a timeout": {503, 4, endless, httpretry.AttemptTimeout(time.Hour)},
		"peeking":                   {200, -1, slow, peekInto(new([]byte), 10)},
		"stalling":                  {200, -1, slow, httpretry.When(anyRequest, httpretry.StallTimeout(sec), httpretry.BufferResponse(kib))},
	} {
		virtual(t, name, func(t *testing.T) {
			var bodies []*fragile
			base := roundTripper(func(r *http.Request) (*http.Response, error) {
				bodies = append(bodies, &fragile{t: t, Reader: c.source(r.Context())})
				return &http.Response{StatusCode: c.code, ContentLength: c.length, Body: bodies[len(bodies)-1]}, nil
			})
			if resp, err := httpretry.NewTransport(base, httpretry.MaxAttempts(4), c.opt).RoundTrip(get(t.Context())); err == nil {
				require.NoError(t, resp.Body.Close())
			}
			time.Sleep(time.Hour)
			for _, body := range bodies {
				assert.EqualValues(t, 1, body.closes.Load())
			}
		})
	}
}

var panicking = testkit.Reader(func([]byte) (int, error) { panic("boom") })

func TestAPanicReachesTheCaller(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, getBody := range map[string]func() (io.ReadCloser, error){
			"in a stream":             nil,
			"in one that has GetBody": func() (io.ReadCloser, error) { return io.NopCloser(panicking), nil },
		} {
			t.Run(name, func(t *testing.T) {
				s, body := serve(t, p, echo), &stream{Reader: panicking}
				req := request(t.Context(), http.MethodPut, s.URL, body)
				req.GetBody = getBody
				assert.PanicsWithValue(t, "boom", func() { do(s.transport(), req) })
				body.requireClosedOnce(t)
			})
		}
	})

	panickingBody := func(delay time.Duration, code int) httpmock.Responder {
		return func(*http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: code, ContentLength: 1, Body: io.NopCloser(slowReader{panicking, delay})}, nil
		}
	}
	panickingRule := httpretry.Classify(func(httpretry.Event) (httpretry.Verdict, time.Duration) { panic("boom") })
	for name, c := range map[string]struct {
		answers []httpmock.Responder
		opt     httpretry.Option
	}{
		"in a response that is drained": {answers: []httpmock.Responder{panickingBody(0, 503)}},
		"in one that is peeked at":      {[]httpmock.Responder{panickingBody(time.Minute, 200)}, peekInto(new([]byte), 10)},
		"in a rule during a hedge":      {[]httpmock.Responder{hang, ok}, httpretry.When(anyRequest, hedged, panickingRule)},
	} {
		virtual(t, name, func(t *testing.T) {
			assert.PanicsWithValue(t, "boom", func() { do(httpretry.NewTransport(script(c.answers...), c.opt), get(t.Context())) })
		})
	}
	virtual(t, "in the base during a hedge", func(t *testing.T) {
		base := roundTripper(func(r *http.Request) (*http.Response, error) {
			if httpretry.AttemptOf(r) == 2 {
				panic("boom")
			}
			return hang(r)
		})
		assert.PanicsWithValue(t, "boom", func() { do(httpretry.NewTransport(base, hedged), get(t.Context())) })
	})
}

func TestAPanicInAHookReleasesEverything(t *testing.T) {
	var answers []*stream
	rt := httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
		_, _ = io.Copy(io.Discard, r.Body)
		answers = append(answers, streamOf("answer"))
		return &http.Response{StatusCode: []int{503, 200}[httpretry.AttemptOf(r)-1], Body: answers[len(answers)-1]}, nil
	}), noDelay)
	ctx := httpretry.WithPolicy(t.Context(), httpretry.OnRetry(func(httpretry.Event) { panic("boom") }))
	for i := range 18 { // more than the recordings may hold together
		body := &stream{Reader: bigStream(15 * mib)}
		assert.Panics(t, func() { do(rt, request(ctx, http.MethodPut, mockURL, body)) })
		body.requireClosedOnce(t)
		answers[i].requireClosedOnce(t)
	}
	assert.Equal(t, 200, do(rt, request(t.Context(), http.MethodPut, mockURL, bigStream(15*mib))).status)
}

func TestAHedgeDoesNotWaitForTheConnectionOfAFailure(t *testing.T) {
	for _, size := range []int{kib, mib} {
		t.Run(strconv.Itoa(size), func(t *testing.T) {
			s := serve(t, http1, func(w http.ResponseWriter, _ *http.Request) {
				time.Sleep(50 * ms)
				w.WriteHeader(http.StatusServiceUnavailable)
				_, _ = w.Write(make([]byte, size))
			}, reply(200))
			s.base.MaxConnsPerHost = 1
			ctx, cancel := context.WithTimeout(t.Context(), 10*sec)
			defer cancel()
			assert.Equal(t, 200, do(s.transport(httpretry.Hedge(ms)), request(ctx, http.MethodGet, s.URL, nil)).status)
		})
	}
}

func TestALosingHedgeTouchesNothingOfTheCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var matches, keys, rules atomic.Int32
		base := roundTripper(func(r *http.Request) (*http.Response, error) {
			time.Sleep([]time.Duration{150 * ms, time.Minute}[httpretry.AttemptOf(r)-1]) // whatever the context says
			assert.Equal(t, "a/items", r.Header.Get("Token")+r.URL.Path)
			return ok(r)
		})
		rt := httpretry.NewTransport(base, hedged,
			httpretry.When(func(*http.Request) bool { return matches.Add(1) > 0 }),
			httpretry.Pace(func(*http.Request) string { return strconv.Itoa(int(keys.Add(1))) }),
			httpretry.Classify(func(httpretry.Event) (httpretry.Verdict, time.Duration) {
				rules.Add(1)
				return httpretry.Abstain, 0
			}))
		req, began := request(t.Context(), http.MethodGet, mockURL, nil, "Token", "a"), time.Now()
		assert.Equal(t, 2, do(rt, req).attempts)
		assert.Equal(t, 150*ms, time.Since(began))
		req.Header["Token"][0], req.URL.Path = "b", "/other"
		time.Sleep(time.Hour)
		assert.Equal(t, []int32{1, 1, 1}, []int32{matches.Load(), keys.Load(), rules.Load()})
	})
}

func TestABodyReadToItsEndLeavesNothingWithTheContext(t *testing.T) {
	for name, answers := range map[string][]httpmock.Responder{
		"whole":   {part(200, 10, digits, io.EOF)},
		"resumed": {cutAtFour(strongTag...), part(200, 10, digits, io.EOF, strongTag...)},
	} {
		t.Run(name, func(t *testing.T) {
			const requests = 5000
			rt := httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
				return answers[httpretry.AttemptOf(r)-1](r)
			}), noDelay, httpretry.AttemptTimeout(time.Hour))
			before := liveHeap()
			for range requests {
				resp, err := rt.RoundTrip(get(t.Context()))
				require.NoError(t, err)
				require.Equal(t, checksumOf(strings.NewReader(digits)), checksumOf(resp.Body))
			}
			assert.Less(t, (liveHeap()-before)/requests, int64(40))
		})
	}
}

func TestASourceThatIsStuckDoesNotOutlastAttemptTimeout(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		s := serve(t, p, echo)
		pr, _ := io.Pipe()
		body := &stream{Reader: pr}
		err := do(s.transport(httpretry.AttemptTimeout(50*ms)), request(t.Context(), http.MethodPut, s.URL, body)).err
		require.ErrorContains(t, err, "AttemptTimeout")
		body.requireClosedOnce(t)
	})
}
