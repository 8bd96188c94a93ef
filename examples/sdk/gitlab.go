package sdk

import (
	"net/http"
	"time"

	gitlab "gitlab.com/gitlab-org/api/client-go/v3"

	"github.com/httpretry/httpretry"
)

// GitLab returns a client whose retries are ours.
func GitLab(token string, opts ...gitlab.ClientOptionFunc) (*gitlab.Client, error) {
	isPut := func(r *http.Request) bool { return r.Method == http.MethodPut }
	client := httpretry.NewClient(
		httpretry.AttemptTimeout(time.Minute),
		httpretry.When(isPut, httpretry.Idempotent(false)), // some commit a file or merge a branch
	)
	return gitlab.NewClient(token, append(opts, gitlab.WithHTTPClient(client), gitlab.WithoutRetries())...)
}
