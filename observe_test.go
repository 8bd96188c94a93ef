package httpretry_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestEveryAttemptIsSeenAndCounted(t *testing.T) {
	type answers = []httpmock.Responder
	for name, c := range map[string]struct {
		answers answers
		seen    []string
		stats   httpretry.Stats
	}{
		"a success": {answers{after(ms, ok)}, []string{"1 200 1ms"}, httpretry.Stats{}},
		"retries": {
			answers{after(2*ms, status(503)), fail(errReset), ok},
			[]string{"1 503 2ms", "2 error 0s", "3 200 0s"},
			httpretry.Stats{Retries: 2},
		},
		"a retry that is never sent": {answers{status(503, "Retry-After", "3600")}, []string{"1 503 0s"}, httpretry.Stats{GiveUps: 1}},
		"a hedge that wins":          {answers{hang, after(ms, ok)}, []string{"1 error 101ms", "2 200 1ms hedge"}, httpretry.Stats{Hedges: 1}},
		"a hedge that loses":         {answers{after(150*ms, ok), hang}, []string{"1 200 150ms", "2 error 50ms hedge"}, httpretry.Stats{Hedges: 1}},
		"a hedge that fails": {
			answers{after(150*ms, status(503)), after(ms, status(502)), ok},
			[]string{"1 503 150ms", "2 502 1ms hedge", "3 200 0s"},
			httpretry.Stats{Hedges: 1, Retries: 1},
		},
		"a resume": {
			answers{cutAtFour(strongTag...), status(503), part(200, 10, digits, io.EOF, strongTag...)},
			[]string{"1 200 0s", "2 503 0s resume", "3 200 0s resume"},
			httpretry.Stats{Resumes: 2},
		},
	} {
		virtual(t, name, func(t *testing.T) {
			var seen []string
			rt := httpretry.NewTransport(script(c.answers...), hedged, httpretry.OnAttempt(func(e httpretry.Event) {
				what := "error"
				if e.Err == nil {
					what = strconv.Itoa(e.Response.StatusCode)
				}
				kind := map[[2]bool]string{{true, false}: " hedge", {false, true}: " resume"}[[2]bool{e.Hedge, e.Resuming}]
				seen = append(seen, fmt.Sprintf("%d %s %v%s", e.Attempt, what, e.Took, kind))
			}))
			do(rt, get(t.Context()))
			assert.Equal(t, c.seen, seen)
			stats := rt.Stats()
			stats.Hosts = nil
			assert.Equal(t, c.stats, stats)
		})
	}
}

var loggedTimes = regexp.MustCompile(`attempt ended.* took=(\S+) queued=(\S+)|retrying.* wait=(\S+)|queued in vain.* queued=(\S+)`)

func timeInLog(t *testing.T, log string) (sum time.Duration) {
	t.Helper()
	for _, match := range loggedTimes.FindAllStringSubmatch(log, -1) {
		for _, text := range match[1:] {
			if text != "" {
				d, err := time.ParseDuration(strings.Trim(text, `"`))
				require.NoError(t, err)
				sum += d
			}
		}
	}
	return sum
}

func TestEventsAndTheDebugLogExplainARequestsTime(t *testing.T) {
	for seed := range uint64(12) {
		virtual(t, strconv.FormatUint(seed, 10), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 2))
			failure := pick(rng, status(503), status(429), status(429, "Retry-After", "2"), fail(errRefused))
			base := roundTripper(during(pick(rng, 3*sec, 20*sec), after(7*ms, failure)))
			rt := httpretry.NewTransport(base, pick(rng, byToken, httpretry.Option{}))
			var queued atomic.Int64
			burst(100, 50*ms, func(int) outcome {
				var sum time.Duration
				var logged lockedBuffer
				began := time.Now()
				got := do(rt, get(httpretry.WithPolicy(t.Context(), logTo(&logged, slog.LevelDebug),
					httpretry.OnAttempt(func(e httpretry.Event) { sum += e.Took + e.Queued; queued.Add(int64(e.Queued)) }),
					httpretry.OnRetry(func(e httpretry.Event) { sum += e.Wait }),
					httpretry.OnGiveUp(func(e httpretry.Event) { sum += e.Queued }))))
				assert.Equal(t, time.Since(began), sum)
				if sum > 10*ms {
					assert.Equal(t, sum, timeInLog(t, logged.String()))
				}
				return got
			})
			assert.Positive(t, queued.Load())
		})
	}
}

// lockedBuffer is for a log that a timer may write to.
type lockedBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

func TestAnOutageDoesNotFloodTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged lockedBuffer
		var giveUps atomic.Int64
		rt := httpretry.NewTransport(downFor(time.Minute), logTo(&logged, slog.LevelInfo), httpretry.OnGiveUp(func(httpretry.Event) { giveUps.Add(1) }))
		outcomes := burst(7000, 10*ms, func(i int) outcome {
			ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{time.Hour, 50 * ms, 5 * sec}[i%3])
			defer cancel()
			return do(rt, request(ctx, []string{http.MethodGet, http.MethodPost}[i%2], mockURL, nil))
		})
		time.Sleep(3 * sec)

		log, stoodFor := logged.String(), 0
		for _, match := range regexp.MustCompile(`give_ups=(\d+)`).FindAllStringSubmatch(log, -1) {
			n, err := strconv.Atoi(match[1])
			require.NoError(t, err)
			stoodFor += n
		}
		assert.LessOrEqual(t, strings.Count(log, "\n"), 300)
		assert.Greater(t, stoodFor, 5000)
		assert.Equal(t, len(outcomes)-successes(outcomes), stoodFor)
		assert.EqualValues(t, stoodFor, giveUps.Load())
		assert.EqualValues(t, stoodFor, rt.Stats().GiveUps)
		assert.Equal(t, 1, strings.Count(log, `level=WARN msg="httpretry: host is down" host=api.test`))
		assert.Equal(t, 1, strings.Count(log, `level=INFO msg="httpretry: host has recovered" host=api.test outage=1m0`))
	})
}

func TestStatsShowTheHostsInTrouble(t *testing.T) {
	for name, c := range map[string]struct {
		answer httpmock.Responder
		opt    httpretry.Option
		down   bool
	}{
		"an outage":    {status(503), httpretry.Option{}, true},
		"a rate limit": {status(429, "Retry-After", "5"), byToken, false},
	} {
		virtual(t, name, func(t *testing.T) {
			inner := httpretry.NewTransport(originsWith(map[string]httpmock.Responder{"api.test": during(5*sec, c.answer)}), c.opt)
			rt := httpretry.NewTransport(inner)
			do(rt, getAt(httpretry.WithPolicy(t.Context(), httpretry.Pace(nil)), "http://healthy.test"))
			done := make(chan []outcome)
			go func() { done <- burst(100, 10*ms, gets(t.Context(), rt)) }()
			time.Sleep(3 * sec)
			synctest.Wait()
			hosts := rt.Stats().Hosts
			require.Len(t, hosts, 1)
			assert.Equal(t, httpretry.HostStats{Host: "api.test", Down: c.down, Queued: hosts[0].Queued}, hosts[0])
			assertBetween(t, 90, 100, hosts[0].Queued)
			assert.Equal(t, rt.Stats(), inner.Stats())

			assert.Equal(t, 100, successes(<-done))
			assert.Empty(t, rt.Stats().Hosts)
		})
	}
	assert.Zero(t, new(httpretry.Transport).Stats())
}
