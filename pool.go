package httpretry

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/hashicorp/go-cleanhttp"
)

// pingAfter this long without a frame, an HTTP/2 connection is pinged, and after
// as long again it is dropped. Without pings a dead one is reused for minutes.
const pingAfter = 15 * time.Second

func pooledTransport() *http.Transport {
	t := cleanhttp.DefaultPooledTransport()
	t.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingAfter}
	// net/http reports a failed CONNECT by the proxy's reason phrase alone.
	// Give it the standard one, which classification knows.
	t.OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
		if phrase := http.StatusText(resp.StatusCode); resp.StatusCode != http.StatusOK && phrase != "" {
			return errors.New(phrase)
		}
		return nil
	}
	return t
}

type defaultTransport struct{}

func (defaultTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	return http.DefaultTransport.RoundTrip(req)
}

func (defaultTransport) CloseIdleConnections() { closeIdle(http.DefaultTransport) }

func closeIdle(rt http.RoundTripper) {
	if closer, ok := rt.(interface{ CloseIdleConnections() }); ok {
		closer.CloseIdleConnections()
	}
}
