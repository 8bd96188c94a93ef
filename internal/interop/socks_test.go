package interop

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/armon/go-socks5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/proxy"
)

// eachSOCKSClient starts a proxy for net/http's client, and another for that of x/net.
func eachSOCKSClient(t *testing.T, config func() socks5.Config, f func(*testing.T, *http.Transport)) {
	t.Helper()
	start := func(t *testing.T) *url.URL {
		t.Helper()
		c := config()
		c.Logger = log.New(io.Discard, "", 0)
		server, err := socks5.New(&c)
		require.NoError(t, err)
		l, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		t.Cleanup(func() { _ = l.Close() })
		go func() { _ = server.Serve(l) }()
		return &url.URL{Scheme: "socks5", User: url.UserPassword("user", "wrong"), Host: l.Addr().String()}
	}
	t.Run("Proxy", func(t *testing.T) { f(t, &http.Transport{Proxy: http.ProxyURL(start(t))}) })
	t.Run("DialContext", func(t *testing.T) {
		dialer, err := proxy.FromURL(start(t), proxy.Direct)
		require.NoError(t, err)
		f(t, &http.Transport{DialContext: dialer.(proxy.ContextDialer).DialContext})
	})
}

func origin(t *testing.T, h http.HandlerFunc) string {
	t.Helper()
	s := httptest.NewServer(h)
	t.Cleanup(s.Close)
	return s.URL
}

func TestAWriteIsRepeatedIfTheSOCKSProxyCannotConnect(t *testing.T) {
	for _, cause := range []error{syscall.ECONNREFUSED, syscall.ENETUNREACH, errors.New("anything else")} {
		t.Run(cause.Error(), func(t *testing.T) {
			failOnce := func() socks5.Config {
				var failed atomic.Bool
				return socks5.Config{Dial: func(ctx context.Context, network, addr string) (net.Conn, error) {
					if !failed.Swap(true) {
						return nil, cause
					}
					return new(net.Dialer).DialContext(ctx, network, addr)
				}}
			}
			eachSOCKSClient(t, failOnce, func(t *testing.T, base *http.Transport) {
				assert.Equal(t, outcome{body: "abc", retries: 1}, send(t, base, http.MethodPost, origin(t, echo), strings.NewReader("abc")))
			})
		})
	}
}

func TestASOCKSProxysRefusalIsFinal(t *testing.T) {
	for name, config := range map[string]socks5.Config{
		"by a rule":      {Rules: socks5.PermitNone()},
		"wrong password": {Credentials: socks5.StaticCredentials{"user": "right"}},
	} {
		t.Run(name, func(t *testing.T) {
			eachSOCKSClient(t, func() socks5.Config { return config }, func(t *testing.T, base *http.Transport) {
				assert.Equal(t, outcome{failed: true}, send(t, base, http.MethodGet, origin(t, echo), nil))
			})
		})
	}
}

func TestAWriteThatPassedTheSOCKSProxyIsNotRepeated(t *testing.T) {
	eachSOCKSClient(t, func() socks5.Config { return socks5.Config{} }, func(t *testing.T, base *http.Transport) {
		target := origin(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		assert.Equal(t, outcome{failed: true}, send(t, base, http.MethodPost, target, strings.NewReader("abc")))
		assert.Equal(t, outcome{failed: true, retries: 2}, send(t, base, http.MethodPut, target, strings.NewReader("abc")))
	})
}
