package httpretry_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"path/filepath"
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
)

func requireFileClosed(t *testing.T, f *os.File) {
	t.Helper()
	require.Eventually(t, func() bool {
		_, err := f.Stat()
		return err != nil
	}, 5*sec, ms)
}

func TestEveryAttemptCarriesTheSameBytes(t *testing.T) {
	large := randomText(1, 4*mib+7)
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, attach := range uploadKinds() {
			t.Run(name, func(t *testing.T) {
				for _, text := range []string{"abc", large} {
					want := checksumOf(strings.NewReader(text))
					s := serve(t, p, reply(503, "Connection", "close"), func(w http.ResponseWriter, r *http.Request) {
						assert.Equal(t, want, checksumOf(r.Body))
						w.WriteHeader(http.StatusServiceUnavailable)
					}, checksum)
					req := request(t.Context(), http.MethodPut, s.URL, nil)
					attach(t, req, text)
					assert.Equal(t, want, do(s.transport(httpretry.AttemptTimeout(time.Minute)), req).body)
					switch body := req.Body.(type) {
					case *stream:
						body.requireClosedOnce(t)
					case *os.File:
						requireFileClosed(t, body)
					}
				}
			})
		}
	})
}

// flakyBase reads a random part of each body, may go on reading after it has
// answered, and fails at random.
type flakyBase struct {
	t        *testing.T
	rng      *rand.Rand
	text     string
	applied  int
	trailing sync.WaitGroup
}

func (b *flakyBase) RoundTrip(req *http.Request) (*http.Response, error) {
	fault, size := b.rng.IntN(6), 1+b.rng.IntN(50*kib)
	n := int64(len(b.text)) + 1
	if fault < 2 {
		n = b.rng.Int64N(n)
	}
	var got bytes.Buffer
	_, err := io.CopyBuffer(struct{ io.Writer }{&got}, io.LimitReader(req.Body, n), make([]byte, size))
	assert.NoError(b.t, err)
	if fault >= 2 {
		assert.Equal(b.t, len(b.text), got.Len())
		b.applied++
	}
	b.trailing.Go(func() {
		_, _ = io.Copy(&got, struct{ io.Reader }{req.Body})
		_ = req.Body.Close()
		assert.True(b.t, strings.HasPrefix(b.text, got.String()), "wrong bytes")
	})
	switch fault {
	case 0:
		return status(429)(req)
	case 1:
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	case 2:
		return nil, errReset
	case 3:
		return status(502)(req)
	}
	return ok(req)
}

func TestRandomUploads(t *testing.T) {
	for name, attach := range uploadKinds() {
		t.Run(name, func(t *testing.T) {
			retried := 0
			for seed := range 150 {
				rng := rand.New(rand.NewPCG(uint64(seed), 0))
				base := &flakyBase{t: t, rng: rng, text: randomText(seed, 1+rng.IntN(150*kib))}
				req := request(t.Context(), []string{http.MethodPut, http.MethodPost}[seed%2], mockURL, nil)
				attach(t, req, base.text)
				var seen events
				dir := t.TempDir()
				do(httpretry.NewTransport(base, noDelay, seen.option(),
					httpretry.BufferLimit(rng.Int64N(200*kib)), httpretry.SpillToDisk(dir, rng.Int64N(2)*rng.Int64N(200*kib))), req)
				base.trailing.Wait()
				retried += len(seen.retries)
				if req.Method == http.MethodPost {
					require.LessOrEqual(t, base.applied, 1, "seed %d", seed)
				}
				if body, counted := req.Body.(*stream); counted {
					body.requireClosedOnce(t)
				}
				requireNoFilesIn(t, dir)
			}
			assert.Greater(t, retried, 50)
		})
	}
}

// requireNoFilesIn also finds files that are open but have no name, where the
// system shows them.
func requireNoFilesIn(t *testing.T, dir string) {
	t.Helper()
	require.Eventually(t, func() bool { return len(filesIn(dir)) == 0 }, 5*sec, ms)
}

func filesIn(dir string) []string {
	files, _ := filepath.Glob(filepath.Join(dir, "*"))
	descriptors, _ := filepath.Glob("/proc/self/fd/*")
	for _, fd := range descriptors {
		if target, _ := os.Readlink(fd); strings.HasPrefix(target, dir) {
			files = append(files, fd)
		}
	}
	return files
}

// overridingFile embeds a file and changes what Read returns.
type overridingFile struct{ *os.File }

