package sdk

import (
	"net/http"
	"testing"
	"time"

	"github.com/sony/gobreaker/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
)

func TestEveryAttemptTakesAToken(t *testing.T) {
	s := serve(t, reply(503, ""), reply(503, ""), reply(200, ""))
	limiter := rate.NewLimiter(rate.Every(time.Hour), 5)
	assert.Equal(t, 200, statusOf(t, Limited(s.Client().Transport, limiter), http.MethodGet, s.URL, nil))
	assert.InDelta(t, 2, limiter.Tokens(), 0.1)

	_, _, err := send(t, Limited(s.Client().Transport, rate.NewLimiter(1, 0)), http.MethodGet, s.URL, nil)
	require.ErrorContains(t, err, "exceeds limiter's burst")
	assert.EqualValues(t, 3, s.calls.Load())
}

func TestTheBreakerIgnoresABlipAndOpensOnAnOutage(t *testing.T) {
	s := serve(t, reply(503, ""), reply(200, ""), reply(503, ""))
	breaker := gobreaker.NewTwoStepCircuitBreaker[*http.Response](gobreaker.Settings{ReadyToTrip: func(gobreaker.Counts) bool { return true }})
	rt := WithBreaker(s.Client().Transport, breaker)
	assert.Equal(t, 200, statusOf(t, rt, http.MethodGet, s.URL, nil))
	assert.Equal(t, 503, statusOf(t, rt, http.MethodGet, s.URL, nil))
	_, _, err := send(t, rt, http.MethodGet, s.URL, nil)
	require.ErrorIs(t, err, gobreaker.ErrOpenState)
	assert.EqualValues(t, 2+4, s.calls.Load())
}
