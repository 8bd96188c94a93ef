package httpretry_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func as(ctx context.Context, token string) *http.Request {
	return request(ctx, http.MethodPost, mockURL, streamOf("abc"), "Token", token)
}

func TestPaceHoldsAKeyBackAndReleasesItInOrder(t *testing.T) {
	for name, first := range map[string]httpmock.Responder{
		"429":               status(429, "Retry-After", "5"),
		"403":               status(403, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "5"),
		"nothing remaining": status(200, "RateLimit", `"default";r=0;t=5`),
	} {
		virtual(t, name, func(t *testing.T) {
			m := script(first, ok)
			rt := httpretry.NewTransport(m, byToken)
			outcomes := burst(21, ms, func(i int) outcome {
				req := as(t.Context(), "a")
				if i == 20 {
					req = as(t.Context(), "b")
				}
				req.Header.Set("Job", strconv.Itoa(i))
				return do(rt, req)
			})
			assert.Equal(t, 21, successes(outcomes))
			times := m.sentAt()
			assert.Equal(t, []time.Duration{0, 20 * ms, 5 * sec}, times[:3], "the other key goes at once")
			for i, req := range m.reqs[len(m.reqs)-19:] {
				assert.Equal(t, strconv.Itoa(i+1), req.Header.Get("Job"))
			}
			assert.IsIncreasing(t, times)

			time.Sleep(time.Minute)
			began := time.Now()
			burst(100, 0, func(int) outcome { return do(rt, as(t.Context(), "a")) })
			assert.Zero(t, time.Since(began), "pacing lapses")
		})
	}
}

func TestPaceFailsAtOnceIfTheWaitCannotFit(t *testing.T) {
	for want, c := range map[httpretry.Reason]struct{ reset, deadline, elapsed time.Duration }{
		httpretry.ReasonDeadline: {30 * sec, 10 * sec, 0},
		httpretry.ReasonElapsed:  {30 * sec, time.Hour, 10 * sec},
		httpretry.ReasonWait:     {120 * sec, time.Hour, 0},
	} {
		virtual(t, string(want), func(t *testing.T) {
			var logged bytes.Buffer
			m := script(status(200, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", c.reset.String()))
			rt := httpretry.NewTransport(m, byToken, httpretry.MaxElapsed(c.elapsed), logTo(&logged, slog.LevelDebug))
			do(rt, as(t.Context(), "SECRET"))

			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			defer cancel()
			for _, attempts := range []int{1, 4} {
				req := as(httpretry.WithPolicy(ctx, httpretry.MaxAttempts(attempts)), "SECRET")
				var got *httpretry.Error
				require.ErrorAs(t, do(rt, req).err, &got)
				assert.Equal(t, httpretry.Error{Reason: want, Wait: c.reset, Err: got.Err}, *got)
				require.ErrorContains(t, got, "resets in "+c.reset.String())
				assert.EqualValues(t, 1, req.Body.(*stream).closes.Load())
				assert.NotContains(t, got.Error(), "SECRET")
			}
			assert.Zero(t, time.Since(m.began))
			assert.Equal(t, 1, m.calls())
			assert.Contains(t, logged.String(), "resets in")
			assert.NotContains(t, logged.String(), "SECRET")
		})
	}
}

func TestAWaiterLeavesWhenCancelledOrWhenTheResetMovesOutOfReach(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := script(after(sec, status(429, "Retry-After", "50")), status(429, "Retry-After", "5"))
		rt := httpretry.NewTransport(m, byToken, httpretry.MaxAttempts(1))
		go do(rt, as(t.Context(), "a"))
		synctest.Wait()
		do(rt, as(t.Context(), "a"))

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(50*ms, cancel)
		require.ErrorIs(t, do(rt, as(ctx, "a")).err, context.Canceled)
		assert.Equal(t, 50*ms, time.Since(m.began))

		ctx, cancel = context.WithTimeout(t.Context(), 10*sec)
		defer cancel()
		require.ErrorContains(t, do(rt, as(ctx, "a")).err, "resets in 50s")
		assert.Equal(t, sec, time.Since(m.began))
	})
}

func TestOneKeysLimitDoesNotSpendTheHostsBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
			_ = r.Body.Close()
			if r.Header.Get("Token") == "a" {
				return after(10*ms, status(429, "Retry-After", "1"))(r)
			}
			return status([]int{425, 200}[httpretry.AttemptOf(r)-1])(r)
		}), byToken)
		burst(50, 0, func(int) outcome { return do(rt, as(t.Context(), "a")) })
		began := time.Now()
		assert.Equal(t, 200, do(rt, as(t.Context(), "b")).status)
		assert.LessOrEqual(t, time.Since(began), 125*ms)
	})
}

func TestAnAbsurdResetDoesNotCloseAKeyForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := httpretry.NewTransport(script(status(429, "Retry-After", "1e400"), ok), byToken)
		assert.Equal(t, 429, do(rt, as(t.Context(), "a")).status)
		time.Sleep(23 * time.Hour)
		require.Error(t, do(rt, as(t.Context(), "a")).err)
		time.Sleep(time.Hour)
		assert.Equal(t, 200, do(rt, as(t.Context(), "a")).status)
	})
}

func TestAStrayRefusalLeavesTheKeyOpen(t *testing.T) {
	for name, c := range map[string]struct {
		accepted int
		refusal  httpmock.Responder
		want     time.Duration
	}{
		"after many successes":   {20, status(429, "Retry-After", "1"), 0},
		"after a few":            {3, status(429, "Retry-After", "1"), sec},
		"with a long wait":       {20, status(429, "Retry-After", "5"), 5 * sec},
		"with nothing remaining": {20, status(429, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1"), sec},
	} {
		virtual(t, name, func(t *testing.T) {
			m := script(append(slices.Repeat([]httpmock.Responder{ok}, c.accepted), c.refusal, ok)...)
			rt := httpretry.NewTransport(m, byToken, httpretry.MaxAttempts(1))
			for range c.accepted + 2 {
				do(rt, as(t.Context(), "a"))
			}
			assert.Equal(t, c.want, m.sentAt()[c.accepted+1])
		})
	}
}

func TestAQuietKeyDoesNotTakeItsOwnTrafficForTheLimit(t *testing.T) {
	for _, c := range []struct{ gap, asked time.Duration }{{sec, ms}, {3 * sec, ms}, {8 * sec, ms}, {8 * sec, sec}} {
		virtual(t, fmt.Sprint(c), func(t *testing.T) {
			stray := status(429, "Retry-After", c.asked.String())
			rt := httpretry.NewTransport(script(stray, ok, stray, ok), byToken)
			do(rt, get(t.Context()))
			time.Sleep(c.gap)
			do(rt, get(t.Context()))
			began := time.Now()
			assert.Equal(t, 20, successes(burst(20, 0, gets(t.Context(), rt))))
			assert.Less(t, time.Since(began), 3*sec)
		})
	}
}
