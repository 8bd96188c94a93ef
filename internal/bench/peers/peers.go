// Package peers sets up httpretry and the libraries that it is measured against,
// each as near to the same job as it can do.
package peers

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/PuerkitoBio/rehttp"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/httpretry/httpretry"
)

// Job is what a library is asked to do beyond its defaults.
type Job struct {
	NoDelay        bool
	AttemptTimeout time.Duration
	Logger         *slog.Logger
	Hedge          time.Duration
	HedgeQuantile  float64
	// Pace asks for a rate limiter that never binds where the library cannot
	// learn the limit itself.
	Pace bool
	// Options are for httpretry alone.
	Options []httpretry.Option
}

// Library builds a transport for a job, or returns nil if it cannot do it. With a nil
// base it has the connection pool that the library has by default.
type Library struct {
	Name string
	New  func(base http.RoundTripper, job Job) http.RoundTripper
}

// The libraries.
var (
	Ours          = Library{"httpretry", ours}
	Retryablehttp = Library{"go-retryablehttp", retryable}
	Failsafe      = Library{"failsafe-go", failsafeGo}
	Rehttp        = Library{"rehttp", re}

	// All starts with ours.
	All = []Library{Ours, Retryablehttp, Failsafe, Rehttp}
)

var silent = slog.New(slog.DiscardHandler)

func ours(base http.RoundTripper, job Job) http.RoundTripper {
	opts := []httpretry.Option{httpretry.Logger(silent), httpretry.AttemptTimeout(job.AttemptTimeout), httpretry.Hedge(job.Hedge)}
	if job.NoDelay {
		opts = append(opts, httpretry.Delay(httpretry.Constant(0)))
	}
	if job.Logger != nil {
		opts = append(opts, httpretry.Logger(job.Logger))
	}
	if job.HedgeQuantile > 0 {
		opts = append(opts, httpretry.HedgeQuantile(job.HedgeQuantile))
	}
	if job.Pace {
		opts = append(opts, httpretry.Pace(func(r *http.Request) string { return r.URL.Host }))
	}
	return httpretry.NewTransport(base, slices.Concat(opts, job.Options)...)
}

func (j Job) needsFailsafe() bool { return j.Hedge > 0 || j.HedgeQuantile > 0 || j.Pace }

func retryable(base http.RoundTripper, job Job) http.RoundTripper {
	if job.needsFailsafe() {
		return nil
	}
	c := retryablehttp.NewClient()
	if base != nil {
		c.HTTPClient.Transport = base
	}
	c.HTTPClient.Timeout, c.Logger = job.AttemptTimeout, nil
	if job.Logger != nil {
		c.Logger = job.Logger
	}
	if job.NoDelay {
		c.RetryWaitMin, c.RetryWaitMax = 0, 0
	}
	return &retryablehttp.RoundTripper{Client: c}
}

func failsafeGo(base http.RoundTripper, job Job) http.RoundTripper {
	retry := failsafehttp.NewRetryPolicyBuilder() // with no delay by default
	if job.Logger != nil {
		retry.OnRetry(func(e failsafe.ExecutionEvent[*http.Response]) { job.Logger.Debug("retrying", "attempt", e.Attempts()) })
	}
	policies := []failsafe.Policy[*http.Response]{retry.Build()}
	if job.Hedge > 0 {
		policies = append(policies, hedgepolicy.NewWithDelay[*http.Response](job.Hedge))
	}
	if job.HedgeQuantile > 0 {
		policies = append(policies, hedgepolicy.NewWithDelayQuantile[*http.Response](job.HedgeQuantile, 1000, 20))
	}
	if job.Pace {
		policies = append(policies, ratelimiter.NewBursty[*http.Response](1<<40, time.Second))
	}
	if job.AttemptTimeout > 0 {
		policies = append(policies, timeout.New[*http.Response](job.AttemptTimeout))
	}
	return failsafehttp.NewRoundTripper(orDefault(base), policies...)
}

// re gives rehttp, which has no defaults, our attempts and range of delays.
func re(base http.RoundTripper, job Job) http.RoundTripper {
	if job.needsFailsafe() {
		return nil
	}
	delay := rehttp.ExpJitterDelay(125*time.Millisecond, 10*time.Second)
	if job.NoDelay {
		delay = rehttp.ConstDelay(0)
	}
	failed := rehttp.RetryAny(
		rehttp.RetryStatuses(http.StatusTooManyRequests), rehttp.RetryStatusInterval(500, 600),
		func(a rehttp.Attempt) bool { return a.Error != nil })
	retry := rehttp.RetryAll(rehttp.RetryMaxRetries(3), failed)
	if job.Logger != nil {
		retry = rehttp.RetryAll(retry, func(a rehttp.Attempt) bool {
			job.Logger.Log(context.Background(), slog.LevelDebug, "retrying", "attempt", a.Index)
			return true
		})
	}
	t := rehttp.NewTransport(orDefault(base), retry, delay)
	t.PerAttemptTimeout = job.AttemptTimeout
	return t
}

// orDefault copies http.DefaultTransport, so that libraries do not share connections.
func orDefault(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		return http.DefaultTransport.(*http.Transport).Clone()
	}
	return base
}