func (f overridingFile) Read(p []byte) (int, error) {
	n, err := f.File.Read(p)
	copy(p, bytes.ToUpper(p[:n]))
	return n, err
}

func TestOnlyAPlainFileIsReadAgain(t *testing.T) {
	pr, pw, err := os.Pipe()
	require.NoError(t, err)
	_, err = pw.WriteString("ABC")
	require.NoError(t, errors.Join(err, pw.Close()))
	for _, body := range []io.Reader{overridingFile{tempFile(t, "abc")}, pr} {
		m := script(status(503), ok)
		do(httpretry.NewTransport(m, noDelay), request(t.Context(), http.MethodPut, mockURL, body))
		assert.Equal(t, []string{"ABC", "ABC"}, m.bodies)
	}
}

func TestABodyThatCannotBeReplayedGivesTheFirstResult(t *testing.T) {
	getBody := func(body io.ReadCloser, err error) func(*testing.T, *http.Request) httpretry.Option {
		return func(_ *testing.T, req *http.Request) httpretry.Option {
			req.Body, req.ContentLength = streamOf("abcdef"), 6
			req.GetBody = func() (io.ReadCloser, error) { return body, err }
			return httpretry.BufferLimit(0)
		}
	}
	streamed := func(length, limit int64) func(*testing.T, *http.Request) httpretry.Option {
		return func(_ *testing.T, req *http.Request) httpretry.Option {
			req.Body, req.ContentLength = streamOf("abcdef"), length
			return httpretry.BufferLimit(limit)
		}
	}
	for name, setUp := range map[string]func(*testing.T, *http.Request) httpretry.Option{
		"GetBody fails":         getBody(nil, io.ErrClosedPipe),
		"GetBody is stale":      getBody(io.NopCloser(strings.NewReader("abc")), nil),
		"GetBody gives others":  getBody(streamOf("abcdeX"), nil),
		"GetBody gives more":    getBody(streamOf("abcdefg"), nil),
		"GetBody gives nothing": getBody(http.NoBody, nil),
		"past the limit":        streamed(0, 5),
		"known to be past it":   streamed(6, 5),
		"limit of 0":            streamed(0, 0),
		"shorter than declared": streamed(7, kib),
		"longer than declared":  streamed(5, kib),
		"file changes": func(t *testing.T, req *http.Request) httpretry.Option {
			f := tempFile(t, "abcdef")
			req.Body = f
			return httpretry.OnRetry(func(httpretry.Event) { assert.NoError(t, os.Chtimes(f.Name(), time.Time{}, time.Unix(1, 0))) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			var logged bytes.Buffer
			m, req := script(status(503), ok), request(t.Context(), http.MethodPut, mockURL, nil)
			got := do(httpretry.NewTransport(m, noDelay, setUp(t, req), logTo(&logged, slog.LevelWarn), verdict(httpretry.Rejected, 0)), req)
			assert.Equal(t, outcome{status: 503, attempts: 1, body: "Service Unavailable"}, got)
			assert.Equal(t, []string{"abcdef"}, m.bodies)
			assert.Regexp(t, "reason=body .*BufferLimit", logged.String())
		})
	}
	m := script(status(503), ok)
	do(httpretry.NewTransport(m, noDelay, httpretry.BufferLimit(6)), request(t.Context(), http.MethodPut, mockURL, streamOf("abcdef")))
	assert.Equal(t, []string{"abcdef", "abcdef"}, m.bodies, "exactly at the limit")
}

func TestARetryNeverCompletesWithOtherBytes(t *testing.T) {
	t.Run("the file changes while it is sent", func(t *testing.T) {
		f, m := tempFile(t, "abcdef"), script(status(503), ok)
		base := roundTripper(func(r *http.Request) (*http.Response, error) {
			if httpretry.AttemptOf(r) == 2 {
				assert.NoError(t, os.WriteFile(f.Name(), []byte("uvwxyz!"), 0o600))
			}
			return m.RoundTrip(r)
		})
		require.ErrorContains(t, do(httpretry.NewTransport(base, noDelay), request(t.Context(), http.MethodPut, mockURL, f)).err, "file changed")
		assert.Equal(t, []string{"abcdef"}, m.bodies)
	})
	t.Run("a copy ends early", func(t *testing.T) {
		m, req := script(ok), request(t.Context(), http.MethodPut, mockURL, streamOf("abcdef"))
		req.ContentLength, req.GetBody = 6, func() (io.ReadCloser, error) { return streamOf("abc"), nil }
		base := roundTripper(func(r *http.Request) (*http.Response, error) {
			if httpretry.AttemptOf(r) > 1 {
				return m.RoundTrip(r)
			}
			_, _ = r.Body.Read(make([]byte, 2))
			return status(503)(r)
		})
		require.ErrorContains(t, do(httpretry.NewTransport(base, noDelay, httpretry.BufferLimit(0)), req).err, "before its ContentLength")
		assert.Empty(t, m.bodies)
	})
}

func TestABodyReadToItsEndIsClosedEvenIfTheBaseForgets(t *testing.T) {
	rt := httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
		return withBody(200, checksumOf(r.Body))(r)
	}))
	body, f := streamOf("abc"), tempFile(t, "abc")
	do(rt, request(t.Context(), http.MethodPut, mockURL, body))
	do(rt, request(t.Context(), http.MethodPut, mockURL, f))
	body.requireClosedOnce(t)
	requireFileClosed(t, f)
}

