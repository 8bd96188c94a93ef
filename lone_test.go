package httpretry_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// draws is how often a test repeats a call whose waits are random.
const draws = 100

// between gives the answer of a fault from one time to another, and 200 outside them.
func between(from, to time.Time, fault httpmock.Responder) roundTripper {
	return func(r *http.Request) (*http.Response, error) {
		if now := time.Now(); !now.Before(from) && now.Before(to) {
			return fault(r)
		}
		return after(10*ms, ok)(r)
	}
}

func TestALoneRequestOutlastsAnOutage(t *testing.T) {
	for name, c := range map[string]struct {
		fault httpmock.Responder
		opts  []httpretry.Option
	}{
		"502":      {fault: after(10*ms, status(502))},
		"503":      {fault: after(10*ms, status(503))},
		"529":      {fault: after(10*ms, status(529))},
		"slow 504": {fault: after(300*ms, status(504))},
		"refused":  {fault: fail(errRefused)},
		"reset":    {fault: after(ms, fail(errReset))},
		"hang":     {after(time.Hour, ok), []httpretry.Option{httpretry.AttemptTimeout(400 * ms)}},
	} {
		for history, earlier := range map[string]int{"new host": 0, "known host": 15} {
			virtual(t, name+", "+history, func(t *testing.T) {
				for i := range draws {
					outage := 12 * sec // in half of the draws; the others spread over shorter ones
					if i%2 == 0 {
						outage = outage * time.Duration(i+1) / draws
					}
					from := time.Now().Add(time.Duration(earlier) * sec)
					rt := httpretry.NewTransport(between(from, from.Add(outage), c.fault), c.opts...)
					burst(earlier, sec, gets(t.Context(), rt))
					time.Sleep(time.Until(from))

					got := do(rt, get(t.Context()))
					require.Equal(t, 200, got.status, "an outage of %v", outage)
					require.LessOrEqual(t, got.attempts, 14, "an outage of %v", outage)
					require.LessOrEqual(t, time.Since(from)-outage, 3500*ms, "after an outage of %v", outage)
				}
			})
		}
	}
}

func TestAFewRequestsOutlastAHang(t *testing.T) {
	for _, requests := range []int{2, 3} {
		virtual(t, fmt.Sprint(requests, " at once"), func(t *testing.T) {
			for range draws {
				base := between(time.Now(), time.Now().Add(12*sec), after(time.Hour, ok))
				rt := httpretry.NewTransport(base, httpretry.AttemptTimeout(400*ms))
				require.Equal(t, requests, successes(burst(requests, 0, gets(t.Context(), rt))))
			}
		})
	}
}

func TestALoneRequestGivesUp(t *testing.T) {
	type options = []httpretry.Option
	for name, c := range map[string]struct {
		fault            httpmock.Responder
		opts             options
		fewest, most     int
		earliest, latest time.Duration
	}{
		"503":                  {status(503), nil, 9, 14, 12 * sec, 15 * sec},
		"refused":              {fail(errRefused), nil, 9, 14, 12 * sec, 15 * sec},
		"500":                  {status(500), nil, 4, 4, 500 * ms, 900 * ms},
		"429":                  {status(429), nil, 20, 32, 57 * sec, 60 * sec},
		"429 with a tiny wait": {status(429, "Retry-After-Ms", "1"), nil, 20, 32, 50 * sec, 60 * sec},
		"429 with a long wait": {status(429, "Retry-After", "30"), nil, 4, 4, 90 * sec, 93 * sec},
		"MaxElapsed, longer":   {status(503), options{httpretry.MaxElapsed(time.Minute)}, 20, 4 * 14, 57 * sec, 60 * sec},
		"MaxElapsed, shorter":  {status(503), options{httpretry.MaxElapsed(5 * sec)}, 6, 7, 2 * sec, 5 * sec},
		"MaxAttempts(4)":       {status(503), options{httpretry.MaxAttempts(4)}, 4, 4, 500 * ms, 900 * ms},
		"MaxAttempts(20)":      {status(503), options{httpretry.MaxAttempts(20)}, 20, 20, 25 * sec, 50 * sec},
		"MaxAttempts on a 429": {status(429), options{httpretry.MaxAttempts(2)}, 2, 2, 600 * ms, sec},
		"Delay":                {status(503), options{httpretry.Delay(httpretry.Constant(sec))}, 4, 4, 3 * sec, 3 * sec},
		"Interactive":          {status(503), options{httpretry.Interactive()}, 3, 3, 0, sec},
		"Budget(false)":        {status(503), options{httpretry.Budget(false)}, 4, 4, 500 * ms, 900 * ms},
	} {
		virtual(t, name, func(t *testing.T) {
			for range draws {
				m := script(c.fault)
				do(httpretry.NewTransport(m, c.opts...), get(t.Context()))
				assertBetween(t, c.fewest, c.most, m.calls())
				assertBetween(t, c.earliest, c.latest, time.Since(m.began))
			}
		})
	}
}

