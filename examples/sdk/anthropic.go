package sdk

import (
	"bytes"
	"net/http"
	"strings"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"

	"github.com/httpretry/httpretry"
)

// Anthropic returns a client that retries a stream until its first event has come.
func Anthropic(opts ...option.RequestOption) anthropic.Client {
	isMessage := func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/v1/messages") }
	client := httpretry.NewClient(
		httpretry.AwaitFirstByte(true),
		httpretry.AttemptTimeout(10*time.Minute),
		httpretry.When(isMessage, httpretry.Idempotent(true)), // a repeat may be billed
		httpretry.Classify(overloaded),
	)
	return anthropic.NewClient(append(opts, option.WithHTTPClient(client), option.WithMaxRetries(0))...)
}

// overloaded finds a refusal inside a 200. The model's own words may be anything, so
// it looks only at a stream that starts with an error.
func overloaded(e httpretry.Event) (httpretry.Verdict, time.Duration) {
	if e.Response != nil && strings.HasPrefix(e.Response.Header.Get("Content-Type"), "text/event-stream") {
		first := e.Peek(1024)
		if bytes.HasPrefix(first, []byte("event: error")) && bytes.Contains(first, []byte(`"overloaded_error"`)) {
			return httpretry.Rejected, time.Second
		}
	}
	return httpretry.Abstain, 0
}
