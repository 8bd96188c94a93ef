package httpretry_test

import (
	"context"
	"errors"
	"flag"
	"io"
	"maps"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jarcoal/httpmock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

var seekableSize = flag.Int64("seekable", 64, "MiB that TestASeekableIsRetriedInConstantMemory uploads")

// seeker is a stream with a Seek.
type seeker struct {
	stream
	seek func(offset int64, whence int) (int64, error)
}

func (s *seeker) Seek(offset int64, whence int) (int64, error) { return s.seek(offset, whence) }

// seekerOf returns text after four bytes that have been read already.
func seekerOf(text string) *seeker {
	r := strings.NewReader("skip" + text)
	_, _ = r.Seek(4, io.SeekStart)
	return &seeker{stream: stream{Reader: r}, seek: r.Seek}
}

// rewindsBy replaces what s does when it is sent back.
func (s *seeker) rewindsBy(f func(offset int64) (int64, error)) {
	tell := s.seek
	s.seek = func(offset int64, whence int) (int64, error) {
		if whence == io.SeekCurrent {
			return tell(offset, whence)
		}
		return f(offset)
	}
}

// seekableKinds give a request a body in each of the ways that are rewound by Seek.
var seekableKinds = map[string]func(t *testing.T, req *http.Request, text string){
	"Seekable": func(t *testing.T, req *http.Request, text string) {
		source := seekerOf(text)
		t.Cleanup(func() { source.requireClosedOnce(t) })
		req.Body = httpretry.Seekable(source)
	},
	"Seekable in NopClosers": func(t *testing.T, req *http.Request, text string) {
		source := seekerOf(text)
		t.Cleanup(func() { assert.Zero(t, source.closes.Load()) })
		req.Body, req.ContentLength = io.NopCloser(io.NopCloser(httpretry.Seekable(source))), int64(len(text))
	},
	"Seekable with a stale GetBody": func(_ *testing.T, req *http.Request, text string) {
		*req = *request(req.Context(), req.Method, req.URL.String(), strings.NewReader(strings.Repeat("x", len(text))))
		req.Body = httpretry.Seekable(seekerOf(text))
	},
	"SectionReader": func(_ *testing.T, req *http.Request, text string) {
		section := io.NewSectionReader(strings.NewReader("cutskip"+text+"cut"), 3, int64(4+len(text)))
		_, _ = section.Seek(4, io.SeekStart)
		*req = *request(req.Context(), req.Method, req.URL.String(), section)
	},
}

func uploadKinds() map[string]func(t *testing.T, req *http.Request, text string) {
	kinds := maps.Clone(bodyKinds)
	maps.Copy(kinds, seekableKinds)
	return kinds
}

// unrecorded is a transport that can retry only what it rewinds.
func unrecorded(base http.RoundTripper) http.RoundTripper {
	return httpretry.NewTransport(base, noDelay, httpretry.BufferLimit(0))
}

func TestASeekableNeedsNoRecording(t *testing.T) {
	for name, attach := range seekableKinds {
		for stack, over := range map[string]func(http.RoundTripper) http.RoundTripper{
			"alone":            unrecorded,
			"middleware above": func(rt http.RoundTripper) http.RoundTripper { return testkit.Clone(unrecorded(rt)) },
			"middleware below": func(rt http.RoundTripper) http.RoundTripper { return unrecorded(testkit.HideBody(rt)) },
			"stacked":          func(rt http.RoundTripper) http.RoundTripper { return unrecorded(unrecorded(rt)) },
		} {
			t.Run(name+"/"+stack, func(t *testing.T) {
				m, req := script(status(503), fail(errReset), ok), request(t.Context(), http.MethodPut, mockURL, nil)
				attach(t, req, digits)
				assert.Equal(t, 200, do(over(m), req).status)
				assert.Equal(t, []string{digits, digits, digits}, m.bodies)
			})
		}
	}
}

func TestOnlyAPromisedSeekIsUsed(t *testing.T) {
	for name, body := range map[string]func(*seeker) io.Reader{
		"no promise": func(s *seeker) io.Reader { return s },
		"a wrapped promise": func(s *seeker) io.Reader {
			body := httpretry.Seekable(s)
			return testkit.Body{Reader: body, Closer: body}
		},
		"no offset": func(s *seeker) io.Reader {
			s.seek = func(int64, int) (int64, error) { return 0, errOwn }
			return httpretry.Seekable(s)
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, source := script(status(503), ok), seekerOf(digits)
			source.rewindsBy(func(int64) (int64, error) { return 0, errOwn })
			do(httpretry.NewTransport(m, noDelay), request(t.Context(), http.MethodPut, mockURL, body(source)))
			assert.Equal(t, []string{digits, digits}, m.bodies)
			source.requireClosedOnce(t)
		})
	}
}

func TestSeekableOfNilIsNoBody(t *testing.T) {
	assert.Equal(t, http.NoBody, httpretry.Seekable(nil))
}

func TestASeekThatGoesWrongGivesTheLastResult(t *testing.T) {
	for name, rewind := range map[string]func(int64) (int64, error){
		"it fails":           func(offset int64) (int64, error) { return offset, errOwn },
		"it lands elsewhere": func(int64) (int64, error) { return 0, nil },
	} {
		t.Run(name, func(t *testing.T) {
			var seen events
			m, source := script(status(503), ok), seekerOf(digits)
			source.rewindsBy(rewind)
			got := do(httpretry.NewTransport(m, noDelay, seen.option()), request(t.Context(), http.MethodPut, mockURL, httpretry.Seekable(source)))
			assert.Equal(t, outcome{status: 503, attempts: 1, body: "Service Unavailable"}, got)
			assert.Equal(t, []httpretry.Reason{httpretry.ReasonBody}, seen.reasons())
			source.requireClosedOnce(t)
		})
	}
}

func TestASeekableThatWasNotReadIsNotMoved(t *testing.T) {
	m, source := script(ok), seekerOf(digits)
	source.rewindsBy(func(int64) (int64, error) { return 0, errOwn })
	base := roundTripper(func(r *http.Request) (*http.Response, error) {
		if httpretry.AttemptOf(r) > 1 {
			return m.RoundTrip(r)
		}
		return nil, errors.Join(errRefused, r.Body.Close())
	})
	do(unrecorded(base), request(t.Context(), http.MethodPut, mockURL, httpretry.Seekable(source)))
	assert.Equal(t, []string{digits}, m.bodies)
}

func TestARetryOfAnotherLengthNeverCompletes(t *testing.T) {
	for name, second := range map[string]string{"empty": "", "shorter": "012", "longer": digits + "!"} {
		t.Run(name, func(t *testing.T) {
			m, source := script(status(503), ok), seekerOf(digits)
			source.rewindsBy(func(offset int64) (int64, error) {
				source.Reader = strings.NewReader(second)
				return offset, nil
			})
			require.ErrorContains(t, do(unrecorded(m), request(t.Context(), http.MethodPut, mockURL, httpretry.Seekable(source))).err, "another length")
			assert.Equal(t, []string{digits}, m.bodies)
			source.requireClosedOnce(t)
		})
	}
}

func TestAPanicInSeekReachesTheCaller(t *testing.T) {
	for name, whence := range map[string]int{"telling": io.SeekCurrent, "rewinding": io.SeekStart} {
		t.Run(name, func(t *testing.T) {
			source := seekerOf(digits)
			source.seek = func(offset int64, from int) (int64, error) {
				if from == whence {
					panic(errOwn)
				}
				return offset, nil
			}
			assert.PanicsWithValue(t, errOwn, func() {
				do(unrecorded(script(status(503), ok)), request(t.Context(), http.MethodPut, mockURL, httpretry.Seekable(source)))
			})
			source.requireClosedOnce(t)
		})
	}
}

func TestSeekWaitsForTheReadOfAnEarlierAttempt(t *testing.T) {
	whole := outcome{status: 200, attempts: 2, body: checksumOf(strings.NewReader(digits))}
	for name, c := range map[string]struct {
		read     time.Duration
		seekErr  error
		deadline time.Duration
		want     outcome
		wantErr  error
	}{
		"a short one":                        {read: 500 * ms, want: whole},
		"a long one":                         {read: time.Minute, want: whole},
		"a short one, and then it fails":     {read: 500 * ms, seekErr: errOwn, want: outcome{status: 503, attempts: 1, body: "Service Unavailable"}},
		"a long one, and then it fails":      {read: time.Minute, seekErr: errOwn, wantErr: errOwn},
		"but not past the deadline":          {read: time.Minute, deadline: 100 * ms, wantErr: context.DeadlineExceeded},
		"nor past one that falls in a retry": {read: time.Minute, deadline: 5 * sec, wantErr: context.DeadlineExceeded},
	} {
		virtual(t, name, func(t *testing.T) {
			var oldRead sync.WaitGroup
			defer oldRead.Wait()
			var reading atomic.Bool
			text := strings.NewReader(digits)
			source := &seeker{seek: text.Seek}
			source.Reader = testkit.Reader(func(p []byte) (int, error) {
				reading.Store(true)
				defer reading.Store(false)
				time.Sleep(c.read)
				n, _ := text.Read(p)
				return n, io.EOF
			})
			source.rewindsBy(func(offset int64) (int64, error) {
				assert.False(t, reading.Load(), "Seek during a Read")
				at, _ := text.Seek(offset, io.SeekStart)
				return at, c.seekErr
			})
			base := roundTripper(func(r *http.Request) (*http.Response, error) {
				if httpretry.AttemptOf(r) > 1 {
					body, err := io.ReadAll(r.Body)
					if err = errors.Join(err, r.Body.Close()); err != nil {
						return nil, err
					}
					return withBody(200, checksumOf(strings.NewReader(string(body))))(r)
				}
				oldRead.Go(func() { _, _ = io.ReadAll(r.Body) })
				synctest.Wait()
				return status(503)(r)
			})
			ctx, began := t.Context(), time.Now()
			if c.deadline > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, c.deadline)
				defer cancel()
			}
			got := do(unrecorded(base), request(ctx, http.MethodPut, mockURL, httpretry.Seekable(source)))
			require.ErrorIs(t, got.err, c.wantErr)
			got.err = nil
			assert.Equal(t, c.want, got)
			if c.deadline > 0 {
				assert.Less(t, time.Since(began), c.deadline+100*ms)
			}
			source.requireClosedOnce(t)
		})
	}
}

func TestARewindDoesNotForgetWhatBodyGave(t *testing.T) {
	req := request(t.Context(), http.MethodPut, mockURL, strings.NewReader("card=4242"))
	req.Body = httpretry.Seekable(strings.NewReader("card=****"))
	first := script(status(503))
	err := do(unrecorded(roundTripper(func(r *http.Request) (*http.Response, error) {
		if httpretry.AttemptOf(r) == 1 {
			return first.RoundTrip(r)
		}
		_, err := r.GetBody()
		return nil, errors.Join(err, r.Body.Close())
	})), req).err
	require.ErrorContains(t, err, "GetBody does not give")
}

func TestASeekableOfAFileKeepsSendfile(t *testing.T) {
	s := serve(t, http1, checksum)
	var handedFile atomic.Bool
	s.base.DialContext = spyOnSendfile(&handedFile)
	f := tempFile(t, randomText(1, mib))
	req := request(t.Context(), http.MethodPut, s.URL, httpretry.Seekable(f))
	req.ContentLength = mib
	assert.Equal(t, 200, do(s.transport(), req).status)
	assert.True(t, handedFile.Load())
	requireFileClosed(t, f)
}

func TestASeekableOfAPipeIsRecorded(t *testing.T) {
	pr, pw, err := os.Pipe()
	require.NoError(t, err)
	_, err = pw.WriteString(digits)
	require.NoError(t, errors.Join(err, pw.Close()))
	m := script(status(503), ok)
	do(httpretry.NewTransport(m, noDelay), request(t.Context(), http.MethodPut, mockURL, httpretry.Seekable(pr)))
	assert.Equal(t, []string{digits, digits}, m.bodies)
	requireFileClosed(t, pr)
}

// generated has at each offset what a counter has, and stores none of it.
type generated struct{}

func (generated) ReadAt(p []byte, offset int64) (int, error) { return io.ReadFull(&counter{offset}, p) }

// progressBar counts the bytes that are read through it.
type progressBar struct {
	io.ReadSeeker
	total atomic.Int64
}

func (b *progressBar) Read(p []byte) (int, error) {
	n, err := b.ReadSeeker.Read(p)
	b.total.Add(int64(n))
	return n, err
}

func TestASeekableIsRetriedInConstantMemory(t *testing.T) {
	size := *seekableSize * mib
	want := checksumOf(bigStream(size))
	for _, p := range []protocol{http1, http2} {
		t.Run(string(p), func(t *testing.T) {
			var peak atomic.Int64
			s := serve(t, p, func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.CopyN(io.Discard, r.Body, size/2)
				abort(w, r)
			}, consumed(reply(503)), func(w http.ResponseWriter, r *http.Request) {
				checksum(w, r)
				peak.Store(liveHeap())
			})
			bar := &progressBar{ReadSeeker: io.NewSectionReader(generated{}, 0, size)}
			before := liveHeap()
			got := do(s.transport(httpretry.AttemptTimeout(time.Minute)), request(t.Context(), http.MethodPut, s.URL, httpretry.Seekable(bar)))
			assert.Equal(t, outcome{status: 200, attempts: 3, body: want}, got)
			assert.GreaterOrEqual(t, bar.total.Load(), size*5/2)
			assert.Less(t, peak.Load()-before, int64(4*mib))
			t.Logf("%d MiB read, and the live heap grew by %d KiB", bar.total.Load()/mib, (peak.Load()-before)/kib)
		})
	}
}

func TestAnOuterTransportRetriesABodyThatAnInnerOneCannot(t *testing.T) {
	for name, attach := range uploadKinds() {
		for way, failure := range map[string]httpmock.Responder{"status": status(503), "error": fail(errReset)} {
			t.Run(name+"/"+way, func(t *testing.T) {
				m, req, calls := script(failure, ok), request(t.Context(), http.MethodPut, mockURL, nil), 0
				attach(t, req, digits)
				base := roundTripper(func(r *http.Request) (*http.Response, error) {
					calls++
					if calls == 1 { // unread, so that the inner one gives up after a retry of its own
						return nil, errors.Join(errRefused, r.Body.Close())
					}
					return m.RoundTrip(r)
				})
				assert.Equal(t, 200, do(httpretry.NewTransport(testkit.HideBody(unrecorded(base)), noDelay), req).status)
				assert.Equal(t, []string{digits, digits}, m.bodies)
			})
		}
	}
}
