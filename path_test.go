package httpretry_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

var (
	fleetLoad = flag.Duration("fleet.load", 0, "in the tests of replicas, send 200 requests a second for this long")
	fleetSeed = flag.Uint64("fleet.seed", 1, "the seed of the balancer's choices")
)

// hangLimit is the AttemptTimeout of the tests in which a replica hangs.
var hangLimit = httpretry.AttemptTimeout(500 * ms)

// eachPath runs f for each protocol and kind of base, all at once since they mostly wait.
func eachPath(t *testing.T, f func(t *testing.T, p protocol, kind baseKind)) {
	t.Helper()
	var wg sync.WaitGroup
	for _, p := range []protocol{http1TLS, http2} {
		for _, kind := range baseKinds {
			wg.Go(func() { t.Run(fmt.Sprint(p, "/", kind), func(t *testing.T) { f(t, p, kind) }) })
			if *fleetLoad > 0 { // a busy machine answers late, which makes net/http dial
				wg.Wait()
			}
		}
	}
	wg.Wait()
}

// load sends 200 requests from four workers, so that a slow machine changes no count.
// Under -fleet.load it sends at a steady rate instead.
func load(send func(int) outcome) []outcome {
	if *fleetLoad > 0 {
		return burst(int(*fleetLoad/(5*ms)), 5*ms, send)
	}
	const workers, each = 4, 50
	outcomes := make([]outcome, workers*each)
	var wg sync.WaitGroup
	for w := range workers {
		wg.Go(func() {
			for i := w * each; i < (w+1)*each; i++ {
				outcomes[i] = send(i)
			}
		})
	}
	wg.Wait()
	return outcomes
}

func countAttempts(n *atomic.Int32) httpretry.Option {
	return httpretry.OnAttempt(func(httpretry.Event) { n.Add(1) })
}

func TestOneSickReplicaOfThreeIsLeft(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name     string
		sicken   func(*fleet)
		opt      httpretry.Option
		attempts float64
	}{
		{name: "503", sicken: func(f *fleet) { f.serveWhere(onReplicaZero, with(reply(503))) }, attempts: 1.2},
		{name: "421", sicken: func(f *fleet) { f.serveWhere(onReplicaZero, with(reply(421))) }, attempts: 1.2},
		{name: "reset", sicken: func(f *fleet) { f.serveWhere(onReplicaZero, resetLink) }, attempts: 1.2},
		{name: "abort", sicken: func(f *fleet) { f.serveWhere(onReplicaZero, with(abort)) }, attempts: 1.2},
		{name: "cut handshake", sicken: (*fleet).cutHandshakes, attempts: 1.2},
		{name: "hang", sicken: func(f *fleet) { f.serveWhere(onReplicaZero, with(stall)) }, opt: hangLimit, attempts: 1.45},
	} {
		for _, top := range []topology{balancer, threeAddresses} {
			t.Run(fmt.Sprint(c.name, "/", top), func(t *testing.T) {
				eachPath(t, func(t *testing.T, p protocol, kind baseKind) {
					f := newFleet(t, top, p)
					var attempts atomic.Int32
					rt := f.transport(t, kind, c.opt, countAttempts(&attempts))
					f.warm(t, rt, 1)
					c.sicken(f)
					attempts.Store(0)
					got := load(func(int) outcome { return f.get(t, rt) })
					n := float64(len(got))
					succeeded, each := float64(successes(got))/n, float64(attempts.Load())/n
					t.Logf("%.2f%% succeeded, at %.3f attempts each, with %d dials", 100*succeeded, each, f.dials.Load())
					assert.GreaterOrEqual(t, succeeded, 0.99)
					assert.LessOrEqual(t, each, c.attempts)
				})
			})
		}
	}
}

