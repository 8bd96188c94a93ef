// Package soak sends mixed requests through a loopback server that fails at
// random, with every feature on, and checks that nothing is wrong or left over.
package soak

import (
	"bytes"
	"context"
	"flag"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/testkit"
)

var (
	requests = flag.Int("requests", 5000, "how many requests to send")
	workers  = flag.Int("workers", 32, "how many at a time")
	size     = flag.Int("size", 16<<10, "the largest body, in bytes")
)

const (
	restartEvery = 2000 // requests
	silence      = 300 * time.Millisecond
)

// The routes that a request may take to the wire.
const (
	direct  = iota
	layered // with middleware above and below
	stacked // and through a second Transport
	routes
)

func routeOf(id int) int { return id / 2 % routes }

// client is the sending side.
type client struct {
	*world
	addr, dir  string
	bases      [2]*http.Transport
	transports [2][routes]http.RoundTripper // by protocol and route

	succeeded, retries, resumes, unclosed atomic.Int64
}

func (c *client) options() []httpretry.Option {
	// A larger run needs longer, or the machine's own load would pass for a stall.
	patience := silence * time.Duration(max(1, *workers**size>>21))
	return []httpretry.Option{
		httpretry.Delay(httpretry.Exponential(time.Millisecond, time.Second).Jitter(1)),
		httpretry.AttemptTimeout(patience), httpretry.StallTimeout(patience), httpretry.HedgeQuantile(0.95),
		httpretry.BufferLimit(int64(*size / 2)), httpretry.SpillToDisk(c.dir, int64(*size*7/8)), httpretry.BufferResponse(int64(*size / 8)),
		httpretry.Pace(func(r *http.Request) string { return r.Header.Get("Tenant") }),
		httpretry.Logger(slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelDebug}))),
		httpretry.Classify(func(e httpretry.Event) (httpretry.Verdict, time.Duration) {
			e.Peek(rand.IntN(20) - 15)
			return httpretry.Abstain, 0
		}),
		httpretry.OnRetry(func(e httpretry.Event) {
			if c.retries.Add(1); e.Resuming {
				c.resumes.Add(1)
			}
		}),
	}
}

func (c *client) connect() {
	retrying := func(base http.RoundTripper) http.RoundTripper { return httpretry.NewTransport(base, c.options()...) }
	for i := range c.bases {
		base := &http.Transport{MaxIdleConnsPerHost: *workers, Protocols: new(http.Protocols)}
		base.Protocols.SetHTTP1(i == 0)
		base.Protocols.SetUnencryptedHTTP2(i == 1)
		c.bases[i], c.transports[i] = base, [routes]http.RoundTripper{
			direct:  retrying(base),
			layered: testkit.HideBody(retrying(testkit.Stamp(testkit.StripBOM(testkit.Gunzip(base))))),
			stacked: retrying(testkit.StripBOM(testkit.Clone(retrying(testkit.Stamp(base))))),
		}
	}
}

// stream counts itself until it is closed.
type stream struct {
	io.Reader
	c *client
}

func (s stream) Close() error {
	s.c.unclosed.Add(-1)
	return nil
}

func (c *client) stream(r io.Reader) io.ReadCloser {
	c.unclosed.Add(1)
	return stream{r, c}
}

