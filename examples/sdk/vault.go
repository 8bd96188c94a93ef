package sdk

import (
	"bytes"
	"net/http"
	"time"

	vault "github.com/hashicorp/vault/api"

	"github.com/httpretry/httpretry"
)

// Vault returns a client whose retries are ours. config comes from vault.DefaultConfig.
func Vault(config *vault.Config) (*vault.Client, error) {
	config.MaxRetries = 0
	client, err := vault.NewClient(config) // first, since it needs to find an *http.Transport
	isPut := func(r *http.Request) bool { return r.Method == http.MethodPut }
	config.HttpClient = httpretry.WrapClient(config.HttpClient,
		httpretry.When(isPut, httpretry.Idempotent(false)), // every write is a PUT, even one that issues a secret
		httpretry.Classify(func(e httpretry.Event) (httpretry.Verdict, time.Duration) {
			if r := e.Response; r != nil && (r.StatusCode == http.StatusPreconditionFailed || // this replica is behind
				r.StatusCode == http.StatusTooManyRequests && bytes.Contains(e.Peek(4096), []byte("rate limit quota exceeded"))) {
				return httpretry.Rejected, 0
			}
			return httpretry.Abstain, 0
		}),
	)
	return client, err
}
