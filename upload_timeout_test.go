package httpretry_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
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

// slowLink is a network in memory with no buffers, which carries 10 KiB a second
// towards the server.
type slowLink struct {
	conns  chan net.Conn
	closed chan struct{}
}

func (l slowLink) Addr() net.Addr { return &net.TCPAddr{} }

func (l slowLink) Close() error {
	close(l.closed)
	return nil
}

func (l slowLink) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l slowLink) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	l.conns <- slowConn{server}
	return client, nil
}

type slowConn struct{ net.Conn }

func (c slowConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p[:min(len(p), 4*kib)])
	if n > 100 { // control frames are written under a lock, and a wait for that stops virtual time
		time.Sleep(time.Duration(n) * sec / (10 * kib))
	}
	return n, err
}

// overSlowLink returns a base that reaches h in virtual time.
func overSlowLink(t *testing.T, p protocol, h http.HandlerFunc) *http.Transport {
	t.Helper()
	if p == http2 && strings.HasPrefix(runtime.Version(), "go1.25") {
		t.Skip("Go 1.25's HTTP/2 servers share a pool of channels, so none can run in virtual time")
	}
	link, base := slowLink{make(chan net.Conn), make(chan struct{})}, newBase(t)
	if p == http2 {
		base = h2Base(t)
	}
	base.DialContext = link.dial
	server := &http.Server{Handler: h, Protocols: base.Protocols}
	go func() { _ = server.Serve(link) }()
	t.Cleanup(func() {
		assert.NoError(t, server.Close())
		time.Sleep(time.Minute) // for the link to fall silent
	})
	require.NoError(t, do(base, get(t.Context())).err) // so that HTTP/2 has its settings
	synctest.Wait()
	return base
}

func TestAttemptTimeoutSparesASlowUpload(t *testing.T) {
	text := randomText(1, 600*kib)
	want := outcome{status: 200, attempts: 1, body: checksumOf(strings.NewReader(text))}
	for _, p := range []protocol{http1, http2} {
		for name, attach := range uploadKinds() {
			virtual(t, string(p)+"/"+name, func(t *testing.T) {
				rt := httpretry.NewTransport(overSlowLink(t, p, checksum), httpretry.AttemptTimeout(10*sec), httpretry.MaxAttempts(1))
				req, began := request(t.Context(), http.MethodPut, mockURL, nil), time.Now()
				attach(t, req, text)
				assert.Equal(t, want, do(rt, req))
				assert.Greater(t, time.Since(began), 50*sec)
			})
		}
	}
}

// sip reads r, whose length is a multiple of 8 KiB, in pieces of that size, a second apart.
func sip(r io.Reader) io.Reader {
	return testkit.Reader(func(p []byte) (int, error) {
		time.Sleep(sec)
		return io.ReadFull(r, p[:min(len(p), 8*kib)])
	})
}

func TestAttemptTimeoutCountsFromTheLastProgress(t *testing.T) {
	text := randomText(1, 160*kib)
	for name, attach := range uploadKinds() {
		for way, c := range map[string]struct {
			reads   int64
			want    time.Duration
			message string
		}{
			"never begun": {0, 3 * sec, "no response within 3s (AttemptTimeout)"},
			"stuck":       {80 * kib, 13 * sec, "no response within 3s of the upload's last progress (AttemptTimeout)"},
			"all sent":    {160 * kib, 23 * sec, "no response within 3s of the upload's last progress (AttemptTimeout)"},
		} {
			virtual(t, name+"/"+way, func(t *testing.T) {
				var took []time.Duration
				base := roundTripper(func(r *http.Request) (*http.Response, error) {
					defer func(began time.Time) { took = append(took, time.Since(began)) }(time.Now())
					_, err := io.CopyBuffer(struct{ io.Writer }{io.Discard}, io.LimitReader(sip(r.Body), c.reads), make([]byte, 8*kib))
					assert.NoError(t, err)
					<-r.Context().Done()
					assert.NoError(t, r.Body.Close())
					return nil, r.Context().Err()
				})
				req := request(t.Context(), http.MethodPut, mockURL, nil)
				attach(t, req, text)
				err := do(httpretry.NewTransport(base, noDelay, httpretry.MaxAttempts(2), httpretry.AttemptTimeout(3*sec)), req).err
				require.ErrorIs(t, err, context.DeadlineExceeded)
				require.ErrorContains(t, err, c.message)
				assert.Equal(t, []time.Duration{c.want, c.want}, took)
			})
		}
	}
}

