package sdk

import (
	"context"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/httpretry/httpretry"
)

func credentials(tokens *server) *clientcredentials.Config {
	return &clientcredentials.Config{ClientID: "id", ClientSecret: "secret", TokenURL: tokens.URL, AuthStyle: oauth2.AuthStyleInHeader}
}

// token is good for one second, since oauth2 renews ten seconds early.
func token(name string) http.HandlerFunc {
	return reply(200, fmt.Sprintf(`{"access_token":%q,"token_type":"Bearer","expires_in":11}`, name))
}

func TestOAuth2TokenExpiresDuringAWait(t *testing.T) {
	wrongOrder := func(ctx context.Context, conf *clientcredentials.Config) *http.Client {
		return conf.Client(context.WithValue(ctx, oauth2.HTTPClient, httpretry.NewClient()))
	}
	for want, newClient := range map[int]func(context.Context, *clientcredentials.Config) *http.Client{200: OAuth2Client, 401: wrongOrder} {
		t.Run(fmt.Sprint(want), func(t *testing.T) {
			t.Parallel()
			api := serve(t, reply(503, "", "Retry-After", "1.1"), func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Authorization") != "Bearer new" {
					w.WriteHeader(http.StatusUnauthorized)
				}
			})
			client := newClient(t.Context(), credentials(serve(t, token("old"), token("new"))))
			assert.Equal(t, want, statusOf(t, client.Transport, http.MethodGet, api.URL, nil))
		})
	}
}

func TestOAuth2TokenFetchesDoNotMultiply(t *testing.T) {
	api := serve(t, reply(200, ""))
	fetch := func(tokens *server) error {
		_, _, err := send(t, OAuth2Client(httpretry.WithPolicy(t.Context(), noDelay), credentials(tokens)).Transport, http.MethodGet, api.URL, nil)
		return err
	}
	require.NoError(t, fetch(serve(t, reply(503, ""), token("a"))))

	for code, want := range map[int]int{400: 1, 503: 4} {
		tokens := serve(t, reply(code, `{"error":"no"}`))
		var refused *oauth2.RetrieveError
		require.ErrorAs(t, fetch(tokens), &refused)
		assert.EqualValues(t, want, tokens.calls.Load())
	}
	tokens := serve(t, abort)
	require.Error(t, fetch(tokens))
	assert.EqualValues(t, 4, tokens.calls.Load())
}
