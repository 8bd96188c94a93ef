package httpretry_test

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"log"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"slices"
	"strconv"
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

func logTo(buf io.Writer, level slog.Level) httpretry.Option {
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

// Bodies.

func tempFile(t *testing.T, text string) *os.File {
	t.Helper()
	f, err := os.Create(filepath.Join(t.TempDir(), "body"))
	require.NoError(t, err)
	_, err = f.WriteAt([]byte(text), 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// checksum answers with the length and CRC of the request body.
func checksum(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, checksumOf(r.Body)) }

func checksumOf(r io.Reader) string {
	h := crc32.NewIEEE()
	n, err := io.Copy(h, r)
	return fmt.Sprint(n, h.Sum32(), err)
}

// sharedCursor is a GetBody that rewinds and returns the same reader.
func sharedCursor(req *http.Request, r *strings.Reader, wrap func(io.Reader) io.ReadCloser) {
	req.Body, req.ContentLength = wrap(r), r.Size()
	req.GetBody = func() (io.ReadCloser, error) {
		_, err := r.Seek(0, io.SeekStart)
		return wrap(r), err
	}
}

// bodyKinds give a request a body in each of the ways that are replayed.
var bodyKinds = map[string]func(t *testing.T, req *http.Request, text string){
	"NewRequest": func(_ *testing.T, req *http.Request, text string) {
		*req = *request(req.Context(), req.Method, req.URL.String(), strings.NewReader(text))
	},
	"shared cursor": func(_ *testing.T, req *http.Request, text string) {
		sharedCursor(req, strings.NewReader(text), func(r io.Reader) io.ReadCloser { return &stream{Reader: r} })
	},
	"shared cursor in memory": func(_ *testing.T, req *http.Request, text string) {
		sharedCursor(req, strings.NewReader(text), io.NopCloser)
	},
	"file from an offset": func(t *testing.T, req *http.Request, text string) {
		f := tempFile(t, "skip"+text)
		_, err := f.Seek(4, io.SeekStart)
		require.NoError(t, err)
		req.Body, req.ContentLength = f, int64(len(text))
	},
	"stream": func(_ *testing.T, req *http.Request, text string) { req.Body = streamOf(text) },
	"stream of known length": func(_ *testing.T, req *http.Request, text string) {
		req.Body, req.ContentLength = &stream{Reader: iotest.DataErrReader(strings.NewReader(text))}, int64(len(text))
	},
	"bytes with no GetBody": func(_ *testing.T, req *http.Request, text string) { req.Body = io.NopCloser(strings.NewReader(text)) },
}

// slowReader takes its time over each Read, whatever is closed meanwhile.
type slowReader struct {
	io.Reader
	delay time.Duration
}

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(r.delay)
	return r.Reader.Read(p)
}

// counter is an endless, cheap reader in which each read starts with its offset.
type counter struct{ offset int64 }

func (c *counter) Read(p []byte) (int, error) {
	const block = 4 * kib
	p = p[:min(len(p), int(block-c.offset%block))]
	clear(p)
	if c.offset%block == 0 {
		p[0] = byte(c.offset / block)
	}
	c.offset += int64(len(p))
	return len(p), nil
}

func bigStream(n int64) io.Reader { return io.LimitReader(new(counter), n) }

// silence blocks until the context ends.
type silence struct{ ctx context.Context }

func (s silence) Read([]byte) (int, error) {
	<-s.ctx.Done()
	return 0, s.ctx.Err()
}

// Servers.

func reset(conn net.Conn) { _ = conn.(*net.TCPConn).SetLinger(0) }

func ignore(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }

func say(text string) func(net.Conn) {
	return func(conn net.Conn) { _, _ = io.WriteString(conn, text) }
}

func afterRequest(then func(net.Conn)) func(net.Conn) {
	return func(conn net.Conn) {
		if req, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			_, _ = io.Copy(io.Discard, req.Body)
			then(conn)
		}
	}
}

func afterHello(then func(net.Conn)) func(net.Conn) {
	return func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 16*kib))
		then(conn)
	}
}

func duplexEcho(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	flush(w)
	for lines := bufio.NewScanner(r.Body); lines.Scan(); flush(w) {
		_, _ = fmt.Fprintln(w, lines.Text())
	}
}

// converse sends lines one at a time, each after the echo of the one before.
func converse(t *testing.T, pw io.WriteCloser, resp *http.Response) {
	t.Helper()
	echoes := bufio.NewScanner(resp.Body)
	for i := range 3 {
		_, err := fmt.Fprintln(pw, i)
		require.NoError(t, err)
		require.True(t, echoes.Scan(), echoes.Err())
		assert.Equal(t, strconv.Itoa(i), echoes.Text())
	}
	require.NoError(t, pw.Close())
	assert.False(t, echoes.Scan())
	require.NoError(t, resp.Body.Close())
}

var strongTag = []string{"ETag", `"1"`}

// file serves text with ranges. The headers come in pairs.
func file(text string, headers ...string) http.HandlerFunc {
	h := header(headers...)
	modified, _ := http.ParseTime(h.Get("Last-Modified"))
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		for name, values := range h {
			w.Header()[name] = values
		}
		if h.Get("Content-Encoding") != "" && r.Header.Get("Range") == "" {
			w.Header().Set("Content-Length", strconv.Itoa(len(text)))
		}
		http.ServeContent(w, r, "", modified, strings.NewReader(text))
	}
}

