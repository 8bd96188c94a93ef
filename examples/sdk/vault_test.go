package sdk

import (
	"context"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"testing"

	vault "github.com/hashicorp/vault/api"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

var secret = reply(200, `{"data":{"key":"value"}}`)

// vaultAt keeps the SDK's own transport, whose HTTP/2 is that of x/net.
func vaultAt(t *testing.T, address string, s *server) *vault.Client {
	t.Helper()
	config := vault.DefaultConfig()
	config.Address, config.AgentAddress = address, ""
	if s.Certificate() != nil {
		roots := x509.NewCertPool()
		roots.AddCert(s.Certificate())
		config.HttpClient.Transport.(*http.Transport).TLSClientConfig.RootCAs = roots
	}
	client, err := Vault(config)
	require.NoError(t, err)
	client.SetToken("token")
	t.Cleanup(config.HttpClient.CloseIdleConnections)
	return client
}

func TestVault(t *testing.T) {
	read := func(ctx context.Context, c *vault.Client) (*vault.Secret, error) {
		return c.Logical().ReadWithContext(ctx, "secret/a")
	}
	issue := func(ctx context.Context, c *vault.Client) (*vault.Secret, error) {
		return c.Logical().WriteWithContext(ctx, "pki/issue/web", map[string]any{"common_name": "a"})
	}
	issued := func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		assert.JSONEq(t, `{"common_name":"a"}`, string(body))
		secret(w, r)
	}
	type handlers = []http.HandlerFunc
	for protocol, serve := range map[string]func(*testing.T, ...http.HandlerFunc) *server{"HTTP1": serve, "HTTP2": serveHTTP2} {
		for name, c := range map[string]struct {
			call          func(context.Context, *vault.Client) (*vault.Secret, error)
			handlers      handlers
			status, calls int // a status of 0 means no response
		}{
			"a read rides out faults":            {read, handlers{abort, reply(503, `{"errors":["Vault is sealed"]}`), secret}, 200, 3},
			"statuses do not multiply":           {read, handlers{reply(500, `{"errors":["bug"]}`)}, 500, 4},
			"errors do not multiply":             {read, handlers{abort}, 0, 4},
			"a write waits for a replica":        {issue, handlers{reply(412, `{}`), issued}, 200, 2},
			"and for a quota":                    {issue, handlers{reply(429, `{"errors":["request path \"pki\": rate limit quota exceeded"]}`), issued}, 200, 2},
			"a write that may have acted is not": {issue, handlers{consumed(reply(500, `{}`)), issued}, 500, 1},
			"nor one whose connection broke":     {issue, handlers{consumed(abort), issued}, 0, 1},
			"a redirect is left to the SDK":      {issue, handlers{reply(307, "", "Location", "/v1/pki/issue/web"), issued}, 200, 2},
		} {
			t.Run(protocol+"/"+name, func(t *testing.T) {
				s := serve(t, c.handlers...)
				got, err := c.call(httpretry.WithPolicy(t.Context(), noDelay), vaultAt(t, s.URL, s))
				assert.EqualValues(t, c.calls, s.calls.Load())
				switch c.status {
				case 0:
					assert.Error(t, err)
				case 200:
					require.NoError(t, err)
					assert.Equal(t, "value", got.Data["key"])
				default:
					var refused *vault.ResponseError
					require.ErrorAs(t, err, &refused)
					assert.Equal(t, c.status, refused.StatusCode)
				}
			})
		}
	}
}

func TestVaultAgent(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	l, err := net.Listen("unix", socket)
	require.NoError(t, err)
	s := newServer(t, reply(503, ""), secret)
	require.NoError(t, s.Listener.Close())
	s.Listener = l
	s.Start()
	_, err = vaultAt(t, "unix://"+socket, s).Logical().ReadWithContext(t.Context(), "secret/a")
	require.NoError(t, err)
	assert.EqualValues(t, 2, s.calls.Load())
}