func TestALoneRequestReachesAnotherAddress(t *testing.T) {
	for name, c := range map[string]struct {
		method string
		status int
		idle   int
	}{
		"a GET":                   {http.MethodGet, 503, 1},
		"a GET, with a full pool": {http.MethodGet, 503, 30},
		"a PUT":                   {http.MethodPut, 503, 1},
		"a POST that gets 421":    {http.MethodPost, 421, 1},
	} {
		t.Run(name, func(t *testing.T) {
			eachPath(t, func(t *testing.T, p protocol, kind baseKind) {
				f := newFleet(t, threeAddresses, p)
				rt := f.transport(t, kind, noDelay)
				f.warm(t, rt, c.idle)
				f.serveWhere(onReplicaZero, with(reply(c.status)))
				assert.Equal(t, 200, do(rt, requestWithBodyFor(t, c.method, f.url)).status)
				assert.Equal(t, outcome{200, 1, "OK", nil}, do(rt, requestWithBodyFor(t, c.method, f.url)), "the next goes straight there")
			})
		})
	}
}

func requestWithBodyFor(t *testing.T, method, target string) *http.Request {
	if method == http.MethodGet {
		return request(t.Context(), method, target, nil)
	}
	return request(t.Context(), method, target, strings.NewReader(digits))
}

func TestWritesThatAreNotRetriedLeaveToo(t *testing.T) {
	eachPath(t, func(t *testing.T, p protocol, kind baseKind) {
		f := newFleet(t, threeAddresses, p)
		var received atomic.Int32
		f.serve(func(l link) http.HandlerFunc {
			received.Add(1)
			return reply([]int{503, 200, 200}[l.replica])
		})
		rt := f.transport(t, kind)
		const n = 50
		got := make([]outcome, n)
		for i := range got {
			got[i] = do(rt, requestWithBodyFor(t, http.MethodPost, f.url))
		}
		assert.GreaterOrEqual(t, successes(got), n-10)
		assert.EqualValues(t, n, received.Load(), "each is sent once")
	})
}

func TestAPoolOfDeadConnectionsIsLeft(t *testing.T) {
	t.Parallel()
	for name, death := range map[string]func(link) http.HandlerFunc{"silent": with(stall), "reset": resetLink} {
		for _, method := range []string{http.MethodGet, http.MethodPut} {
			t.Run(name+"/"+method, func(t *testing.T) {
				eachPath(t, func(t *testing.T, p protocol, kind baseKind) {
					if kind == opaqueBase && p != http2 && method == http.MethodPut {
						t.Skip("a body cannot skip connections behind middleware, and this one hides CloseIdleConnections")
					}
					f := newFleet(t, balancer, p)
					var limit httpretry.Option
					if name == "silent" {
						limit = httpretry.AttemptTimeout(sec)
					}
					rt := f.transport(t, kind, noDelay, limit)
					dead := f.warm(t, rt, 20)
					f.serveWhere(func(l link) bool { return l.number <= dead }, death)
					got := do(rt, requestWithBodyFor(t, method, f.url))
					require.Equal(t, 200, got.status, got.err)
					assert.LessOrEqual(t, got.attempts, map[baseKind]int{ourPool: 2, usersPool: 3, opaqueBase: 3}[kind])
					assert.Equal(t, 1, do(rt, requestWithBodyFor(t, method, f.url)).attempts, "the next request")
				})
			})
		}
	}
}

func TestRetriesThatTimeOutTogetherAllLeaveOurPool(t *testing.T) {
	t.Parallel()
	eachProtocol(t, func(t *testing.T, p protocol) {
		f := newFleet(t, balancer, p)
		rt := f.transport(t, ourPool, httpretry.AttemptTimeout(sec))
		dead := f.warm(t, rt, 20)
		f.serveWhere(func(l link) bool { return l.number <= dead }, with(stall))
		for _, got := range burst(4, 0, func(int) outcome { return f.get(t, rt) }) {
			assert.Equal(t, outcome{200, 2, "OK", nil}, got)
		}
	})
}

