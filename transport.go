package httpretry

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/hashicorp/go-cleanhttp"

	"github.com/httpretry/httpretry/internal/budget"
	"github.com/httpretry/httpretry/internal/hedge"
	"github.com/httpretry/httpretry/internal/pace"
	"github.com/httpretry/httpretry/internal/replay"
)

// Transport is an [http.RoundTripper] that retries what is worth retrying.
//
// It is safe for concurrent use, and should be reused: it holds the retry budget
// and what it has learned of each host. The zero Transport acts as
// NewTransport(nil).
type Transport struct {
	once    sync.Once
	fixed   policy   // the defaults and the options before the first When
	dynamic []Option // the rest, applied per request
	*shared
}

// shared is what a Transport has in common with those that wrap it directly.
type shared struct {
	base       http.RoundTripper
	budget     budget.Budget
	pacer      pace.Pacer
	hedger     hedge.Hedger
	recordings replay.Quota
}

// NewTransport returns a Transport that makes each attempt through base.
//
// A nil base means a connection pool of its own, from go-cleanhttp, with HTTP/2
// pings on. If base is itself a Transport, opts are layered on its options and
// the two share one budget, so attempts do not multiply.
func NewTransport(base http.RoundTripper, opts ...Option) *Transport {
	t := new(Transport)
	t.once.Do(func() { t.setUp(base, opts) })
	return t
}

// NewClient returns a client that uses NewTransport(nil, opts...).
func NewClient(opts ...Option) *http.Client {
	return &http.Client{Transport: NewTransport(nil, opts...)}
}

// WrapClient returns a copy of c that retries. If c or c.Transport is nil, it
// sends through whatever [http.DefaultTransport] is at the time of each request.
func WrapClient(c *http.Client, opts ...Option) *http.Client {
	var wrapped http.Client
	if c != nil {
		wrapped = *c
	}
	if wrapped.Transport == nil {
		wrapped.Transport = defaultTransport{}
	}
	wrapped.Transport = NewTransport(wrapped.Transport, opts...)
	return &wrapped
}

// RoundTrip sends req, as often as its policy allows.
//
// When retries run out on a status, it returns the last response with its body
// intact and a nil error. The base's error comes back untouched after a single
// attempt, and in an [*Error] after several.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.ready()
	if req.URL == nil {
		return t.base.RoundTrip(req) // for the base to refuse
	}
	var c call
	if err := c.begin(t, req, req); err != nil {
		closeBody(req.Body)
		return nil, err
	}
	c.addKey()
	c.holdBody()
	if reason := c.takeTurn(); reason != "" {
		return c.giveUp(reason)
	}
	c.sendFirst()
	resp, err := c.retry()
	if err == nil {
		c.makeResumable(resp)
	}
	return resp, err
}

// CloseIdleConnections calls the base's method of that name, if it has one.
func (t *Transport) CloseIdleConnections() {
	t.ready()
	closeIdle(t.base)
}

func (t *Transport) ready() { t.once.Do(func() { t.setUp(nil, nil) }) }

func (t *Transport) setUp(base http.RoundTripper, opts []Option) {
	if inner, ok := base.(*Transport); ok {
		inner.ready()
		t.fixed, t.dynamic, t.shared = inner.fixed, inner.dynamic, inner.shared
	} else {
		if base == nil {
			base = pooledTransport()
		}
		t.fixed, t.shared = defaults(), &shared{base: base}
	}
	t.layer(opts)
}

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