// Frame types, flags and error codes of RFC 9113.
const (
	frameData, frameHeaders, frameReset, frameSettings, frameGoAway = 0, 1, 3, 4, 7
	flagEndStream, flagEndHeaders                                   = 1, 4
	noError, protocolError, internalError, refusedStream            = 0, 1, 2, 7
)

// h2 is just enough of an HTTP/2 server to misbehave.
type h2 struct {
	net.Conn
	stream uint32
}

func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = binary.BigEndian.AppendUint32(b, v)
	}
	return b
}

func (c h2) frame(kind, flags byte, stream uint32, payload []byte) {
	head := append(words(uint32(len(payload))<<8|uint32(kind)), flags)
	_, _ = c.Write(append(append(head, words(stream)...), payload...))
}

func (c h2) ok() { c.frame(frameHeaders, flagEndStream|flagEndHeaders, c.stream, []byte{0x88}) } // :status 200

func resetStream(code uint32) func(h2) {
	return func(c h2) { c.frame(frameReset, 0, c.stream, words(code)) }
}

// speakH2 calls answer at the end of each request.
func speakH2(answer func(h2)) func(net.Conn) {
	return func(conn net.Conn) {
		c := h2{Conn: conn}
		_, _ = io.CopyN(io.Discard, conn, 24) // the preface
		c.frame(frameSettings, 0, 0, nil)
		for head := make([]byte, 9); ; {
			if _, err := io.ReadFull(conn, head); err != nil {
				return
			}
			_, _ = io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(head)>>8))
			if c.stream = binary.BigEndian.Uint32(head[5:]); (head[3] == frameData || head[3] == frameHeaders) && head[4]&flagEndStream != 0 {
				answer(c)
			}
		}
	}
}

func h2Base(t *testing.T) *http.Transport {
	t.Helper()
	base := newBase(t)
	base.Protocols = new(http.Protocols)
	base.Protocols.SetUnencryptedHTTP2(true)
	return base
}

// Which requests are repeated.

// repeats says which requests a result gets retried for.
type repeats string

const (
	never      repeats = "never"
	idempotent repeats = "if idempotent"
	always     repeats = "always"
)

// repeatsOf tries a PUT and a POST through attempt, which returns how many
// attempts were made.
func repeatsOf(attempt func(method string) int) repeats {
	switch put, post := attempt(http.MethodPut) > 1, attempt(http.MethodPost) > 1; {
	case put && post:
		return always
	case put:
		return idempotent
	case post:
		return "only if not idempotent"
	}
	return never
}

func repeatsOn(t *testing.T, answer httpmock.Responder, opts ...httpretry.Option) repeats {
	t.Helper()
	return repeatsOf(func(method string) int {
		m := script(answer, ok)
		do(httpretry.NewTransport(m, opts...), request(t.Context(), method, mockURL, strings.NewReader("abc")))
		return m.calls()
	})
}

// repeatsThrough counts the calls to base, for a stream body so that net/http
// makes no tries of its own.
func repeatsThrough(t *testing.T, base http.RoundTripper, target string, opts ...httpretry.Option) repeats {
	t.Helper()
	return repeatsOf(func(method string) (calls int) {
		counted := roundTripper(func(r *http.Request) (*http.Response, error) {
			calls++
			return base.RoundTrip(r)
		})
		body := streamOf("abc")
		rt := httpretry.NewTransport(counted, append(opts, noDelay, httpretry.MaxAttempts(2))...)
		got := do(rt, request(t.Context(), method, target, body))
		require.Error(t, got.err)
		t.Log(method, got.err)
		body.requireClosedOnce(t)
		return calls
	})
}

// Load.

// burst starts n requests, gap apart, and returns their outcomes.
func burst(n int, gap time.Duration, send func(i int) outcome) []outcome {
	outcomes := make([]outcome, n)
	var wg sync.WaitGroup
	began := time.Now()
	for i := range n {
		time.Sleep(time.Until(began.Add(time.Duration(i) * gap)))
		wg.Go(func() { outcomes[i] = send(i) })
	}
	wg.Wait()
	return outcomes
}

func gets(ctx context.Context, rt http.RoundTripper) func(int) outcome {
	return func(int) outcome { return do(rt, get(ctx)) }
}

func successes(outcomes []outcome) (n int) {
	for _, o := range outcomes {
		if o.status == http.StatusOK && o.err == nil {
			n++
		}
	}
	return n
}

// Options and middleware.

func verdict(v httpretry.Verdict, minWait time.Duration) httpretry.Option {
	return httpretry.Classify(func(e httpretry.Event) (httpretry.Verdict, time.Duration) {
		if e.Attempt > 1 {
			return httpretry.Abstain, 0
		}
		return v, minWait
	})
}

func peekInto(seen *[]byte, n int) httpretry.Option {
	return httpretry.Classify(func(e httpretry.Event) (httpretry.Verdict, time.Duration) {
		e.Peek(2)
		*seen = e.Peek(n)
		return httpretry.Final, 0
	})
}

var hedged = httpretry.Hedge(100 * ms)

var byToken = httpretry.Pace(func(r *http.Request) string { return r.Header.Get("Token") })

func unchanged(rt http.RoundTripper) http.RoundTripper { return rt }

func pick[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }
