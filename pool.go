package httpretry

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"net/url"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-cleanhttp"

	"github.com/httpretry/httpretry/internal/paths"
)

// pingAfter this long without a frame, an HTTP/2 connection is pinged, and after
// as long again it is dropped. Without pings a dead one is reused for minutes.
const pingAfter = 15 * time.Second

// These are what our pool changes in go-cleanhttp's. docs/replicas.md says what they cost.
const (
	maxIdle      = 1024      // one host may have them all, so that a wide fan-out does not shake hands again
	bufferSize   = 16 << 10  // one TLS record
	maxFrameSize = 256 << 10 // of HTTP/2
	dialTimeout  = 30 * time.Second
	keepAlive    = 30 * time.Second
)

// newCore takes a nil base to mean a pool of our own.
func newCore(base http.RoundTripper) *core {
	if base == nil {
		return newPooledCore(poolMaker(&net.Dialer{Timeout: dialTimeout, KeepAlive: keepAlive}))
	}
	_, native := base.(*http.Transport)
	return &core{base: base, native: native, paths: paths.Router{CloseIdle: func() { closeIdle(base) }}}
}

func newPooledCore(newPool func() *http.Transport) *core {
	return &core{base: newPool(), native: true, paths: paths.Router{NewPool: newPool}}
}

// poolMaker returns a function that makes pools, which share a dialer and TLS sessions.
func poolMaker(d *net.Dialer) func() *http.Transport {
	dial := DialContext(d)
	if runtime.GOOS == "js" {
		dial = nil // with a dialer, net/http does not use the browser's Fetch
	}
	sessions := tls.NewLRUClientSessionCache(0)
	return func() *http.Transport {
		t := pooledTransport()
		t.DialContext = dial
		t.TLSClientConfig = &tls.Config{ClientSessionCache: sessions, VerifyConnection: boundHTTP2(t)}
		return t
	}
}

// boundHTTP2 returns a hook for t's handshakes. MaxIdleConns closes no HTTP/2 connection,
// so a crawler would hold one for each host of the last 90 seconds. The hook closes
// what is idle whenever maxIdle more have been opened.
func boundHTTP2(t *http.Transport) func(tls.ConnectionState) error {
	var opened atomic.Uint64
	return func(state tls.ConnectionState) error {
		if state.NegotiatedProtocol != "h2" {
			return nil
		}
		n := opened.Add(1)
		if n%uint64(t.MaxIdleConns) == 0 {
			t.CloseIdleConnections()
		}
		return nil
	}
}

func pooledTransport() *http.Transport {
	t := cleanhttp.DefaultPooledTransport()
	t.MaxIdleConnsPerHost, t.MaxIdleConns = maxIdle, maxIdle
	t.ReadBufferSize, t.WriteBufferSize = bufferSize, bufferSize
	t.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingAfter, MaxReadFrameSize: maxFrameSize}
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
