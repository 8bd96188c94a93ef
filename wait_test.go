package httpretry_test

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestSchedules(t *testing.T) {
	four := httpretry.MaxAttempts(4)
	for name, c := range map[string]struct {
		answer httpmock.Responder
		opt    httpretry.Option
		waits  []time.Duration // before jitter takes up to 40% off
	}{
		"default":          {status(503), httpretry.MaxAttempts(8), []time.Duration{125 * ms, 250 * ms, 500 * ms, sec, 2 * sec, 3 * sec, 3 * sec}},
		"default for 429":  {status(429), four, []time.Duration{sec, 2 * sec, 3 * sec}},
		"429 with junk":    {status(429, "Retry-After", "-1"), four, []time.Duration{sec, 2 * sec, 3 * sec}},
		"429 with no wait": {status(429, "Retry-After", "0"), four, []time.Duration{125 * ms, 250 * ms, 500 * ms}},
		"Interactive":      {status(429), httpretry.Interactive(), []time.Duration{25 * ms, 50 * ms}},
		"Background":       {fail(errReset), httpretry.Background(), []time.Duration{sec, 2 * sec, 4 * sec, 8 * sec, 16 * sec, 32 * sec, 60 * sec, 60 * sec, 60 * sec}},
		"own function":     {status(503), httpretry.Delay(func(retry int) time.Duration { return time.Duration(retry-2) * time.Hour }), []time.Duration{0, 0, time.Hour}},
	} {
		virtual(t, name, func(t *testing.T) {
			m := script(c.answer)
			do(httpretry.NewTransport(m, c.opt), get(t.Context()))
			times := m.sentAt()
			require.Len(t, times, len(c.waits)+1)
			for i, wait := range c.waits {
				assertBetween(t, wait*6/10, wait, times[i+1]-times[i])
			}
		})
	}
}

func TestTheServersWaitIsOnlyLengthened(t *testing.T) {
	virtual(t, "jitter", func(t *testing.T) {
		seen := map[time.Duration]bool{}
		for range 50 {
			m := script(status(500, "Retry-After", "60"), ok)
			do(httpretry.NewTransport(m), get(t.Context()))
			assertBetween(t, 60*sec, 61*sec, m.sentAt()[1])
			seen[m.sentAt()[1]] = true
		}
		assert.Greater(t, len(seen), 40)
	})
	virtual(t, "within the deadline", func(t *testing.T) {
		for range 50 {
			ctx, cancel := context.WithTimeout(t.Context(), 10100*ms)
			assert.Equal(t, 200, do(httpretry.NewTransport(script(status(429, "Retry-After", "10"), ok)), get(ctx)).status)
			cancel()
		}
	})
	virtual(t, "a longer backoff wins", func(t *testing.T) {
		m := script(status(429, "Retry-After", "1"), ok)
		do(httpretry.NewTransport(m, httpretry.Delay(httpretry.Constant(5*sec))), get(t.Context()))
		assert.Equal(t, 5*sec, m.sentAt()[1])
	})
	virtual(t, "GitHub's reset", func(t *testing.T) {
		reset := strconv.FormatInt(time.Now().Add(30*sec).Unix(), 10)
		m := script(status(403, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", reset), ok)
		do(httpretry.NewTransport(m), get(t.Context()))
		assertBetween(t, 30*sec, 31*sec, m.sentAt()[1])
	})
	virtual(t, "MaxElapsed allows more than a minute", func(t *testing.T) {
		m := script(status(429, "Retry-After", "600"), ok)
		do(httpretry.NewTransport(m, httpretry.Background()), get(t.Context()))
		assertBetween(t, 600*sec, 601*sec, m.sentAt()[1])
	})
}

func TestAWaitThatCannotFitIsNotBegun(t *testing.T) {
	for name, c := range map[string]struct {
		retryAfter        string
		deadline, elapsed time.Duration
		want              httpretry.Reason
	}{
		"deadline":          {"5", 5 * sec, 0, httpretry.ReasonDeadline},
		"MaxElapsed":        {"5", time.Hour, 4 * sec, httpretry.ReasonElapsed},
		"the nearer":        {"5", 3 * sec, 4 * sec, httpretry.ReasonDeadline},
		"over a minute":     {"60.5", time.Hour, 0, httpretry.ReasonWait},
		"overflow":          {"1e400", time.Hour, 0, httpretry.ReasonWait},
		"overflow, elapsed": {"9999999999", 2 * time.Hour, time.Hour, httpretry.ReasonElapsed},
	} {
		virtual(t, name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
			defer cancel()
			var seen events
			m := script(status(429, "Retry-After", c.retryAfter))
			got := do(httpretry.NewTransport(m, httpretry.MaxElapsed(c.elapsed), seen.option()), get(ctx))
			assert.Equal(t, outcome{status: 429, attempts: 1, body: "Too Many Requests"}, got)
			assert.Zero(t, time.Since(m.began))
			assert.Equal(t, []httpretry.Reason{c.want}, seen.reasons())
			assert.GreaterOrEqual(t, seen.giveUps[0].Wait, 5*sec)
		})
	}
}

func TestMaxElapsedBoundsStartsOnly(t *testing.T) {
	limits := []httpretry.Option{httpretry.MaxAttempts(99), httpretry.MaxElapsed(4 * sec), httpretry.Delay(httpretry.Constant(sec))}
	virtual(t, "slow attempts", func(t *testing.T) {
		m := script(after(sec, status(503)))
		assert.Equal(t, 503, do(httpretry.NewTransport(m, limits...), get(t.Context())).status)
		assert.Equal(t, []time.Duration{0, 2 * sec, 4 * sec}, m.sentAt())
	})
	virtual(t, "a slow hook", func(t *testing.T) {
		slow := httpretry.OnRetry(func(httpretry.Event) { time.Sleep(5 * sec) })
		assert.Equal(t, 1, do(httpretry.NewTransport(script(status(503)), append(limits, slow)...), get(t.Context())).attempts)
	})
}

func TestCancellationEndsAWait(t *testing.T) {
	long := httpretry.Delay(httpretry.Constant(10 * sec))
	errWhy := errors.New("why")
	for name, answer := range map[string]httpmock.Responder{"status 503": status(503), "connection reset": fail(errReset)} {
		virtual(t, name, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(50*ms, func() { cancel(errWhy) })
			m, body := script(answer), streamOf("abc")
			err := do(httpretry.NewTransport(m, long), request(ctx, http.MethodPut, mockURL, body)).err
			assert.Equal(t, 50*ms, time.Since(m.began))
			require.ErrorIs(t, err, context.Canceled)
			require.ErrorIs(t, err, errWhy)
			require.ErrorContains(t, err, name)
			assert.Equal(t, name == "connection reset", errors.Is(err, errReset))
			assert.EqualValues(t, 1, body.closes.Load())
		})
	}
	virtual(t, "Request.Cancel", func(t *testing.T) {
		cancel := make(chan struct{})
		time.AfterFunc(50*ms, func() { close(cancel) })
		m, req := script(status(503)), get(t.Context())
		req.Cancel = cancel //nolint:staticcheck // http.Client still uses it
		require.ErrorIs(t, do(httpretry.NewTransport(m, long), req).err, context.Canceled)
		assert.Equal(t, 50*ms, time.Since(m.began))
	})
	virtual(t, "no rule overrides it", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), sec)
		defer cancel()
		m := script(hang)
		assert.Equal(t, context.DeadlineExceeded, do(httpretry.NewTransport(m, verdict(httpretry.Rejected, 0)), get(ctx)).err)
		assert.Equal(t, 1, m.calls())
	})
}
