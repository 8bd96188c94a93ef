package httpretry_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

// topology is how one name leads to three replicas.
type topology string

const (
	balancer       topology = "a balancer" // it picks at random for each connection, the first aside
	threeAddresses topology = "three addresses"
)

// fleet is three replicas on loopback. A client starts on replica 0.
type fleet struct {
	url    string
	dialer *net.Dialer
	roots  *x509.CertPool
	proto  protocol

	handler      atomic.Pointer[func(link) http.HandlerFunc]
	cutsOff      atomic.Bool // replica 0 closes each connection as it comes
	dials, open  atomic.Int32
	mu           sync.Mutex
	rng          *rand.Rand
	links        map[string]link // by the client's address
	pickByServer bool
}

// link is a connection to the fleet.
type link struct {
	net.Conn
	replica, number int // number counts from 1
}

type linkKey struct{}

func newFleet(t testing.TB, top topology, p protocol) *fleet {
	t.Helper()
	ips := []string{"127.0.0.1"}
	if top == threeAddresses {
		ips = append(ips, "127.0.0.2", "127.0.0.3")
	}
	f := &fleet{
		dialer: &net.Dialer{Resolver: testkit.Resolver(t, ips...)}, roots: x509.NewCertPool(), proto: p,
		rng: rand.New(rand.NewPCG(*fleetSeed, 1)), links: map[string]link{}, pickByServer: top == balancer,
	}
	f.serve(func(link) http.HandlerFunc { return reply(200) })
	listeners, port := listenOnAll(t, ips)
	for replica, l := range listeners {
		f.start(t, doorman{l, f, replica})
	}
	f.url = "https://replicas.test:" + port
	if p == http1 {
		f.url = "http://replicas.test:" + port
	}
	return f
}

// listenOnAll finds a port that is free at each of the addresses.
func listenOnAll(t testing.TB, ips []string) (listeners []net.Listener, port string) {
	t.Helper()
	for range 10 {
		listeners, port = nil, "0"
		for _, ip := range ips {
			if l, err := net.Listen("tcp", net.JoinHostPort(ip, port)); err == nil {
				t.Cleanup(func() { _ = l.Close() })
				listeners, port = append(listeners, l), strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
			}
		}
		if len(listeners) == len(ips) {
			return listeners, port
		}
	}
	t.Skip("this system has only one loopback address")
	return nil, ""
}

func (f *fleet) start(t testing.TB, l net.Listener) {
	s := &httptest.Server{Listener: l, EnableHTTP2: f.proto == http2, Config: &http.Server{
		ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			consumed((*f.handler.Load())(r.Context().Value(linkKey{}).(link)))(w, r)
		}),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.open.Add(1)
			return context.WithValue(ctx, linkKey{}, f.links[c.RemoteAddr().String()])
		},
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				f.open.Add(-1)
			}
		},
	}}
	if f.proto == http1 {
		s.Start()
	} else {
		s.StartTLS()
		f.roots.AddCert(s.Certificate())
	}
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
}

// doorman gives each connection its replica.
type doorman struct {
	net.Listener
	fleet   *fleet
	replica int
}

func (d doorman) Accept() (net.Conn, error) {
	for {
		conn, err := d.Listener.Accept()
		if err != nil || d.fleet.admit(conn, d.replica) {
			return conn, err
		}
		_ = conn.Close()
	}
}

func (f *fleet) admit(conn net.Conn, replica int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	l := link{conn, replica, int(f.dials.Add(1))}
	if f.pickByServer && l.number > 1 {
		l.replica = f.rng.IntN(3)
	}
	f.links[conn.RemoteAddr().String()] = l
	return l.replica > 0 || !f.cutsOff.Load()
}

// serve sets how each request is answered from now on.
func (f *fleet) serve(pick func(link) http.HandlerFunc) { f.handler.Store(&pick) }

// serveWhere answers with h on the connections that match, and with 200 on the others.
func (f *fleet) serveWhere(match func(link) bool, h func(link) http.HandlerFunc) {
	f.serve(func(l link) http.HandlerFunc {
		if match(l) {
			return h(l)
		}
		return reply(200)
	})
}

func onReplicaZero(l link) bool { return l.replica == 0 }

func with(h http.HandlerFunc) func(link) http.HandlerFunc {
	return func(link) http.HandlerFunc { return h }
}

func resetLink(l link) http.HandlerFunc {
	return func(http.ResponseWriter, *http.Request) {
		reset(l.Conn)
		_ = l.Close()
	}
}

func (f *fleet) cutHandshakes() {
	f.cutsOff.Store(true)
	f.serveWhere(onReplicaZero, resetLink)
}

// baseKind is what a Transport sends through.
type baseKind string

const (
	ourPool    baseKind = "our pool"
	usersPool  baseKind = "a user's pool"
	opaqueBase baseKind = "behind middleware"
)

var baseKinds = []baseKind{ourPool, usersPool, opaqueBase}

// trust points a pool at the fleet.
func (f *fleet) trust(pool *http.Transport) {
	if pool.TLSClientConfig == nil {
		pool.TLSClientConfig = new(tls.Config)
	}
	pool.Proxy, pool.TLSClientConfig.RootCAs, pool.TLSClientConfig.ServerName = nil, f.roots, "example.com"
}

// usersPool has our DialContext.
func (f *fleet) usersPool(t *testing.T) *http.Transport {
	t.Helper()
	pool := newBase(t)
	pool.DialContext, pool.ForceAttemptHTTP2, pool.MaxIdleConnsPerHost = httpretry.DialContext(f.dialer), true, 256
	f.trust(pool)
	return pool
}

func (f *fleet) transport(t *testing.T, kind baseKind, opts ...httpretry.Option) *httpretry.Transport {
	t.Helper()
	switch kind {
	case usersPool:
		return httpretry.NewTransport(f.usersPool(t), opts...)
	case opaqueBase:
		return httpretry.NewTransport(testkit.Clone(testkit.Opaque(f.usersPool(t))), opts...)
	}
	rt := httpretry.NewPooled(f.dialer, f.trust, opts...)
	t.Cleanup(rt.CloseIdleConnections)
	return rt
}

func (f *fleet) get(t *testing.T, rt http.RoundTripper) outcome {
	return do(rt, request(t.Context(), http.MethodGet, f.url, nil))
}

// warm makes n requests that are all in flight at once, and returns the dials so far.
func (f *fleet) warm(t *testing.T, rt http.RoundTripper, n int) int {
	t.Helper()
	patient := httpretry.WithPolicy(t.Context(), httpretry.AttemptTimeout(0), httpretry.Hedge(0))
	send := func(int) outcome { return do(rt, request(patient, http.MethodGet, f.url, nil)) }
	require.Equal(t, 200, send(0).status)
	var arrived sync.WaitGroup
	arrived.Add(n)
	f.serve(with(func(w http.ResponseWriter, r *http.Request) {
		arrived.Done()
		arrived.Wait()
		reply(200)(w, r)
	}))
	require.Equal(t, n, successes(burst(n, 0, send)))
	f.serve(with(reply(200)))
	return int(f.dials.Load())
}