func TestASharedCursorIsNotRewoundUnderARead(t *testing.T) {
	for delay, want := range map[time.Duration]outcome{
		500 * ms:  {200, 2, checksumOf(strings.NewReader("abc")), nil},
		time.Hour: {503, 1, "Service Unavailable", nil},
	} {
		virtual(t, delay.String(), func(t *testing.T) {
			var oldRead sync.WaitGroup
			defer oldRead.Wait()
			req := request(t.Context(), http.MethodPut, mockURL, nil)
			sharedCursor(req, strings.NewReader("abc"), func(r io.Reader) io.ReadCloser { return io.NopCloser(slowReader{r, delay}) })
			assert.Equal(t, want, do(httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
				if httpretry.AttemptOf(r) > 1 {
					return withBody(200, checksumOf(r.Body))(r)
				}
				oldRead.Go(func() { _, _ = r.Body.Read(make([]byte, 1)) })
				synctest.Wait()
				return status(503)(r)
			}), httpretry.BufferLimit(0)), req))
		})
	}
}

func TestACopyThatTheBasePassesOverIsClosed(t *testing.T) {
	bodies := []*stream{streamOf("abc")}
	req := request(t.Context(), http.MethodPut, mockURL, bodies[0])
	req.GetBody = func() (io.ReadCloser, error) {
		bodies = append(bodies, streamOf("abc"))
		return bodies[len(bodies)-1], nil
	}
	var sending io.ReadCloser
	do(httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
		_ = r.Body.Close()
		_, _ = r.GetBody()
		sending, _ = r.GetBody()
		return ok(r)
	})), req)
	assert.Equal(t, checksumOf(strings.NewReader("abc")), checksumOf(sending), "an upload may outlast the response")
	require.NoError(t, sending.Close())
	for _, body := range bodies {
		body.requireClosedOnce(t)
	}
}

func TestBodiesThatNetHTTPOptimisesKeepTheirShape(t *testing.T) {
	var seen *http.Request
	rt := httpretry.NewTransport(roundTripper(func(r *http.Request) (*http.Response, error) {
		seen = r
		return ok(r)
	}))
	for _, body := range []io.Reader{strings.NewReader("abc"), http.NoBody} {
		req := request(t.Context(), http.MethodPost, mockURL, body)
		do(rt, req)
		assert.True(t, req.Body == seen.Body) //nolint:testifylint // identity, not likeness
	}
}

// sendfileSpy is a connection that notes whether it is handed a file.
type sendfileSpy struct {
	*net.TCPConn
	file *atomic.Bool
}

func (c sendfileSpy) ReadFrom(r io.Reader) (int64, error) {
	if limited, isLimited := r.(*io.LimitedReader); isLimited {
		_, isFile := limited.R.(syscall.Conn)
		c.file.Store(isFile)
	}
	return c.TCPConn.ReadFrom(r)
}

func spyOnSendfile(handedFile *atomic.Bool) func(context.Context, string, string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return sendfileSpy{conn.(*net.TCPConn), handedFile}, nil
	}
}

func TestAFileKeepsSendfile(t *testing.T) {
	s := serve(t, http1, checksum)
	var handedFile atomic.Bool
	s.base.DialContext = spyOnSendfile(&handedFile)
	text := randomText(1, mib)
	req := request(t.Context(), http.MethodPut, s.URL, tempFile(t, text))
	req.ContentLength = mib
	assert.Equal(t, checksumOf(strings.NewReader(text)), do(s.transport(), req).body)
	assert.True(t, handedFile.Load())
}