func TestAStuckUploadIsEndedAndRetried(t *testing.T) {
	text := randomText(1, 16*mib) // more than the sockets hold
	want := checksumOf(strings.NewReader(text))
	for _, p := range []protocol{http1, http2} {
		for _, kind := range []string{"NewRequest", "stream", "file from an offset"} {
			t.Run(string(p)+"/"+kind, func(t *testing.T) {
				t.Parallel()
				s := serve(t, p, func(http.ResponseWriter, *http.Request) { <-t.Context().Done() }, checksum)
				req := request(t.Context(), http.MethodPut, s.URL, nil)
				bodyKinds[kind](t, req, text)
				got := do(s.transport(httpretry.AttemptTimeout(sec)), req)
				require.NoError(t, got.err)
				assert.Equal(t, want, got.body)
				assert.Greater(t, got.attempts, 1)
			})
		}
	}
}

func TestACopyFromGetBodyMakesProgressToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		text := randomText(1, 160*kib)
		base := roundTripper(func(r *http.Request) (*http.Response, error) {
			require.NoError(t, r.Body.Close())
			body, err := r.GetBody()
			require.NoError(t, err)
			return withBody(200, checksumOf(sip(body)))(r)
		})
		got := do(httpretry.NewTransport(base, httpretry.AttemptTimeout(3*sec)), request(t.Context(), http.MethodPut, mockURL, strings.NewReader(text)))
		assert.Equal(t, outcome{status: 200, attempts: 1, body: checksumOf(strings.NewReader(text))}, got)
	})
}

func TestAReadThatGivesNothingIsNoProgress(t *testing.T) {
	for name, end := range map[string]error{"empty": nil, "past the end": io.EOF} {
		virtual(t, name, func(t *testing.T) {
			base := roundTripper(func(r *http.Request) (*http.Response, error) {
				for ; r.Context().Err() == nil; time.Sleep(sec) {
					_, _ = r.Body.Read(make([]byte, 1))
				}
				return nil, r.Body.Close()
			})
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			body := testkit.Reader(func([]byte) (int, error) { return 0, end })
			rt := httpretry.NewTransport(base, httpretry.MaxAttempts(1), httpretry.AttemptTimeout(3*sec))
			require.ErrorContains(t, do(rt, request(ctx, http.MethodPut, mockURL, body)).err, "AttemptTimeout")
		})
	}
}

func TestOnlyALargeBodyInMemoryIsMeteredAndOnlyUnderATimeout(t *testing.T) {
	for name, c := range map[string]struct {
		size    int
		timeout time.Duration
		metered bool
	}{
		"small":      {64 * kib, time.Minute, false},
		"large":      {64*kib + 1, time.Minute, true},
		"no timeout": {mib, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			m, buffer := script(ok), bytes.NewBuffer(make([]byte, c.size))
			req := request(t.Context(), http.MethodPost, mockURL, buffer)
			given := req.Body
			do(httpretry.NewTransport(m, httpretry.AttemptTimeout(c.timeout)), req)
			assert.Equal(t, c.metered, m.reqs[0].Body != given)
			assert.True(t, req.Body == given, "the caller's request was changed") //nolint:testifylint // identity, not likeness
			assert.Zero(t, buffer.Len(), "the buffer is drained, as net/http leaves it")
		})
	}
}

func TestSendfileMakesProgress(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("elsewhere a file is read under AttemptTimeout")
	}
	virtual(t, "a stop is seen within a quarter of the timeout", func(t *testing.T) {
		f, began := tempFile(t, digits), time.Now()
		base := roundTripper(func(r *http.Request) (*http.Response, error) {
			_, err := r.Body.(syscall.Conn).SyscallConn()
			require.NoError(t, err)
			for range digits {
				time.Sleep(1050 * ms)
				_, err := f.Seek(1, io.SeekCurrent)
				require.NoError(t, err)
			}
			return hang(r)
		})
		rt := httpretry.NewTransport(base, httpretry.MaxAttempts(1), httpretry.AttemptTimeout(4*sec))
		require.ErrorContains(t, do(rt, request(t.Context(), http.MethodPut, mockURL, f)).err, "last progress")
		assertBetween(t, 14500*ms, 15500*ms, time.Since(began))
	})
	t.Run("on a socket", func(t *testing.T) {
		t.Parallel()
		const timeout = sec
		began := time.Now()
		s := serve(t, http1, func(w http.ResponseWriter, r *http.Request) {
			for ; time.Since(began) < 2*timeout; time.Sleep(10 * ms) {
				_, _ = io.CopyN(io.Discard, r.Body, 256*kib)
			}
			consumed(reply(200))(w, r)
		})
		var handedFile atomic.Bool
		s.base.DialContext = spyOnSendfile(&handedFile)
		f := tempFile(t, "")
		require.NoError(t, f.Truncate(96*mib))
		req := request(t.Context(), http.MethodPut, s.URL, f)
		req.ContentLength = 96 * mib
		assert.Equal(t, outcome{status: 200, attempts: 1, body: "OK"}, do(s.transport(httpretry.AttemptTimeout(timeout)), req))
		assert.True(t, handedFile.Load())
	})
}
