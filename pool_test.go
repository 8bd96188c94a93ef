package httpretry

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/neterr"
)

func TestTheDefaultPoolPingsAndReadsAProxysStatusNotItsPhrase(t *testing.T) {
	pool := pooledTransport()
	assert.Positive(t, pool.HTTP2.SendPingTimeout)

	connect := func(code int) error {
		return pool.OnProxyConnectResponse(t.Context(), nil, nil, &http.Response{StatusCode: code, Status: "any phrase"})
	}
	require.NoError(t, connect(http.StatusOK))
	for code, retried := range map[int]bool{403: false, 407: false, 408: true, 429: true, 500: true, 502: true, 503: true, 504: true} {
		kind, _ := neterr.Classify(connect(code))
		assert.Equal(t, retried, kind != neterr.Permanent, code)
	}
}
