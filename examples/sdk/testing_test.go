package sdk

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestWaitsTakeNoRealTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		mock := httpmock.NewMockTransport()
		mock.RegisterResponder("GET", "https://api.test/",
			httpmock.NewStringResponder(429, "").HeaderSet(http.Header{"Retry-After": {"30"}}).
				Then(httpmock.NewStringResponder(200, "")))
		client := &http.Client{Transport: httpretry.NewTransport(mock)}

		began := time.Now()
		resp, err := client.Get("https://api.test/")
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, 2, httpretry.Attempts(resp))
		assert.GreaterOrEqual(t, time.Since(began), 30*time.Second)
	})
}

func TestActivateReachesWrapClientButNotNewClient(t *testing.T) {
	s := serve(t, reply(200, ""))
	httpmock.Activate(t)
	httpmock.RegisterNoResponder(httpmock.NewStringResponder(418, ""))
	assert.Equal(t, 418, statusOf(t, httpretry.WrapClient(nil).Transport, http.MethodGet, s.URL, nil))
	assert.Equal(t, 200, statusOf(t, httpretry.NewClient().Transport, http.MethodGet, s.URL, nil))
}
