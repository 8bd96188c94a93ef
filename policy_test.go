package httpretry_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestLayers(t *testing.T) {
	n := httpretry.MaxAttempts
	isGet := func(r *http.Request) bool { return r.Method == http.MethodGet }
	isPut := func(r *http.Request) bool { return r.Method == http.MethodPut }
	type options = []httpretry.Option
	for name, c := range map[string]struct {
		transport, outer, inner options
		want                    int
	}{
		"defaults":             {options{{}}, nil, nil, 4},
		"the last wins":        {options{n(2), n(3)}, nil, nil, 3},
		"context":              {options{n(2)}, options{n(5)}, nil, 5},
		"inner context":        {options{n(2)}, options{n(5)}, options{n(6)}, 6},
		"When":                 {options{n(2), httpretry.When(isGet, n(3)), httpretry.When(isPut, n(5))}, nil, nil, 3},
		"When is in place":     {options{httpretry.When(isGet, n(3)), n(2)}, nil, nil, 2},
		"When is in a layer":   {options{httpretry.When(isGet, n(3))}, options{n(2)}, nil, 2},
		"nested When":          {nil, options{httpretry.When(isGet, httpretry.When(isGet, n(6)), httpretry.When(isPut, n(1)))}, nil, 6},
		"Options is in order":  {options{httpretry.Options(n(2), httpretry.When(isGet, n(3)), httpretry.Options(), n(5))}, nil, nil, 5},
		"Options in a context": {options{n(2)}, options{httpretry.Options(n(3), httpretry.Options(n(6)))}, nil, 6},
		"over a preset":        {options{httpretry.Interactive(), n(2)}, nil, nil, 2},
	} {
		virtual(t, name, func(t *testing.T) {
			ctx := httpretry.WithPolicy(context.WithoutCancel(httpretry.WithPolicy(t.Context(), c.outer...)), c.inner...)
			assert.Equal(t, c.want, do(httpretry.NewTransport(script(status(500)), c.transport...), get(ctx)).attempts)
		})
	}
}

func TestHooksAccumulateOldestFirst(t *testing.T) {
	var order string
	hook := func(name string) httpretry.Option { return httpretry.OnRetry(func(httpretry.Event) { order += name }) }
	shared := hook("s")
	m := script(status(503))
	inner := httpretry.NewTransport(m, noDelay, httpretry.MaxAttempts(2), hook("a"), httpretry.OnRetry(nil))
	outer := httpretry.NewTransport(inner, hook("b"))
	do(outer, get(httpretry.WithPolicy(t.Context(), shared, shared)))
	order += " "
	do(inner, get(httpretry.WithPolicy(t.Context(), shared)))
	assert.Equal(t, "abss as", order)
}

func TestSenselessOptions(t *testing.T) {
	for want, opt := range map[string]httpretry.Option{
		"MaxAttempts(0)":          httpretry.MaxAttempts(0),
		"MaxElapsed(-1s)":         httpretry.MaxElapsed(-sec),
		"AttemptTimeout(-1ns)":    httpretry.AttemptTimeout(-1),
		"StallTimeout(-1ns)":      httpretry.StallTimeout(-1),
		"Hedge(-1ns)":             httpretry.Hedge(-1),
		"HedgeQuantile(95)":       httpretry.HedgeQuantile(95),
		"HedgeQuantile(NaN)":      httpretry.HedgeQuantile(math.NaN()),
		"BufferLimit(-1)":         httpretry.BufferLimit(-1),
		"BufferResponse(-1)":      httpretry.BufferResponse(-1),
		"SpillToDisk(-1)":         httpretry.SpillToDisk("", -1),
		"Delay(nil)":              httpretry.Delay(httpretry.Backoff(nil).Jitter(0.5)),
		"RetryOnStatus(99)":       httpretry.RetryOnStatus(500, 99),
		"StopOnStatus(600)":       httpretry.StopOnStatus(600),
		"RetryOnError(nil)":       httpretry.RetryOnError(nil),
		"Classify(nil)":           httpretry.Classify(nil),
		"AdjustWait(nil)":         httpretry.AdjustWait(nil),
		"Failover: needs":         httpretry.Failover(),
		"MaxAttempts(-1)":         httpretry.Options(noDelay, httpretry.Options(httpretry.MaxAttempts(-1), httpretry.MaxAttempts(-2))),
		"When(nil)":               httpretry.When(nil),
		`IdempotencyKey("a\nb:")`: httpretry.IdempotencyKey("a\nb:"),
	} {
		require.ErrorContains(t, httpretry.Validate(noDelay, httpretry.When(func(*http.Request) bool { return false }, opt)), "httpretry: "+want)
		m := script(ok)
		inTransport, inContext := streamOf("abc"), streamOf("abc")
		require.ErrorContains(t, do(httpretry.NewTransport(m, opt, httpretry.Background()), request(t.Context(), http.MethodPut, mockURL, inTransport)).err, "httpretry: "+want)
		require.ErrorContains(t, do(httpretry.NewTransport(m), request(httpretry.WithPolicy(t.Context(), opt), http.MethodPut, mockURL, inContext)).err, want)
		assert.Zero(t, m.calls())
		inTransport.requireClosedOnce(t)
		inContext.requireClosedOnce(t)
	}
}

func TestSensibleOptionsAreValid(t *testing.T) {
	require.NoError(t, httpretry.Validate())
	require.NoError(t, httpretry.Validate(httpretry.Option{}, httpretry.OnAttempt(nil), httpretry.Options(httpretry.When(anyRequest, httpretry.Background()))))
}

func TestVerdictsHaveNames(t *testing.T) {
	assert.Equal(t, "[Abstain Final Transient Rejected Verdict(4) Verdict(-1)]",
		fmt.Sprint([]httpretry.Verdict{httpretry.Abstain, httpretry.Final, httpretry.Transient, httpretry.Rejected, 4, -1}))
}
