package sdk

import (
	"bytes"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"oras.land/oras-go/v2/content"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

var (
	layer           = bytes.Repeat([]byte("0123456789"), 50_000)
	layerDescriptor = content.NewDescriptorFromBytes("application/octet-stream", layer)
)

func repository(t *testing.T, s *server) *remote.Repository {
	t.Helper()
	host := s.Listener.Addr().String()
	repo, err := remote.NewRepository(host + "/app")
	require.NoError(t, err)
	repo.PlainHTTP, repo.Client = true, ORAS(auth.StaticCredential(host, auth.Credential{RefreshToken: "single use"}))
	return repo
}

func serveLayer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("ETag", `"`+layerDescriptor.Digest.String()+`"`)
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(layer))
}

func TestORASPushesAStreamThroughFaults(t *testing.T) {
	s := serve(t, reply(502, ""), reply(202, "", "Location", "/v2/app/blobs/uploads/1"), consumed(reply(503, "")),
		func(w http.ResponseWriter, r *http.Request) {
			_, err := content.ReadAll(r.Body, layerDescriptor) // it checks the digest
			assert.NoError(t, err)
			w.WriteHeader(http.StatusCreated)
		})
	require.NoError(t, repository(t, s).Push(t.Context(), layerDescriptor, io.MultiReader(bytes.NewReader(layer))))
	assert.EqualValues(t, 4, s.calls.Load())
}

func TestORASPullIsResumed(t *testing.T) {
	s := serve(t, testkit.Cut(len(layer)/2, abort, serveLayer), serveLayer)
	_, err := content.FetchAll(t.Context(), repository(t, s), layerDescriptor)
	require.NoError(t, err)
	assert.EqualValues(t, 2, s.calls.Load())
}

func TestORASCapsAServersWait(t *testing.T) {
	t.Parallel()
	var waits []time.Duration
	ctx := httpretry.WithPolicy(t.Context(), httpretry.OnRetry(func(e httpretry.Event) { waits = append(waits, e.Wait) }))
	_, err := content.FetchAll(ctx, repository(t, serve(t, reply(429, "", "Retry-After", "3600"), serveLayer)), layerDescriptor)
	require.NoError(t, err)
	assert.Equal(t, []time.Duration{3 * time.Second}, waits)
}

func TestORASAttemptsDoNotMultiply(t *testing.T) {
	s := serve(t, reply(500, `{"errors":[{"code":"UNKNOWN"}]}`))
	_, err := content.FetchAll(httpretry.WithPolicy(t.Context(), noDelay), repository(t, s), layerDescriptor)
	var refused *errcode.ErrorResponse
	require.ErrorAs(t, err, &refused)
	assert.Equal(t, "UNKNOWN", refused.Errors[0].Code)
	assert.EqualValues(t, 6, s.calls.Load())
}

func TestORASSpendsARefreshTokenOnce(t *testing.T) {
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		reply(401, "", "WWW-Authenticate", `Bearer realm="http://`+r.Host+`/token",service="s"`)(w, r)
	}, consumed(reply(502, "")))
	_, err := content.FetchAll(t.Context(), repository(t, s), layerDescriptor)
	var refused *errcode.ErrorResponse
	require.ErrorAs(t, err, &refused)
	assert.Equal(t, http.MethodPost, refused.Method)
	assert.EqualValues(t, 2, s.calls.Load())
}