func (c *client) request(ctx context.Context, id int) (*http.Request, error) {
	url := "http://" + c.addr + "/?id=" + strconv.Itoa(id)
	method := []string{http.MethodGet, http.MethodGet, http.MethodPut, http.MethodPost}[rand.IntN(4)]
	content := c.content(id, 0)
	reader := bytes.NewReader(content)
	switch kind := rand.IntN(20); {
	case method == http.MethodGet:
		return http.NewRequestWithContext(ctx, method, url, nil)
	case kind < 8:
		return http.NewRequestWithContext(ctx, method, url, reader)
	case kind < 16:
		return http.NewRequestWithContext(ctx, method, url, c.stream(reader))
	case kind < 19: // copies that share a cursor
		req, err := http.NewRequestWithContext(ctx, method, url, c.stream(reader))
		if err == nil {
			req.ContentLength, req.GetBody = reader.Size(), func() (io.ReadCloser, error) {
				reader.Reset(content)
				return c.stream(reader), nil
			}
		}
		return req, err
	}
	f, err := os.CreateTemp(c.dir, "body-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(f.Name()) }()
	if _, err := f.WriteAt(content, 0); err != nil {
		return nil, err
	}
	return http.NewRequestWithContext(ctx, method, url, f)
}

func (c *client) send(id int) {
	timeout := time.Minute
	if rand.IntN(50) == 0 {
		timeout = rand.N(5 * time.Millisecond)
	}
	ctx, cancel := context.WithCancel(c.t.Context())
	defer cancel()
	defer time.AfterFunc(timeout, cancel).Stop()
	req, err := c.request(ctx, id)
	if !assert.NoError(c.t, err) {
		return
	}
	req.Header.Set("Tenant", strconv.Itoa(id%10_000))
	resp, err := c.transports[id%2][routeOf(id)].RoundTrip(req)
	if err != nil {
		return
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return
	}
	if req.Method != http.MethodGet {
		assert.Positive(c.t, c.applied[id].Load(), "a write succeeded without being applied")
		c.succeeded.Add(1)
		return
	}
	// If nothing that differs had been delivered, a resume may lead to the other version.
	body, err := io.ReadAll(resp.Body)
	known := slices.ContainsFunc([][]byte{c.content(id, 0), c.content(id, 1)}, func(version []byte) bool {
		return bytes.HasPrefix(version, body) && (err != nil || len(body) == len(version))
	})
	if assert.True(c.t, known, "wrong bytes in a download") && err == nil {
		c.succeeded.Add(1)
	}
}

// run returns the highest live heap that it saw.
func (c *client) run() (peak uint64) {
	server, addr := c.listen("127.0.0.1:0")
	c.addr = addr
	c.connect()
	ids := make(chan int)
	var senders sync.WaitGroup
	for range *workers {
		senders.Go(func() {
			for id := range ids {
				c.send(id)
			}
		})
	}
	for id := 0; id < *requests && !c.t.Failed(); id++ {
		if ids <- id; id%restartEvery == restartEvery-1 {
			peak = max(peak, liveHeap())
			_ = server.Close()
			server, _ = c.listen(addr)
		}
	}
	close(ids)
	senders.Wait()
	_ = server.Close()
	for _, base := range c.bases {
		base.CloseIdleConnections()
	}
	clear(c.transports[:])
	return peak
}

func liveHeap() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func settledHeap() uint64 {
	runtime.GC()
	debug.FreeOSMemory() // a second collection, which empties sync.Pool
	return liveHeap()
}

// descriptors counts only where there is a /proc.
func descriptors() int {
	open, _ := filepath.Glob("/proc/self/fd/*")
	return len(open)
}

func TestSoak(t *testing.T) {
	c := &client{world: &world{t: t, noise: make([]byte, 2**size), applied: make([]atomic.Int32, *requests)}, dir: t.TempDir()}
	_, _ = rand.NewChaCha8([32]byte{}).Read(c.noise)
	warm, _ := c.listen("127.0.0.1:0") // the runtime's poller keeps descriptors of its own
	goroutines, open, heap := runtime.NumGoroutine(), descriptors(), settledHeap()
	defer func() { _ = warm.Close() }()

	began := time.Now()
	peak := c.run()
	t.Logf("%d requests in %v: %d succeeded, %d retries (%d of them resumes), peak live heap %.1f MiB",
		*requests, time.Since(began).Round(time.Millisecond), c.succeeded.Load(), c.retries.Load(), c.resumes.Load(), float64(peak)/(1<<20))
	if t.Failed() {
		return
	}
	assert.Greater(t, c.succeeded.Load(), int64(*requests*8/10))
	assert.Positive(t, c.resumes.Load())
	assert.Less(t, peak-min(peak, heap), uint64(32<<20+*workers*(4**size+256<<10)), "heap grows no faster than the work in flight")

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines+1, "goroutines, with this one")
		assert.LessOrEqual(t, descriptors(), open, "descriptors")
		assert.Zero(t, c.unclosed.Load(), "request bodies not closed exactly once")
	}, 10*time.Second, 20*time.Millisecond)
	files, err := os.ReadDir(c.dir)
	require.NoError(t, err)
	assert.Empty(t, files)
	// The runtime keeps the records of the goroutines that it has had.
	assert.Less(t, settledHeap(), heap+1<<20+uint64(*workers)<<13, "heap")
}