func TestLargeBodies(t *testing.T) {
	t.Run("a 256 MiB file is retried in under 1 MiB", func(t *testing.T) {
		f := tempFile(t, "abc")
		require.NoError(t, f.Truncate(256*mib))
		want := checksumOf(io.NewSectionReader(f, 0, 256*mib))
		s := serve(t, http1, consumed(reply(503)), checksum)
		req := request(t.Context(), http.MethodPut, s.URL, f)
		req.ContentLength = 256 * mib
		var got outcome
		used := allocated(func() { got = do(s.transport(), req) })
		assert.Equal(t, outcome{status: 200, attempts: 2, body: want}, got)
		if !raceDetector { // under it, sync.Pool drops buffers at random
			assert.Less(t, used, uint64(mib))
		}
	})
	t.Run("a 256 MiB stream goes out whole within the cap", func(t *testing.T) {
		s := serve(t, http1, checksum)
		var got outcome
		used := allocated(func() { got = do(s.transport(), request(t.Context(), http.MethodPut, s.URL, bigStream(256*mib))) })
		assert.Equal(t, checksumOf(bigStream(256*mib)), got.body)
		assert.Less(t, used, uint64(32*mib), "16 MiB of it recorded")
	})
	t.Run("a 1 GiB pipe is retried from disk in under 32 MiB", func(t *testing.T) {
		size := int64(1024 * mib)
		if raceDetector {
			size /= 8
		}
		dir := t.TempDir()
		var heap int64
		var sums []string
		base := roundTripper(func(r *http.Request) (*http.Response, error) {
			sums = append(sums, checksumOf(r.Body))
			heap = max(heap, liveHeap())
			for _, name := range filesIn(dir) {
				info, err := os.Stat(name)
				require.NoError(t, err)
				assert.Zero(t, info.Mode().Perm()&0o077, "the file is private")
			}
			_ = r.Body.Close()
			return status([]int{503, 200}[len(sums)-1])(r)
		})
		pr, pw := io.Pipe()
		go func() {
			_, err := io.Copy(pw, bigStream(size))
			pw.CloseWithError(err)
		}()
		before := liveHeap()
		assert.Equal(t, 200, do(httpretry.NewTransport(base, noDelay, httpretry.SpillToDisk(dir, size)), request(t.Context(), http.MethodPut, mockURL, pr)).status)
		want := checksumOf(bigStream(size))
		assert.Equal(t, []string{want, want}, sums)
		assert.Less(t, heap-before, int64(32*mib))
		requireNoFilesIn(t, dir)
	})
}

func TestAFailingDiskCostsOnlyTheRetry(t *testing.T) {
	var logged bytes.Buffer
	text, m := randomText(1, 100*kib), script(status(503), ok)
	rt := httpretry.NewTransport(m, noDelay, logTo(&logged, slog.LevelWarn),
		httpretry.BufferLimit(kib), httpretry.SpillToDisk(filepath.Join(t.TempDir(), "missing"), mib))
	assert.Equal(t, 503, do(rt, request(t.Context(), http.MethodPut, mockURL, streamOf(text))).status)
	require.Len(t, m.bodies, 1)
	assertSameBytes(t, text, m.bodies[0])
	assert.Equal(t, 1, strings.Count(logged.String(), "SpillToDisk failed"))
}

func TestRecordingsShareOneCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := roundTripper(func(r *http.Request) (*http.Response, error) {
			n, err := io.Copy(io.Discard, r.Body)
			assert.NoError(t, errors.Join(err, r.Body.Close()))
			assert.EqualValues(t, 16*mib, n)
			return status([]int{503, 200}[httpretry.AttemptOf(r)-1])(r)
		})
		rt := httpretry.NewTransport(base, httpretry.Budget(false), httpretry.Delay(httpretry.Constant(sec)))
		payload := make([]byte, 16*mib)
		for range 2 { // the second round shows that the memory came back
			var saved atomic.Int32
			var uploads sync.WaitGroup
			for range 18 {
				uploads.Go(func() {
					if do(rt, request(t.Context(), http.MethodPut, mockURL, &stream{Reader: bytes.NewReader(payload)})).status == 200 {
						saved.Add(1)
					}
				})
				synctest.Wait()
			}
			uploads.Wait()
			assert.InDelta(t, 16, saved.Load(), 1)
		}
	})
}
