package sdk

import (
	"bytes"
	"net/http"
	"time"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/httpretry/httpretry"
)

// OpenAI returns a client whose retries are ours.
func OpenAI(opts ...option.RequestOption) openai.Client {
	client := httpretry.NewClient(
		httpretry.AttemptTimeout(10*time.Minute),
		httpretry.Idempotent(true), // as the SDK assumes; a repeat may be billed
		httpretry.Classify(func(e httpretry.Event) (httpretry.Verdict, time.Duration) {
			if e.Response != nil && e.Response.StatusCode == http.StatusTooManyRequests &&
				bytes.Contains(e.Peek(4096), []byte("insufficient_quota")) {
				return httpretry.Final, 0
			}
			return httpretry.Abstain, 0
		}),
	)
	return openai.NewClient(append(opts, option.WithHTTPClient(client), option.WithMaxRetries(0))...)
}