func TestWhatCostsNoDial(t *testing.T) {
	for name, failures := range map[string][]int{"one 503": {503}, "many 429s": slices.Repeat([]int{429}, 40)} {
		t.Run(name, func(t *testing.T) {
			eachPath(t, func(t *testing.T, p protocol, kind baseKind) {
				f := newFleet(t, threeAddresses, p)
				var served atomic.Int32
				f.serve(func(link) http.HandlerFunc {
					if i := int(served.Add(1)) - 1; i < len(failures) {
						return reply(failures[i])
					}
					return reply(200)
				})
				rt := f.transport(t, kind, noDelay, httpretry.MaxAttempts(100), httpretry.Budget(false))
				for range 5 {
					assert.Equal(t, 200, f.get(t, rt).status)
				}
				assert.EqualValues(t, 1, f.dials.Load())
			})
		})
	}
}

func TestWhatCostsAHandfulOfDials(t *testing.T) {
	t.Parallel()
	for name, share := range map[string]float64{"a tenth fail at random": 0.1, "an outage": 1} {
		t.Run(name, func(t *testing.T) {
			eachPath(t, func(t *testing.T, p protocol, kind baseKind) {
				f := newFleet(t, balancer, p)
				rt := f.transport(t, kind, httpretry.MaxAttempts(1))
				before := f.warm(t, rt, 4)
				var mu sync.Mutex
				rng := rand.New(rand.NewPCG(1, 2))
				f.serve(func(link) http.HandlerFunc {
					mu.Lock()
					defer mu.Unlock()
					if rng.Float64() < share {
						return reply(503)
					}
					return reply(200)
				})
				if *fleetLoad > 0 {
					load(func(int) outcome { return f.get(t, rt) })
				} else {
					retrying := httpretry.NewTransport(rt, httpretry.MaxAttempts(4), noDelay, httpretry.Budget(false))
					for range 100 {
						f.get(t, retrying)
					}
				}
				dials := int(f.dials.Load()) - before
				t.Log(dials, "dials")
				assert.LessOrEqual(t, dials, 10+int(*fleetLoad/sec))
			})
		})
	}
}

func TestSlowCallsAmongQuickOnesKeepTheConnection(t *testing.T) {
	for _, kind := range baseKinds {
		t.Run(string(kind), func(t *testing.T) {
			f := newFleet(t, balancer, http2)
			// Each retry waits until a quick call has been made since the timeout.
			var rt *httpretry.Transport
			rt = f.transport(t, kind, noDelay, httpretry.MaxAttempts(2), httpretry.OnRetry(func(httpretry.Event) {
				assert.Equal(t, 200, f.get(t, rt).status)
			}))
			f.warm(t, rt, 1)
			f.serve(with(func(w http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/slow" {
					assert.Equal(t, 200, f.get(t, rt).status)
					stall(w, r)
				}
			}))
			impatient := httpretry.WithPolicy(t.Context(), httpretry.AttemptTimeout(200*ms))
			burst(3, 0, func(int) outcome { return do(rt, request(impatient, http.MethodGet, f.url+"/slow", nil)) })
			t.Log(f.dials.Load(), "dials")
			assert.LessOrEqual(t, f.dials.Load(), int32(6))
		})
	}
}

func TestAStreamOnTheOldConnectionFinishes(t *testing.T) {
	eachPath(t, func(t *testing.T, p protocol, kind baseKind) {
		f := newFleet(t, threeAddresses, p)
		rt := f.transport(t, kind, noDelay)
		moved := make(chan struct{})
		f.serve(with(func(w http.ResponseWriter, _ *http.Request) {
			flush(w)
			<-moved
			_, _ = io.WriteString(w, digits)
		}))
		stream, err := rt.RoundTrip(request(t.Context(), http.MethodGet, f.url, nil))
		require.NoError(t, err)
		f.serveWhere(onReplicaZero, with(reply(503)))
		assert.Equal(t, 200, f.get(t, rt).status)
		close(moved)
		assert.Equal(t, outcome{200, 1, digits, nil}, read(stream, nil))

		if kind != opaqueBase {
			require.Eventually(t, func() bool {
				rt.CloseIdleConnections()
				return f.open.Load() == 0
			}, 10*sec, ms, "CloseIdleConnections reaches every pool")
		}
	})
}

