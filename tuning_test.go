package httpretry_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

func TestOurPoolKeepsAWideFanOut(t *testing.T) {
	f := newFleet(t, balancer, http1)
	rt := f.transport(t, ourPool)
	dials := f.warm(t, rt, 150)
	assert.Equal(t, dials, f.warm(t, rt, 150))
}

func TestOurPoolResumesTLSSessionsAndSpeaksHTTP2(t *testing.T) {
	f := newFleet(t, balancer, http2)
	rt := f.transport(t, ourPool)
	for _, resumed := range []bool{false, true} {
		resp, err := rt.RoundTrip(request(t.Context(), http.MethodGet, f.url, nil))
		require.NoError(t, read(resp, err).err)
		assert.Equal(t, 2, resp.ProtoMajor)
		assert.Equal(t, resumed, resp.TLS.DidResume)
		require.Eventually(t, func() bool {
			rt.CloseIdleConnections()
			return f.open.Load() == 0
		}, 10*sec, ms)
	}
}

// host returns the URL of one of many names that all lead to the fleet.
func (f *fleet) host(i int) string { return strings.Replace(f.url, "replicas", fmt.Sprint("h", i), 1) }

func TestACrawlersIdleConnectionsAreBounded(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		const bound = 10
		f := newFleet(t, balancer, p)
		rt := httpretry.NewPooled(f.dialer, func(pool *http.Transport) {
			f.trust(pool)
			pool.MaxIdleConns = bound
		})
		defer rt.CloseIdleConnections()
		for i := range 45 {
			require.Equal(t, 200, do(rt, request(t.Context(), http.MethodGet, f.host(i), nil)).status)
		}
		assert.Eventually(t, func() bool { return f.open.Load() <= bound }, 10*sec, ms)
	})
}

// BenchmarkHandshake makes each request on a new connection.
func BenchmarkHandshake(b *testing.B) {
	for _, resume := range []bool{false, true} {
		b.Run(fmt.Sprint("resumed=", resume), func(b *testing.B) {
			f := newFleet(b, balancer, http1TLS)
			rt := httpretry.NewPooled(f.dialer, func(pool *http.Transport) {
				f.trust(pool)
				pool.DisableKeepAlives, pool.TLSClientConfig.SessionTicketsDisabled = true, !resume
			})
			target := strings.Replace(f.url, "replicas.test", "127.0.0.1", 1)
			for b.Loop() {
				require.Equal(b, 200, do(rt, request(b.Context(), http.MethodGet, target, nil)).status)
			}
		})
	}
}

// BenchmarkIdleConnection reports the heap and stacks that our pool holds for each idle
// connection, which has carried a response of 1 MiB. The server is in the same process,
// so the figure is what closing the client's side frees before the server hears of it.
func BenchmarkIdleConnection(b *testing.B) {
	const hosts = 300
	body := make([]byte, mib)
	for _, p := range []protocol{http1, http1TLS, http2} {
		b.Run(string(p), func(b *testing.B) {
			f := newFleet(b, balancer, p)
			f.serve(with(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) }))
			for b.Loop() {
				var mu sync.Mutex
				var sockets []net.Conn
				rt := httpretry.NewPooled(f.dialer, func(pool *http.Transport) {
					f.trust(pool)
					pool.HTTP2.SendPingTimeout = 0 // its timer would hold a closed connection
					dial := pool.DialContext
					pool.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
						conn, err := dial(ctx, network, addr)
						mu.Lock()
						defer mu.Unlock()
						sockets = append(sockets, conn)
						return leftOpen{conn}, err
					}
				})
				for i := range hosts {
					require.Equal(b, 200, do(rt, request(b.Context(), http.MethodGet, f.host(i), nil)).status)
				}
				idle := inUse()
				rt.CloseIdleConnections()
				time.Sleep(sec)
				b.ReportMetric(float64(idle-inUse())/hosts/kib, "KiB/conn")
				for _, conn := range sockets {
					_ = conn.Close()
				}
			}
		})
	}
}

// leftOpen tells the server nothing of a Close.
type leftOpen struct{ net.Conn }

func (c leftOpen) Close() error { return c.SetDeadline(time.Now()) }

// SetWriteDeadline is called only before TLS's closing alert, which this keeps back.
func (c leftOpen) SetWriteDeadline(time.Time) error { return c.Conn.SetWriteDeadline(time.Now()) }

func inUse() int64 {
	heap := liveHeap()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return heap + int64(stats.StackInuse)
}
