package httpretry_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

func TestHedgeRaces(t *testing.T) {
	a, b := withBody(200, "a"), withBody(200, "b")
	for name, c := range map[string]struct {
		answers []httpmock.Responder
		want    outcome
		took    time.Duration
	}{
		"no need":          {[]httpmock.Responder{after(99*ms, a)}, outcome{200, 1, "a", nil}, 99 * ms},
		"the hedge wins":   {[]httpmock.Responder{hang, after(10*ms, b)}, outcome{200, 2, "b", nil}, 110 * ms},
		"the first wins":   {[]httpmock.Responder{after(150*ms, a), hang}, outcome{200, 2, "a", nil}, 150 * ms},
		"the hedge fails":  {[]httpmock.Responder{after(sec, a), status(503)}, outcome{200, 2, "a", nil}, sec},
		"the first fails":  {[]httpmock.Responder{after(150*ms, fail(errReset)), after(sec, b)}, outcome{200, 2, "b", nil}, 1100 * ms},
		"a 404 is a reply": {[]httpmock.Responder{hang, withBody(404, "b")}, outcome{404, 2, "b", nil}, 100 * ms},
		"both fail":        {[]httpmock.Responder{after(sec, fail(errReset)), withBody(503, "b")}, outcome{503, 4, "b", nil}, sec},
	} {
		virtual(t, name, func(t *testing.T) {
			m := script(c.answers...)
			assert.Equal(t, c.want, do(httpretry.NewTransport(m, hedged, noDelay), get(t.Context())))
			assert.Equal(t, c.took, time.Since(m.began))
			require.Equal(t, c.want.attempts, m.calls())
			for i, req := range m.reqs {
				assert.Equal(t, i+1, httpretry.AttemptOf(req))
			}
			synctest.Wait()
			require.Error(t, m.reqs[0].Context().Err())
		})
	}
}

func TestALoserThatAnswersAnywayIsClosed(t *testing.T) {
	for _, latencies := range [][]time.Duration{{sec, 0}, {200 * ms, sec}, {200 * ms, 100 * ms}} {
		virtual(t, fmt.Sprint(latencies), func(t *testing.T) {
			bodies := []*stream{streamOf("same"), streamOf("same")}
			base := roundTripper(func(r *http.Request) (*http.Response, error) {
				i := httpretry.AttemptOf(r) - 1
				time.Sleep(latencies[i])
				return &http.Response{StatusCode: 200, Body: bodies[i]}, nil
			})
			assert.Equal(t, "same", do(httpretry.NewTransport(base, hedged), get(t.Context())).body)
			time.Sleep(time.Minute)
			assert.Equal(t, []int32{1, 1}, []int32{bodies[0].closes.Load(), bodies[1].closes.Load()})
		})
	}
}

func TestRulesDoNotSeeTheLosersCancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rule := httpretry.Classify(func(e httpretry.Event) (httpretry.Verdict, time.Duration) {
			assert.NoError(t, e.Err)
			return httpretry.Abstain, 0
		})
		assert.Equal(t, 2, do(httpretry.NewTransport(script(hang, ok), hedged, rule), get(t.Context())).attempts)
	})
}

func TestAHedgedResponseStaysReadable(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		text := randomText(1, 512*kib)
		s := serve(t, p, stall, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) })
		got := do(s.transport(hedged), request(t.Context(), http.MethodGet, s.URL, nil))
		assertOutcome(t, outcome{200, 2, text, nil}, got)
	})
}