func TestAHedgeOnOurPoolGoesToAnotherAddress(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		f := newFleet(t, threeAddresses, p)
		rt := f.transport(t, ourPool, hedged)
		f.warm(t, rt, 1)
		f.serveWhere(onReplicaZero, with(stall))
		ctx, cancel := context.WithTimeout(t.Context(), 10*sec)
		defer cancel()
		// There is an allowance of three hedges, so the host must have moved by then.
		for range 10 {
			require.Equal(t, 200, do(rt, request(ctx, http.MethodGet, f.url, nil)).status)
		}
	})
}

func TestSlowAnswersRetireAUsersHTTP2Connection(t *testing.T) {
	f := newFleet(t, threeAddresses, http2)
	rt := f.transport(t, usersPool, httpretry.Hedge(10*ms))
	f.warm(t, rt, 1)
	f.serveWhere(onReplicaZero, with(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(150 * ms)
		_, _ = io.WriteString(w, "slow")
	}))
	assert.Eventually(t, func() bool { return f.get(t, rt).body == "OK" }, 10*sec, ms)
}

func TestAStalledDownloadResumesOnAnotherConnection(t *testing.T) {
	for _, kind := range baseKinds {
		t.Run(string(kind), func(t *testing.T) {
			f := newFleet(t, threeAddresses, http2)
			whole := file(digits, strongTag...)
			f.serve(func(l link) http.HandlerFunc {
				if l.replica == 0 {
					return testkit.Cut(4, stall, whole)
				}
				return whole
			})
			got := f.get(t, f.transport(t, kind, noDelay, httpretry.StallTimeout(200*ms)))
			assert.Equal(t, outcome{200, 1, digits, nil}, got)
		})
	}
}

func TestAUsersLimitsAndGuardsHold(t *testing.T) {
	errForbidden := errors.New("forbidden address")
	eachProtocol(t, func(t *testing.T, p protocol) {
		f := newFleet(t, threeAddresses, p)
		f.dialer.Control = func(_, address string, _ syscall.RawConn) error {
			if strings.HasPrefix(address, "127.0.0.2:") {
				return errForbidden
			}
			return nil
		}
		pool := f.usersPool(t)
		var proxied, attempts atomic.Int32
		pool.MaxConnsPerHost = 1
		pool.Proxy = func(*http.Request) (*url.URL, error) {
			proxied.Add(1)
			return nil, nil
		}
		f.serve(func(l link) http.HandlerFunc {
			assert.NotEqual(t, 1, l.replica, "the guard was bypassed")
			return reply([]int{503, 200, 200}[l.replica])
		})
		rt := httpretry.NewTransport(pool, countAttempts(&attempts))
		assert.Equal(t, 8, successes(burst(8, 0, func(int) outcome { return f.get(t, rt) })))
		assert.GreaterOrEqual(t, proxied.Load(), f.dials.Load())
		assert.Eventually(t, func() bool { return f.open.Load() == 1 }, 10*sec, ms)
	})
}

func TestSkippingAConnectionSendsTheSameBytesOnce(t *testing.T) {
	// This changes the body and leaves GetBody, which net/http would use after a skip.
	shout := func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(req *http.Request) (*http.Response, error) {
			text, err := io.ReadAll(req.Body)
			req = req.Clone(req.Context())
			req.Body = io.NopCloser(strings.NewReader(strings.ToUpper(string(text))))
			if err != nil {
				return nil, err
			}
			return next.RoundTrip(req)
		})
	}
	for name, c := range map[string]struct {
		below testkit.Middleware
		want  string
	}{"net/http": {unchanged, "quiet"}, "middleware": {shout, "QUIET"}} {
		for _, p := range []protocol{http1, http1TLS} {
			t.Run(fmt.Sprint(name, "/", p), func(t *testing.T) {
				s := serve(t, p, consumed(reply(503)), consumed(reply(503)), echo)
				rt := httpretry.NewTransport(c.below(s.base), noDelay)
				got := do(rt, request(t.Context(), http.MethodPut, s.URL, strings.NewReader("quiet")))
				assert.Equal(t, outcome{200, 3, c.want, nil}, got)
				assert.EqualValues(t, 3, s.calls.Load())
			})
		}
	}
}

