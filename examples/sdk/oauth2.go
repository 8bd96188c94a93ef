package sdk

import (
	"context"
	"net/http"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/httpretry/httpretry"
)

// OAuth2Client puts the retries above the token, so each attempt gets a valid one.
func OAuth2Client(ctx context.Context, conf *clientcredentials.Config) *http.Client {
	// Token fetches ignore a request's context, so they need a timeout of their own.
	tokenClient := httpretry.WrapClient(&http.Client{Timeout: 10 * time.Second}, httpretry.Idempotent(true))
	tokens := conf.TokenSource(context.WithValue(ctx, oauth2.HTTPClient, tokenClient))
	return httpretry.WrapClient(oauth2.NewClient(ctx, tokens))
}
