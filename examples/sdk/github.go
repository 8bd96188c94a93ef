package sdk

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/google/go-github/v93/github"

	"github.com/httpretry/httpretry"
)

// GitHubTransport is for github.WithTransport. Share it between all clients.
func GitHubTransport(base http.RoundTripper) http.RoundTripper {
	return httpretry.NewTransport(base,
		httpretry.AttemptTimeout(time.Minute),
		httpretry.Pace(func(r *http.Request) string {
			// Search, GraphQL and a few others have quotas of their own.
			path := strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/api"), "/v3") // on Enterprise Server
			return fmt.Sprint(github.GetRateLimitCategory(r.Method, path), " ", r.Header.Get("Authorization"))
		}),
		// A secondary limit may show only in the body, and then means a minute.
		httpretry.Classify(func(e httpretry.Event) (httpretry.Verdict, time.Duration) {
			if r := e.Response; r != nil && (r.StatusCode == http.StatusForbidden || r.StatusCode == http.StatusTooManyRequests) &&
				r.Header.Get("Retry-After") == "" && bytes.Contains(e.Peek(4096), []byte("secondary-rate-limits")) {
				return httpretry.Rejected, time.Minute
			}
			return httpretry.Abstain, 0
		}),
	)
}