func TestSkippingAConnectionLosesNoWrite(t *testing.T) {
	for _, p := range []protocol{http1, http1TLS} {
		for _, size := range []int{10, 5 * kib, mib} {
			t.Run(fmt.Sprint(p, "/a body of ", size), func(t *testing.T) {
				s, text := serve(t, p, consumed(reply(421)), checksum), randomText(1, size)
				got := do(s.transport(), request(t.Context(), http.MethodPost, s.URL, strings.NewReader(text)))
				assert.Equal(t, outcome{200, 2, checksumOf(strings.NewReader(text)), nil}, got)
				assert.EqualValues(t, 2, s.calls.Load())
				assert.EqualValues(t, 2, s.conns.Load())
			})
		}
		t.Run(fmt.Sprint(p, "/a long URL"), func(t *testing.T) {
			s := serve(t, p, reply(421), reply(200))
			got := do(s.transport(), request(t.Context(), http.MethodPost, s.URL+"?"+strings.Repeat("q", 5*kib), nil))
			assert.Equal(t, outcome{200, 2, "OK", nil}, got)
		})
		t.Run(fmt.Sprint(p, "/the next dial is refused"), func(t *testing.T) {
			s := serve(t, p, consumed(reply(421)), echo)
			var dials atomic.Int32
			s.base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
				if dials.Add(1) == 2 {
					return nil, errRefused
				}
				return new(net.Dialer).DialContext(ctx, network, addr)
			}
			assert.Equal(t, outcome{200, 3, digits, nil}, do(s.transport(), requestWithBodyFor(t, http.MethodPost, s.URL)))
		})
	}
}

// ownDeadline is a connection that sets a deadline for each Write.
type ownDeadline struct{ net.Conn }

func (c ownDeadline) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(time.Minute))
	return c.Conn.Write(p)
}

func TestSkippingAConnectionRepeatsNoWrite(t *testing.T) {
	for name, wrap := range map[string]func(net.Conn) net.Conn{
		"the next connection breaks": func(c net.Conn) net.Conn { return c },
		"the skip has no effect":     func(c net.Conn) net.Conn { return ownDeadline{c} },
	} {
		t.Run(name, func(t *testing.T) {
			s := serve(t, http1, consumed(reply(421)), consumed(abort), echo)
			s.base.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, addr)
				return wrap(conn), err
			}
			require.Error(t, do(s.transport(), request(t.Context(), http.MethodPost, s.URL, strings.NewReader(randomText(1, 20*kib)))).err)
			assert.EqualValues(t, 2, s.calls.Load())
		})
	}
}

func TestAHostThatHasRecoveredIsNoLongerTraced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := script(status(503), ok)
		rt := httpretry.NewTransport(m)
		traced := func(target string) bool {
			do(rt, request(t.Context(), http.MethodGet, target, nil))
			return httptrace.ContextClientTrace(m.reqs[len(m.reqs)-1].Context()) != nil
		}
		assert.True(t, traced(mockURL))
		assert.False(t, traced("http://other.test"))
		time.Sleep(31 * sec)
		assert.False(t, traced(mockURL))
	})
}

func TestDialContextAloneIsTheStandardDialer(t *testing.T) {
	addr, _ := listen(t, say(digits))
	conn, err := httpretry.DialContext(nil)(t.Context(), "tcp", addr)
	require.NoError(t, err)
	assert.IsType(t, new(net.TCPConn), conn, "sendfile needs this type")
	require.NoError(t, conn.Close())

	_, err = httpretry.DialContext(nil)(t.Context(), "tcp", closedPort(t))
	var op *net.OpError
	require.ErrorAs(t, err, &op)
	assert.Equal(t, "dial", op.Op)
}
