package sdk

import (
	"errors"
	"net/http"

	"github.com/sony/gobreaker/v2"
	"golang.org/x/time/rate"

	"github.com/httpretry/httpretry"
)

// Limited puts the limiter below the retries, so that every attempt takes a token.
func Limited(base http.RoundTripper, limiter *rate.Limiter) http.RoundTripper {
	return httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
		if err := limiter.Wait(r.Context()); err != nil {
			return refuse(r, err)
		}
		return base.RoundTrip(r)
	}))
}

// WithBreaker puts the breaker above the retries, so that a blip does not trip it.
func WithBreaker(base http.RoundTripper, breaker *gobreaker.TwoStepCircuitBreaker[*http.Response]) http.RoundTripper {
	retrying := httpretry.NewTransport(base, httpretry.MaxAttempts(4)) // or it would hear of an outage 15 s late
	return roundTripper(func(r *http.Request) (*http.Response, error) {
		done, err := breaker.Allow()
		if err != nil {
			return refuse(r, err)
		}
		resp, err := retrying.RoundTrip(r)
		if err == nil && resp.StatusCode >= http.StatusInternalServerError {
			done(errors.New(resp.Status))
		} else {
			done(err)
		}
		return resp, err
	})
}
