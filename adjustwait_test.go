package httpretry_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry"
)

func TestAdjustWait(t *testing.T) {
	to := func(d time.Duration) httpretry.Option {
		return httpretry.AdjustWait(func(httpretry.Event) time.Duration { return d })
	}
	asProposed := httpretry.AdjustWait(func(e httpretry.Event) time.Duration { return e.Wait })
	fromHeader := httpretry.AdjustWait(func(e httpretry.Event) time.Duration {
		d, _ := time.ParseDuration(e.Response.Header.Get("Retry-After") + "ms")
		return d
	})
	type options = []httpretry.Option
	for name, c := range map[string]struct {
		asked  string
		opts   options
		took   time.Duration
		reason httpretry.Reason
	}{
		"shortens a server's wait":      {"30", options{to(3 * sec)}, 3 * sec, ""},
		"even one that is too long":     {"86400", options{to(3 * sec)}, 3 * sec, ""},
		"lengthens":                     {"1", options{to(20 * sec)}, 20 * sec, ""},
		"negative is none":              {"30", options{to(-sec)}, 0, ""},
		"sees the response":             {"30", options{fromHeader}, 30 * ms, ""},
		"the last wins":                 {"30", options{to(sec), to(2 * sec)}, 2 * sec, ""},
		"a long delay of one's own":     {"1", options{asProposed, httpretry.Delay(httpretry.Constant(2 * time.Minute))}, 2 * time.Minute, ""},
		"a server's wait stays limited": {"61", options{asProposed}, 0, httpretry.ReasonWait},
		"and so is a lengthened one":    {"1", options{to(61 * sec)}, 0, httpretry.ReasonWait},
		"MaxElapsed applies":            {"1", options{to(20 * sec), httpretry.MaxElapsed(10 * sec)}, 0, httpretry.ReasonElapsed},
		"the deadline applies":          {"1", options{to(time.Hour), httpretry.MaxElapsed(2 * time.Hour)}, 0, httpretry.ReasonDeadline},
	} {
		virtual(t, name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
			defer cancel()
			var seen events
			began := time.Now()
			got := do(httpretry.NewTransport(script(status(429, "Retry-After", c.asked), ok), append(c.opts, seen.option())...), get(ctx))
			assert.Equal(t, c.took, time.Since(began))
			if c.reason != "" {
				assert.Equal(t, []httpretry.Reason{c.reason}, seen.reasons())
				return
			}
			assert.Equal(t, 200, got.status)
			assert.Equal(t, c.took, seen.retries[0].Wait)
		})
	}
	for _, code := range []int{503, 429} {
		virtual(t, "no wait is no storm against "+strconv.Itoa(code), func(t *testing.T) {
			assert.Equal(t, 4, do(httpretry.NewTransport(script(status(code)), to(0)), get(t.Context())).attempts)
			assert.Greater(t, do(httpretry.NewTransport(script(status(code)), to(sec)), get(t.Context())).attempts, 10)
		})
	}
}
