package httpretry_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry"
)

func TestWhichRequestsAreIdempotent(t *testing.T) {
	var none httpretry.Option
	for _, c := range []struct {
		method string
		header http.Header
		opt    httpretry.Option
		want   bool
	}{
		{"", nil, none, true},
		{"GET", nil, none, true},
		{"HEAD", nil, none, true},
		{"OPTIONS", nil, none, true},
		{"TRACE", nil, none, true},
		{"QUERY", nil, none, true},
		{"PROPFIND", nil, none, true},
		{"REPORT", nil, none, true},
		{"SEARCH", nil, none, true},
		{"PUT", nil, none, true},
		{"DELETE", nil, none, true},
		{"POST", nil, none, false},
		{"PATCH", nil, none, false},
		{"CONNECT", nil, none, false},
		{"LOCK", nil, none, false},
		{"POST", header("Idempotency-Key", "1"), none, true},
		{"POST", http.Header{"idempotency-key": {"1"}}, none, true},
		{"POST", header("Idempotency-Key", " "), none, false},
		{"POST", http.Header{"Idempotency-Key": nil}, none, false},
		{"LOCK", header("Request-Id", "1"), httpretry.IdempotencyKey("request-id"), true},
		{"PATCH", nil, httpretry.IdempotencyKey("Request-Id"), true},
		{"GET", header("If-None-Match", `"1"`), none, true},
		{"PUT", header("If-None-Match", "*"), none, false},
		{"PUT", http.Header{"if-match": {`"1"`}}, none, false},
		{"DELETE", header("If-Unmodified-Since", "Tue, 05 Jan 2021 11:00:00 GMT"), none, false},
		{"POST", header("If-Match", `"1"`, "Idempotency-Key", "1"), none, false},
		{"POST", nil, httpretry.Idempotent(true), true},
		{"PUT", header("If-Match", `"1"`), httpretry.Idempotent(true), true},
		{"GET", nil, httpretry.Idempotent(false), false},
		{"POST", header("Idempotency-Key", "1"), httpretry.Idempotent(false), false},
	} {
		m := script(status(502), ok)
		req := get(t.Context())
		req.Method, req.Header = c.method, c.header
		do(httpretry.NewTransport(m, noDelay, c.opt), req)
		assert.Equal(t, c.want, m.calls() == 2, fmt.Sprint(c.method, c.header))
	}
}

func TestIdempotencyKey(t *testing.T) {
	m := script(status(502), ok)
	rt := httpretry.NewTransport(m, noDelay, httpretry.IdempotencyKey("Key"))
	do(rt, request(t.Context(), http.MethodPost, mockURL, nil))
	do(rt, request(t.Context(), http.MethodPost, mockURL, nil))
	do(rt, request(t.Context(), http.MethodPost, mockURL, nil, "Key", "mine"))
	do(rt, request(t.Context(), http.MethodPut, mockURL, nil))
	do(rt, request(httpretry.WithPolicy(t.Context(), httpretry.IdempotencyKey("")), http.MethodPost, mockURL, nil))
	var keys []string
	for _, req := range m.reqs {
		keys = append(keys, req.Header.Get("Key"))
	}
	assert.GreaterOrEqual(t, len(keys[0]), 26)
	assert.Equal(t, keys[0], keys[1], "one key for all the attempts of a call")
	assert.NotEqual(t, keys[0], keys[2])
	assert.Equal(t, []string{"mine", "", ""}, keys[3:])
}

func TestAWithheldRetryNamesTheWayToOptIn(t *testing.T) {
	var logged bytes.Buffer
	got := do(httpretry.NewTransport(script(status(502)), logTo(&logged, slog.LevelWarn)), request(t.Context(), http.MethodPost, mockURL, nil))
	assert.Equal(t, outcome{status: 502, attempts: 1, body: "Bad Gateway"}, got)
	assert.Contains(t, logged.String(), "reason=unsafe")
	assert.Contains(t, logged.String(), "httpretry.Idempotent(true)")
}

func TestARepeatedDeleteCanBeToldByItsAttempts(t *testing.T) {
	got := do(httpretry.NewTransport(script(status(502), status(404)), noDelay), request(t.Context(), http.MethodDelete, mockURL, nil))
	assert.Equal(t, outcome{status: 404, attempts: 2, body: "Not Found"}, got)
}

func TestAWithheldRetryOfA429SaysWhy(t *testing.T) {
	var logged bytes.Buffer
	m := script(status(429, "Content-Type", "application/json"))
	do(httpretry.NewTransport(m, logTo(&logged, slog.LevelWarn)), request(t.Context(), http.MethodPost, mockURL, nil))
	assert.Regexp(t, "status=429 reason=unsafe hint=.this 429 .*httpretry.Rejected", logged.String())
}

func TestARefusalOfALaterHopIsNoRefusal(t *testing.T) {
	for name, c := range map[string]struct {
		second http.HandlerFunc
		opt    httpretry.Option
	}{
		"429":       {second: reply(429)},
		"503":       {second: reply(503, "Retry-After", "0")},
		"by a rule": {reply(400), verdict(httpretry.Rejected, 0)},
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, http1, reply(303, "Location", "/result"), c.second)
			rt := httpretry.NewTransport(roundTripper(s.Client().Do), noDelay, c.opt)
			assert.Equal(t, 1, do(rt, request(t.Context(), http.MethodPost, s.URL, strings.NewReader("abc"))).attempts)
			assert.EqualValues(t, 2, s.calls.Load())
		})
	}
}

func TestAKeyedWriteThatMeetsItselfIsRetried(t *testing.T) {
	key := []string{"Idempotency-Key", "1"}
	for name, c := range map[string]struct {
		method  string
		headers []string
		answers []httpmock.Responder
		want    int
	}{
		"after a timeout": {http.MethodPost, key, []httpmock.Responder{hang, status(409), status(409), status(201)}, 201},
		"at first":        {http.MethodPost, key, []httpmock.Responder{status(409), status(201)}, 409},
		"after a refusal": {http.MethodPost, key, []httpmock.Responder{status(429), status(409), status(201)}, 409},
		"told not to":     {http.MethodPost, key, []httpmock.Responder{hang, status(409, "X-Should-Retry", "false"), status(201)}, 409},
		"with no key":     {http.MethodPut, nil, []httpmock.Responder{hang, status(409), status(201)}, 409},
	} {
		virtual(t, name, func(t *testing.T) {
			rt := httpretry.NewTransport(script(c.answers...), httpretry.AttemptTimeout(sec))
			assert.Equal(t, c.want, do(rt, request(t.Context(), c.method, mockURL, nil, c.headers...)).status)
		})
	}
}