func TestMaxElapsedLengthensThePatience(t *testing.T) {
	for _, requests := range []int{1, 200} {
		virtual(t, fmt.Sprint(requests, " at once"), func(t *testing.T) {
			base := downFor(100 * sec)
			rt := httpretry.NewTransport(base, httpretry.MaxElapsed(2*time.Minute))
			assert.Equal(t, requests, successes(burst(requests, 0, gets(t.Context(), rt))))
			assert.Less(t, int(base.attempts.Load()), 2*requests+60)
		})
	}
}

// One item that always gives 503 looks like an outage until the next request succeeds.
func TestABadItemHoldsUpABatchOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answer := ok
		rt := httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) { return after(10*ms, answer)(r) }))
		attemptsOnABadItem := func() int {
			answer = status(503)
			bad := do(rt, get(t.Context()))
			answer = ok
			require.Equal(t, 10, successes(burst(10, 20*ms, gets(t.Context(), rt))))
			return bad.attempts
		}
		assert.Greater(t, attemptsOnABadItem(), 4)
		assert.Equal(t, 4, attemptsOnABadItem())
		time.Sleep(time.Minute)
		assert.Greater(t, attemptsOnABadItem(), 4)
	})
}

func TestAHandlerStopsWaitingForAnOldOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := httpretry.NewTransport(downFor(time.Hour))
		ctx := context.WithValue(t.Context(), http.ServerContextKey, new(http.Server))
		var took [300]time.Duration
		burst(len(took), 50*ms, func(i int) outcome {
			began := time.Now()
			defer func() { took[i] = time.Since(began) }()
			return do(rt, get(ctx))
		})
		assertBetween(t, 8*sec, 10*sec, took[20])
		assert.Less(t, took[len(took)-1], 3*sec)
	})
}

func TestALoneRequestOutlastsARestart(t *testing.T) {
	t.Parallel()
	server, addr := serveAt(t, "127.0.0.1:0", reply(200))
	rt := httpretry.NewTransport(newBase(t))
	send := func() outcome { return do(rt, request(t.Context(), http.MethodGet, "http://"+addr, nil)) }
	require.Equal(t, 200, send().status)

	require.NoError(t, server.Close())
	done := make(chan outcome, 1)
	go func() { done <- send() }()
	time.Sleep(2 * sec) // four attempts take under a second
	serveAt(t, addr, reply(200))

	got := <-done
	require.NoError(t, got.err)
	assert.Equal(t, 200, got.status)
	assert.LessOrEqual(t, got.attempts, 14)
}

// serveAt starts a server on an address that a later one can take over.
func serveAt(t *testing.T, addr string, h http.Handler) (*http.Server, string) {
	t.Helper()
	l, err := net.Listen("tcp", addr)
	require.NoError(t, err)
	s := &http.Server{Handler: h, ReadHeaderTimeout: time.Minute}
	go func() { _ = s.Serve(l) }()
	t.Cleanup(func() { _ = s.Close() })
	return s, l.Addr().String()
}

func TestALoneRequestOutlastsSeveralWrongReplicas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wrong := status(http.StatusMisdirectedRequest)
		assert.Equal(t, 200, do(httpretry.NewTransport(script(wrong, wrong, wrong, wrong, wrong, ok)), get(t.Context())).status)
	})
}
