//go:build proxies

package proxies

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// tcpBalancer has no health checks, so it goes on choosing a backend that answers 503.
// It passes over one that refuses a connection.
func tcpBalancer(backends []*replica) proxy {
	var servers strings.Builder
	for i, r := range backends {
		fmt.Fprintf(&servers, "\tserver s%d %s\n", i, r.addr)
	}
	return proxy{"HAProxy", haproxy.command, `
		defaults
			mode tcp
			retries 2
			option redispatch 1
			timeout connect 1s
			timeout client 30s
			timeout server 30s
		listen front
			bind $FRONT
			balance roundrobin
		` + servers.String()}
}

// replica is a TLS server that can be restarted.
type replica struct {
	addr     string
	http2    bool
	server   *httptest.Server
	draining atomic.Bool
}

func (r *replica) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if r.draining.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

func (r *replica) start(t *testing.T) {
	t.Helper()
	l := listen(t, r.addr)
	r.addr = l.Addr().String()
	r.server = &httptest.Server{Listener: l, EnableHTTP2: r.http2, Config: &http.Server{Handler: r, ErrorLog: log.New(io.Discard, "", 0)}}
	r.server.StartTLS()
	t.Cleanup(r.server.Close)
}

// restart answers 503 for a while, dies, and comes back. wait lets traffic flow.
func (r *replica) restart(t *testing.T, wait func(requests int)) {
	t.Helper()
	r.draining.Store(true)
	wait(200)
	require.NoError(t, r.server.Config.Close())
	wait(50)
	r.draining.Store(false)
	r.start(t)
	wait(50)
}

// trust makes the pool of NewClient accept httptest's certificate. The system's roots
// are read once, and only this test uses them.
func trust(t *testing.T, s *httptest.Server) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "roots.pem")
	require.NoError(t, os.WriteFile(file, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw}), 0o600))
	t.Setenv("SSL_CERT_FILE", file)
}

func TestARollingRestartBehindHAProxyLosesNothing(t *testing.T) {
	for protocol, http2 := range map[string]bool{"HTTP1": false, "HTTP2": true} {
		for name, ours := range map[string]bool{"our pool": true, "a user's pool": false} {
			t.Run(protocol+"/"+name, func(t *testing.T) {
				replicas := make([]*replica, 3)
				for i := range replicas {
					replicas[i] = &replica{addr: "127.0.0.1:0", http2: http2}
					replicas[i].start(t)
				}
				front, _ := tcpBalancer(replicas).start(t, "")
				trust(t, replicas[0].server)
				var base http.RoundTripper
				if !ours {
					base = replicas[0].server.Client().Transport.(*http.Transport).Clone()
				}
				transport := httpretry.NewTransport(base)
				defer transport.CloseIdleConnections()

				var sent, succeeded atomic.Int32
				var traffic sync.WaitGroup
				for _, r := range replicas {
					r.restart(t, func(requests int) {
						for range requests {
							sent.Add(1)
							traffic.Go(func() {
								got := send(t.Context(), &http.Client{Transport: transport}, http.MethodGet, "https://"+front)
								if got.status == http.StatusOK {
									succeeded.Add(1)
								}
							})
							time.Sleep(5 * time.Millisecond)
						}
					})
				}
				traffic.Wait()
				retries := transport.Stats().Retries
				t.Log(succeeded.Load(), "of", sent.Load(), "succeeded, with", retries, "retries")
				assert.Equal(t, sent.Load(), succeeded.Load())
				assert.Positive(t, retries)
				assert.Less(t, retries, uint64(sent.Load()/5), "staying on a replica while it drains would take more")
			})
		}
	}
}
