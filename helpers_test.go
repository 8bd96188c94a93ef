package httpretry_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

const (
	ms      = time.Millisecond
	kib     = 1 << 10
	mib     = 1 << 20
	sec     = time.Second
	mockURL = "http://api.test/items"
	digits  = "0123456789"
)

var (
	noDelay    = httpretry.Delay(httpretry.Constant(0))
	errOwn     = errors.New("an error of the caller's own")
	errRefused = &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	errReset   = &net.OpError{Op: "read", Err: os.NewSyscallError("read", syscall.ECONNRESET)}
)

// TestMain fails the suite if goroutines outlive it.
func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	before := runtime.NumGoroutine()
	code := m.Run()
	for deadline := time.Now().Add(5 * time.Second); code == 0 && runtime.NumGoroutine() > before; time.Sleep(10 * ms) {
		if time.Now().After(deadline) {
			fmt.Println("goroutines leaked:")
			_ = pprof.Lookup("goroutine").WriteTo(os.Stdout, 1)
			code = 1
		}
	}
	os.Exit(code)
}

// virtual runs a subtest in virtual time.
func virtual(t *testing.T, name string, f func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

type roundTripper = testkit.RoundTripper

// mock is an httpmock transport that gives its answers in turn, repeating the
// last, and records what it was sent.
type mock struct {
	*httpmock.MockTransport
	began time.Time

	mu     sync.Mutex
	reqs   []*http.Request
	times  []time.Duration
	bodies []string
}

func script(answers ...httpmock.Responder) *mock {
	m := &mock{MockTransport: httpmock.NewMockTransport(), began: time.Now()}
	m.RegisterNoResponder(func(req *http.Request) (*http.Response, error) {
		var body []byte
		if req.Body != nil {
			var err error
			body, err = io.ReadAll(req.Body)
			if _ = req.Body.Close(); err != nil {
				return nil, err
			}
		}
		m.mu.Lock()
		answer := answers[min(len(m.reqs), len(answers)-1)]
		m.reqs, m.times, m.bodies = append(m.reqs, req), append(m.times, time.Since(m.began)), append(m.bodies, string(body))
		m.mu.Unlock()
		return answer(req)
	})
	return m
}

func (m *mock) calls() int { return len(m.sentAt()) }

func (m *mock) sentAt() []time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.times)
}

// header takes names and values in turn.
func header(pairs ...string) http.Header {
	h := http.Header{}
	for pair := range slices.Chunk(pairs, 2) {
		h.Add(pair[0], pair[1])
	}
	return h
}

func status(code int, headers ...string) httpmock.Responder {
	return withBody(code, http.StatusText(code), headers...)
}

func withBody(code int, body string, headers ...string) httpmock.Responder {
	return func(*http.Request) (*http.Response, error) {
		resp := httpmock.NewStringResponse(code, body)
		resp.Header = header(headers...)
		return resp, nil
	}
}

func fail(err error) httpmock.Responder { return httpmock.NewErrorResponder(err) }

// part is a response that promises length bytes and gives text and then end.
func part(code int, length int64, text string, end error, headers ...string) httpmock.Responder {
	return func(*http.Request) (*http.Response, error) {
		body := &stream{Reader: io.MultiReader(strings.NewReader(text), iotest.ErrReader(end))}
		return &http.Response{StatusCode: code, ContentLength: length, Header: header(headers...), Body: body}, nil
	}
}

func cutAtFour(headers ...string) httpmock.Responder {
	return part(200, 10, "0123", errReset, headers...)
}

