package sdk

import (
	"net/http"
	"strings"
	"time"

	"oras.land/oras-go/v2/registry/remote/auth"

	"github.com/httpretry/httpretry"
)

// ORAS is for remote.Repository.Client. It keeps oras-go's six attempts and its cap on waits.
func ORAS(credential auth.CredentialFunc) *auth.Client {
	opensUpload := func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/blobs/uploads/") }
	return &auth.Client{Credential: credential, Cache: auth.NewCache(), Client: httpretry.NewClient(
		httpretry.MaxAttempts(6),
		httpretry.AdjustWait(func(e httpretry.Event) time.Duration { return min(e.Wait, 3*time.Second) }),
		httpretry.When(opensUpload, httpretry.Idempotent(true)), // a repeat leaves only an empty upload behind
	)}
}
