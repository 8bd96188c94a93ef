package httpretry_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// downUntil is a base that answers 503 for a time, and counts attempts.
type downUntil struct {
	recovery time.Time
	attempts atomic.Int32
}

func downFor(d time.Duration) *downUntil { return &downUntil{recovery: time.Now().Add(d)} }

func (b *downUntil) RoundTrip(r *http.Request) (*http.Response, error) {
	b.attempts.Add(1)
	code := http.StatusOK
	if time.Now().Before(b.recovery) {
		code = http.StatusServiceUnavailable
	}
	time.Sleep(10 * ms)
	return &http.Response{StatusCode: code, Body: io.NopCloser(strings.NewReader("body")), Request: r}, nil
}

func TestBudgetCanBeSwitchedOff(t *testing.T) {
	for on, want := range map[bool]int{true: 1000, false: 4000} {
		virtual(t, strconv.FormatBool(on), func(t *testing.T) {
			base := downFor(time.Hour)
			burst(1000, 5*ms, gets(t.Context(), httpretry.NewTransport(base, httpretry.Budget(on))))
			assert.InDelta(t, want, base.attempts.Load(), 50)
		})
	}
}

func TestAQueuedRequestGivesUpWithItsLastResponse(t *testing.T) {
	for name, c := range map[string]struct {
		deadline, elapsed, want time.Duration
	}{
		"patience":   {time.Hour, 0, 15 * sec},
		"deadline":   {5 * sec, 0, 4500 * ms},
		"MaxElapsed": {time.Hour, 3 * sec, 3 * sec},
	} {
		virtual(t, name, func(t *testing.T) {
			rt := httpretry.NewTransport(downFor(time.Hour))
			var traffic sync.WaitGroup
			defer traffic.Wait()
			traffic.Go(func() { burst(1500, 10*ms, gets(t.Context(), rt)) })
			time.Sleep(sec)

			var seen events
			ctx, cancel := context.WithTimeout(httpretry.WithPolicy(t.Context(), seen.option(), httpretry.MaxElapsed(c.elapsed)), c.deadline)
			defer cancel()
			assert.Equal(t, outcome{status: 503, attempts: 1, body: "body"}, do(rt, get(ctx)))
			require.Equal(t, []httpretry.Reason{httpretry.ReasonBudget}, seen.reasons())
			assertBetween(t, c.want, c.want+150*ms, seen.giveUps[0].Elapsed)
		})
	}
}

func TestACallersScheduleOutranksPatience(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := downFor(40 * sec)
		rt := httpretry.NewTransport(base, httpretry.MaxAttempts(10), httpretry.Delay(httpretry.Constant(5*sec)))
		assert.Equal(t, 2000, successes(burst(2000, ms, gets(t.Context(), rt))))
		assert.Less(t, base.attempts.Load(), int32(2*2000+100))
	})
}

func TestTheLineIsBoundedAndCancellable(t *testing.T) {
	const queued, extra = 20_000, 500
	synctest.Test(t, func(t *testing.T) {
		var gaveUp atomic.Int32
		rt := httpretry.NewTransport(downFor(time.Hour), httpretry.OnGiveUp(func(httpretry.Event) { gaveUp.Add(1) }))
		ctx, cancel := context.WithCancel(t.Context())
		before := liveHeap()
		var outcomes []outcome
		go func() { outcomes = burst(queued+extra, 100*time.Microsecond, gets(ctx, rt)) }()
		time.Sleep(2100 * ms)
		patient := make(chan outcome, 1)
		go func() { patient <- do(rt, get(httpretry.WithPolicy(ctx, httpretry.Background()))) }()
		time.Sleep(3 * sec)
		synctest.Wait()
		assert.InDelta(t, extra, gaveUp.Load(), 50, "those past the bound fail early")
		assert.Empty(t, patient, "but not one with a long schedule")
		assert.Less(t, (liveHeap()-before)/queued, int64(5*kib), "heap per queued request")

		cancel()
		synctest.Wait()
		require.ErrorIs(t, outcomes[queued/2].err, context.Canceled)
		require.ErrorIs(t, (<-patient).err, context.Canceled)
	})
}

func TestAnIdleHostStartsAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dead := false
		rt := httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
			if dead || httpretry.AttemptOf(r) == 1 {
				return after(10*ms, status(503))(r)
			}
			return after(10*ms, ok)(r)
		}))
		for _, outage := range []bool{false, true, false} {
			dead = outage
			began := time.Now()
			got := successes(burst(1000, 0, gets(t.Context(), rt)))
			if !dead {
				assert.Equal(t, 1000, got)
				assert.Less(t, time.Since(began), 250*ms)
			}
			time.Sleep(15 * sec)
		}
	})
}

// A request that the host went on counting would keep later ones from being alone.
func TestAFailingRequestIsForgottenOnEveryExit(t *testing.T) {
	for name, second := range map[string]func(*http.Request, context.CancelFunc) (*http.Response, error){
		"cancelled": func(r *http.Request, cancel context.CancelFunc) (*http.Response, error) {
			cancel()
			return nil, r.Context().Err()
		},
		"final error": func(*http.Request, context.CancelFunc) (*http.Response, error) { return nil, errOwn },
		"panic":       func(*http.Request, context.CancelFunc) (*http.Response, error) { panic("in the base") },
	} {
		virtual(t, name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var rt *httpretry.Transport
			rt = httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
				if httpretry.AttemptOf(r) == 1 {
					return status(503)(r)
				}
				assert.Len(t, rt.Stats().Hosts, 1)
				return second(r, cancel)
			}))
			func() {
				defer func() { _ = recover() }()
				do(rt, get(ctx))
			}()
			time.Sleep(time.Minute)
			assert.Empty(t, rt.Stats().Hosts)
		})
	}
}

func TestManyHostsCostBoundedMemory(t *testing.T) {
	hosts := 300_000
	if raceDetector {
		hosts /= 5
	}
	synctest.Test(t, func(t *testing.T) {
		resp := [...]http.Response{{StatusCode: 503, Body: http.NoBody}, {StatusCode: 200, Body: http.NoBody}}
		rt := httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
			answer := resp[httpretry.AttemptOf(r)-1]
			return &answer, nil
		}), noDelay, httpretry.Pace(func(r *http.Request) string { return r.URL.Host }))
		req, before := get(t.Context()), liveHeap()
		for i := range hosts {
			req.URL.Host = strconv.Itoa(i)
			if got := do(rt, req); got.status != 200 {
				require.Fail(t, fmt.Sprint(i, got))
			}
		}
		assert.Less(t, liveHeap()-before, int64(14*mib))
		rt.CloseIdleConnections() // keeps it alive until here
	})
}

func TestOutagesOnRealSockets(t *testing.T) {
	const rate, before, outage, total = 200, 500 * ms, 3 * sec, 4 * sec
	for _, fault := range []string{"restart", "hang"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			var failing atomic.Bool
			handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if failing.Load() && fault == "hang" {
					stall(w, r)
				}
			})
			s, addr := serveAt(t, "127.0.0.1:0", handler)

			var requests, attempts atomic.Int32
			base := newBase(t)
			rt := httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
				if failing.Load() {
					attempts.Add(1)
					if httpretry.AttemptOf(r) == 1 {
						requests.Add(1)
					}
				}
				return base.RoundTrip(r)
			}), httpretry.AttemptTimeout(300*ms))
			done := make(chan []outcome)
			go func() {
				done <- burst(int(total*rate/sec), sec/rate, func(int) outcome { return do(rt, request(t.Context(), http.MethodGet, "http://"+addr, nil)) })
			}()

			time.Sleep(before)
			failing.Store(true)
			if fault == "restart" {
				require.NoError(t, s.Close())
			}
			time.Sleep(outage)
			failing.Store(false)
			if fault == "restart" {
				serveAt(t, addr, handler)
			}
			outcomes := <-done
			load := float64(attempts.Load()) / float64(requests.Load())
			t.Logf("%d of %d succeeded, at %.3f attempts per request in the outage", successes(outcomes), len(outcomes), load)
			assert.GreaterOrEqual(t, successes(outcomes), len(outcomes)*99/100)
			assert.LessOrEqual(t, load, 1.2)
		})
	}
}
