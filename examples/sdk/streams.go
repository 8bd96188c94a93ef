package sdk

import (
	"context"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/coder/websocket"

	"github.com/httpretry/httpretry"
)

// ConnectClient is for a connect-go client. Every call is a POST, and a handler may
// fail with any code after it has acted, so name the procedures that are safe to repeat.
func ConnectClient(base http.RoundTripper, idempotent ...string) *http.Client {
	isListed := func(r *http.Request) bool {
		return slices.ContainsFunc(idempotent, func(procedure string) bool { return strings.HasSuffix(r.URL.Path, procedure) })
	}
	return &http.Client{Transport: httpretry.NewTransport(base, httpretry.When(isListed, httpretry.Idempotent(true)))}
}

// DialWebSocket retries the handshake. The timeout does not touch the connection.
func DialWebSocket(ctx context.Context, url string, timeout time.Duration) (*websocket.Conn, *http.Response, error) {
	client := httpretry.WrapClient(nil, httpretry.AttemptTimeout(timeout))
	return websocket.Dial(ctx, url, &websocket.DialOptions{HTTPClient: client})
}

// ReverseProxy does not let a client switch on the repeating of writes by sending
// an Idempotency-Key that the backend may ignore.
func ReverseProxy(backend *url.URL) *httputil.ReverseProxy {
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(backend)
			r.Out.Header.Del("Idempotency-Key")
			r.Out.Header.Del("X-Idempotency-Key") // net/http itself repeats on either
		},
		Transport: httpretry.NewTransport(nil, httpretry.Interactive()),
	}
}

// KeyForwardingTransport is for a proxy that must pass the key on.
func KeyForwardingTransport() http.RoundTripper {
	hasKey := func(r *http.Request) bool { return r.Header.Get("Idempotency-Key") != "" }
	return httpretry.NewTransport(nil, httpretry.When(hasKey, httpretry.Idempotent(false)))
}