func after(d time.Duration, answer httpmock.Responder) httpmock.Responder {
	return func(req *http.Request) (*http.Response, error) {
		select {
		case <-time.After(d):
			return answer(req)
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
}

var (
	ok   = status(http.StatusOK)
	hang = after(1000*time.Hour, ok)
)

func request(ctx context.Context, method, url string, body io.Reader, headers ...string) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	req.Header = header(headers...)
	return req
}

func get(ctx context.Context) *http.Request { return request(ctx, http.MethodGet, mockURL, nil) }

func anyRequest(*http.Request) bool { return true }

// receive fails the test if nothing comes in ample time.
func receive[T any](t *testing.T, c <-chan T) (got T) {
	t.Helper()
	select {
	case got = <-c:
	case <-time.After(10 * sec):
		require.Fail(t, "it hangs")
	}
	return got
}

// outcome is all that a caller learns from a request.
type outcome struct {
	status, attempts int
	body             string
	err              error // from RoundTrip or from reading the body
}

func do(rt http.RoundTripper, req *http.Request) outcome { return read(rt.RoundTrip(req)) }

func read(resp *http.Response, err error) outcome {
	if err != nil {
		return outcome{err: err}
	}
	body, err := io.ReadAll(resp.Body)
	_ = resp.Body.Close()
	return outcome{status: resp.StatusCode, attempts: httpretry.Attempts(resp), body: string(body), err: err}
}

// assertSameBytes does not print bodies, which may be long.
func assertSameBytes(t *testing.T, want, got string) {
	t.Helper()
	assert.Equal(t, checksumOf(strings.NewReader(want)), checksumOf(strings.NewReader(got)), "wrong bytes")
}

func assertOutcome(t *testing.T, want, got outcome) {
	t.Helper()
	assertSameBytes(t, want.body, got.body)
	want.body, got.body = "", ""
	assert.Equal(t, want, got)
}

func assertBetween[N cmp.Ordered](t *testing.T, lo, hi, got N) {
	t.Helper()
	assert.GreaterOrEqual(t, got, lo)
	assert.LessOrEqual(t, got, hi)
}

// events gathers what the hooks see.
type events struct {
	mu               sync.Mutex
	retries, giveUps []httpretry.Event
}

func (e *events) option() httpretry.Option {
	add := func(to *[]httpretry.Event) func(httpretry.Event) {
		return func(ev httpretry.Event) {
			e.mu.Lock()
			defer e.mu.Unlock()
			*to = append(*to, ev)
		}
	}
	return httpretry.When(anyRequest, httpretry.OnRetry(add(&e.retries)), httpretry.OnGiveUp(add(&e.giveUps)))
}

func (e *events) reasons() (reasons []httpretry.Reason) {
	for _, ev := range e.giveUps {
		reasons = append(reasons, ev.Reason)
	}
	return reasons
}

func logTo(buf *bytes.Buffer, level slog.Level) httpretry.Option {
	return httpretry.Logger(slog.New(slog.NewTextHandler(buf, &slog.HandlerOptions{Level: level})))
}

// stream is a body that can be read once, and counts its Closes.
type stream struct {
	io.Reader
	closes atomic.Int32
}

func (s *stream) Close() error {
	s.closes.Add(1)
	if c, ok := s.Reader.(io.Closer); ok {
		return c.Close()
	}
	return nil
}

func streamOf(text string) *stream { return &stream{Reader: strings.NewReader(text)} }

func (s *stream) requireClosedOnce(t *testing.T) {
	t.Helper()
	require.Eventually(t, func() bool { return s.closes.Load() > 0 }, 5*time.Second, ms, "the body was not closed")
	require.EqualValues(t, 1, s.closes.Load())
}

// noise is an endless reader of bytes that depend on the seed.
func noise(seed int) io.Reader { return rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8)}) }

func randomText(seed, n int) string {
	b := make([]byte, n)
	_, _ = noise(seed).Read(b)
	return string(b)
}

type protocol string

const (
	http1    protocol = "HTTP1"
	http1TLS protocol = "TLS"
	http2    protocol = "HTTP2"
)

func eachProtocol(t *testing.T, f func(t *testing.T, p protocol)) {
	t.Helper()
	for _, p := range []protocol{http1, http1TLS, http2} {
		t.Run(string(p), func(t *testing.T) { f(t, p) })
	}
}

// server is a loopback server that has a handler for each request in turn,
// repeating the last.
type server struct {
	*httptest.Server
	base         *http.Transport
	calls, conns atomic.Int32
}

func serve(t *testing.T, p protocol, handlers ...http.HandlerFunc) *server {
	t.Helper()
	s := new(server)
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handlers[min(int(s.calls.Add(1)), len(handlers))-1](w, r)
	}))
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			s.conns.Add(1)
		}
	}
	if s.EnableHTTP2 = p == http2; p == http1 {
		s.Start()
	} else {
		s.StartTLS()
	}
	s.base = s.Client().Transport.(*http.Transport)
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s
}

// transport retries with no delay unless opts say otherwise.
func (s *server) transport(opts ...httpretry.Option) *httpretry.Transport {
	return httpretry.NewTransport(s.base, append([]httpretry.Option{noDelay}, opts...)...)
}

func reply(code int, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for name, values := range header(headers...) {
			w.Header()[name] = values
		}
		w.WriteHeader(code)
		_, _ = io.WriteString(w, http.StatusText(code))
	}
}

// consumed reads the request before handling it.
func consumed(h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		h(w, r)
	}
}

func echo(w http.ResponseWriter, r *http.Request) {
	if body, err := io.ReadAll(r.Body); err == nil {
		_, _ = w.Write(body)
	}
}

var abort, stall, flush = testkit.Abort, testkit.Stall, testkit.Flush

// listen handles loopback connections by hand, each with a handler in turn,
// repeating the last. A connection is closed when its handler returns.
func listen(t *testing.T, handlers ...func(net.Conn)) (addr string, conns *atomic.Int32) {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx := t.Context()
	context.AfterFunc(ctx, func() { _ = l.Close() })
	conns = new(atomic.Int32)
	go func() {
		for {
			conn, err := l.Accept()
			if err != nil {
				return
			}
			handle := handlers[min(int(conns.Add(1)), len(handlers))-1]
			context.AfterFunc(ctx, func() { _ = conn.Close() })
			go func() {
				handle(conn)
				_ = conn.Close()
			}()
		}
	}()
	return l.Addr().String(), conns
}

// closedPort returns a loopback address that has just stopped listening.
func closedPort(t *testing.T) string {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, l.Close())
	return l.Addr().String()
}

func newBase(t *testing.T) *http.Transport {
	t.Helper()
	base := new(http.Transport)
	t.Cleanup(base.CloseIdleConnections)
	return base
}

func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties sync.Pool
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
