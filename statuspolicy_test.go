package httpretry_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry"
)

func TestEveryStatus(t *testing.T) {
	want := map[int]repeats{
		421: always, 425: always, 429: always, 529: always,
		408: idempotent, 500: idempotent, 502: idempotent, 503: idempotent, 504: idempotent,
		520: idempotent, 521: idempotent, 522: idempotent, 523: idempotent, 524: idempotent,
	}
	for code := 200; code < 600; code++ {
		if want[code] == "" {
			want[code] = never
		}
		assert.Equal(t, want[code], repeatsOn(t, status(code), noDelay), code)
	}
}

func TestStatusesWithHeaders(t *testing.T) {
	const wait = "Retry-After"
	for _, c := range []struct {
		code    int
		headers []string
		want    repeats
	}{
		{503, []string{wait, "1"}, always},
		{503, []string{wait, "0"}, always},
		{503, []string{"retry-after-ms", "5"}, always},
		{503, []string{wait, "soon"}, idempotent},
		{503, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1"}, idempotent},
		{503, []string{wait, "5", "X-Varnish", "1"}, idempotent},
		{503, []string{wait, "5", "Via", "1.1 cdn", "Via", "1.1 varnish (Varnish/7.1)"}, idempotent},
		{503, []string{wait, "5", "Server", "VARNISH"}, idempotent},
		{502, []string{wait, "1"}, idempotent},
		{524, []string{wait, "1"}, idempotent},
		{429, []string{"Content-Type", " Text/HTML"}, always},
		{429, []string{"Content-Type", "application/json"}, idempotent},
		{429, []string{"Content-Type", "application/json", wait, "soon"}, idempotent},
		{429, []string{"Content-Type", "application/json", wait, "0"}, always},
		{429, []string{"Content-Type", "application/problem+json", "X-RateLimit-Limit", "10"}, always},
		{408, []string{wait, "1"}, idempotent},
		{403, []string{wait, "1"}, always},
		{403, []string{"X-RateLimit-Remaining", "0"}, always},
		{403, []string{"X-RateLimit-Remaining", "7", "X-RateLimit-Reset", "1"}, never},
		{403, []string{wait, "nan"}, never},
		{401, []string{wait, "1"}, never},
		{200, []string{wait, "1", "X-Should-Retry", "true"}, never},
		{429, []string{"X-Should-Retry", " False"}, never},
		{500, []string{"Stripe-Should-Retry", "false"}, never},
		{409, []string{"X-Should-Retry", "TRUE"}, idempotent},
		{400, []string{"Stripe-Should-Retry", "true"}, idempotent},
		{429, []string{"X-Should-Retry", "true"}, always},
		{500, []string{"X-Should-Retry", "true", "Stripe-Should-Retry", "false"}, never},
		{500, []string{"X-Should-Retry", "maybe"}, idempotent},
	} {
		virtual(t, fmt.Sprint(c.code, c.headers), func(t *testing.T) {
			assert.Equal(t, c.want, repeatsOn(t, status(c.code, c.headers...)))
		})
	}
	virtual(t, "Varnish's reason phrase", func(t *testing.T) {
		assert.Equal(t, idempotent, repeatsOn(t, func(r *http.Request) (*http.Response, error) {
			resp, err := status(503, wait, "5")(r)
			resp.Status = "503 Backend fetch failed"
			return resp, err
		}))
	})
}

func TestRules(t *testing.T) {
	type options = []httpretry.Option
	for name, c := range map[string]struct {
		answer httpmock.Responder
		opts   options
		want   repeats
	}{
		"RetryOnStatus":            {status(409), options{httpretry.RetryOnStatus(404, 409)}, idempotent},
		"RetryOnStatus of refusal": {status(429), options{httpretry.RetryOnStatus(429)}, always},
		"StopOnStatus":             {status(429), options{httpretry.StopOnStatus(429)}, never},
		"newest first":             {status(503), options{httpretry.RetryOnStatus(503), httpretry.StopOnStatus(503)}, never},
		"abstention asks the next": {status(404), options{httpretry.RetryOnStatus(404), httpretry.StopOnStatus(500)}, idempotent},
		"unknown error":            {fail(errOwn), nil, never},
		"RetryOnError":             {fail(fmt.Errorf("wrapped: %w", errOwn)), options{httpretry.RetryOnError(errOwn)}, idempotent},
		"Rejected":                 {status(500), options{verdict(httpretry.Rejected, 0)}, always},
		"a success":                {ok, options{verdict(httpretry.Transient, 0)}, idempotent},
		"Final error":              {fail(errReset), options{verdict(httpretry.Final, 0)}, never},
		"senseless verdict":        {status(503), options{verdict(99, 0)}, never},
		"over should-retry":        {status(503, "X-Should-Retry", "false"), options{httpretry.RetryOnStatus(503)}, idempotent},
		"not over a limit":         {status(500), options{verdict(httpretry.Rejected, 0), httpretry.MaxAttempts(1)}, never},
	} {
		virtual(t, name, func(t *testing.T) { assert.Equal(t, c.want, repeatsOn(t, c.answer, c.opts...)) })
	}
}

func TestARuleNamesAWait(t *testing.T) {
	for _, v := range []httpretry.Verdict{httpretry.Transient, httpretry.Abstain} {
		virtual(t, fmt.Sprint(v), func(t *testing.T) {
			m := script(status(503), ok)
			do(httpretry.NewTransport(m, verdict(v, time.Minute)), get(t.Context()))
			assert.Equal(t, []time.Duration{0, time.Minute}, m.sentAt())
		})
	}
}

func TestPaceHoldsOnlyForAFreshReportOfASpentQuota(t *testing.T) {
	for name, c := range map[string]struct {
		first httpmock.Responder
		want  time.Duration
	}{
		"fresh":        {status(200, "RateLimit", `"default";a=0;w=30`, "Age", "0"), 30 * sec},
		"a stored 200": {status(200, "RateLimit", `"default";a=0;w=30`, "Age", "7200"), 0},
		"a stored 404": {status(404, "RateLimit", `"default";a=0;w=30`, "Age", "5"), 0},
	} {
		virtual(t, name, func(t *testing.T) {
			m := script(c.first, ok)
			rt := httpretry.NewTransport(m, byToken)
			do(rt, get(t.Context()))
			assert.Equal(t, 200, do(rt, get(t.Context())).status)
			assertBetween(t, c.want, c.want*5/4, m.sentAt()[1])
		})
	}
}