func TestWhatIsNotHedged(t *testing.T) {
	for name, build := range map[string]func(context.Context) *http.Request{
		"POST": func(ctx context.Context) *http.Request {
			return request(httpretry.WithPolicy(ctx, httpretry.Idempotent(true)), http.MethodPost, mockURL, nil)
		},
		"PUT": func(ctx context.Context) *http.Request { return request(ctx, http.MethodPut, mockURL, nil) },
		"a body": func(ctx context.Context) *http.Request {
			return request(ctx, http.MethodGet, mockURL, strings.NewReader("a"))
		},
		"an upgrade": func(ctx context.Context) *http.Request {
			return request(ctx, http.MethodGet, mockURL, nil, "Upgrade", "websocket")
		},
		"MaxAttempts(1)": func(ctx context.Context) *http.Request {
			return get(httpretry.WithPolicy(ctx, httpretry.MaxAttempts(1)))
		},
		"not idempotent": func(ctx context.Context) *http.Request {
			return get(httpretry.WithPolicy(ctx, httpretry.Idempotent(false)))
		},
		"switched off": func(ctx context.Context) *http.Request { return get(httpretry.WithPolicy(ctx, httpretry.Hedge(0))) },
		"MaxElapsed": func(ctx context.Context) *http.Request {
			return get(httpretry.WithPolicy(ctx, httpretry.MaxElapsed(ms)))
		},
	} {
		virtual(t, name, func(t *testing.T) {
			assert.Equal(t, 1, do(httpretry.NewTransport(script(after(sec, ok)), hedged), build(t.Context())).attempts)
		})
	}
	for _, budget := range []bool{true, false} {
		virtual(t, fmt.Sprint("a failing host, with budget ", budget), func(t *testing.T) {
			rt := httpretry.NewTransport(script(status(503), status(503), after(sec, ok)), hedged, httpretry.Budget(budget), httpretry.MaxAttempts(2))
			do(rt, get(t.Context()))
			assert.Equal(t, outcome{200, 1, "OK", nil}, do(rt, get(t.Context())))
		})
	}
	virtual(t, "a key on hold", func(t *testing.T) {
		rt := httpretry.NewTransport(script(after(sec, ok), status(200, "RateLimit", "remaining=0, reset=5")), hedged, byToken)
		assert.Equal(t, 1, burst(2, ms, gets(t.Context(), rt))[0].attempts)
	})
	virtual(t, "twice over", func(t *testing.T) {
		m := script(after(sec, ok))
		do(httpretry.NewTransport(testkit.Clone(httpretry.NewTransport(m))), get(httpretry.WithPolicy(t.Context(), hedged)))
		assert.Equal(t, 2, m.calls())
	})
}

func TestHedgesAddAtMostATenth(t *testing.T) {
	for _, hosts := range []int{1, 1000} {
		virtual(t, strconv.Itoa(hosts), func(t *testing.T) {
			m := script(after(sec, ok))
			rt := httpretry.NewTransport(m, hedged)
			burst(1000, 10*ms, func(i int) outcome {
				return do(rt, request(t.Context(), http.MethodGet, "http://h"+strconv.Itoa(i%hosts), nil))
			})
			assert.InDelta(t, 1075, m.calls(), 25)
		})
	}
}

func TestHedgeQuantileLearnsPerHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stuck sync.Map
		usual := map[string]time.Duration{"near": 10 * ms, "far": sec}
		rt := httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
			if _, isStuck := stuck.LoadAndDelete(r.URL.Host); isStuck {
				return hang(r)
			}
			return after(usual[r.URL.Host], ok)(r)
		}), httpretry.HedgeQuantile(0.95))
		for host, latency := range usual {
			req := request(t.Context(), http.MethodGet, "http://"+host, nil)
			for range 50 {
				assert.Equal(t, 1, do(rt, req).attempts)
			}
			stuck.Store(host, true)
			began := time.Now()
			assert.Equal(t, 2, do(rt, req).attempts)
			assertBetween(t, 2*latency, 21*latency/10, time.Since(began))
		}
	})
}

func TestAHedgedRequestThatFailsForGoodHasNotGivenUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var seen events
		var logged bytes.Buffer
		rt := httpretry.NewTransport(script(after(sec, fail(errOwn))), hedged, seen.option(), logTo(&logged, slog.LevelWarn))
		assert.Same(t, errOwn, do(rt, get(t.Context())).err)
		assert.Empty(t, seen.giveUps)
		assert.Empty(t, logged.String())
	})
}
