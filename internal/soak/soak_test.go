// Package soak sends mixed requests through loopback servers that fail at
// random, with every feature on, and checks that nothing is wrong or left over.
//
//go:debug x509usefallbackroots=1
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
	restartEvery = 1000 // requests, for the two members in turn
	// net/http holds an HTTP/2 connection that broke until its idle timeout, which is 90 s in
	// our own pool. Restarting its servers as often as the others would fill the heap.
	secureRestartGap = 3 * time.Second
	silence          = 300 * time.Millisecond
)

// The routes that a request may take to the wire.
const (
	direct  = iota
	layered // with middleware above and below
	stacked // and through a second Transport
	ownPool // which speaks HTTP/2 only with TLS
	routes
)

func routeOf(id int) int { return id / 2 % routes }

// client is the sending side.
type client struct {
	*world
	dir           string
	plain, secure [2]*server // the members of a Failover group
	failover      httpretry.Option
	transports    [2][routes]http.RoundTripper // by protocol and route
	retrying      []*httpretry.Transport       // all that they are made of

	succeeded, unclosed atomic.Int64
	events              events
	restarting          time.Duration
	nextSecureRestart   time.Time
}

func (c *client) options() httpretry.Option {
	// A larger run needs longer, or the machine's own load would pass for a stall.
	patience := silence * time.Duration(max(1, *workers**size>>21))
	return httpretry.Options(
		httpretry.AdjustWait(func(e httpretry.Event) time.Duration { return e.Wait / 200 }),
		httpretry.AttemptTimeout(patience), httpretry.StallTimeout(patience), httpretry.HedgeQuantile(0.95),
		httpretry.BufferLimit(int64(*size/2)), httpretry.SpillToDisk(c.dir, int64(*size*7/8)), httpretry.BufferResponse(int64(*size/8)),
		httpretry.Pace(func(r *http.Request) string { return r.Header.Get("Tenant") }),
		httpretry.Logger(slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelDebug}))),
		httpretry.Classify(func(e httpretry.Event) (httpretry.Verdict, time.Duration) {
			e.Peek(rand.IntN(20) - 15)
			return httpretry.Abstain, 0
		}),
		c.events.hooks(),
	)
}

// somePolicy turns on the features that would hide others if every request had them.
func (c *client) somePolicy(ctx context.Context) context.Context {
	if rand.IntN(2) == 0 {
		ctx = httpretry.WithPolicy(ctx, c.failover)
	}
	if rand.IntN(2) == 0 { // this makes the count of attempts exact
		ctx = httpretry.WithPolicy(ctx, httpretry.Delay(httpretry.Exponential(time.Millisecond, time.Second).Jitter(1)))
	}
	if rand.IntN(4) == 0 {
		ctx = httpretry.WithPolicy(ctx, httpretry.AwaitFirstByte(true))
	}
	return ctx
}

func (c *client) connect() {
	for i := range 2 {
		c.plain[i], c.secure[i] = c.serve("http"), c.serve("https")
	}
	c.failover = httpretry.Options(
		httpretry.Failover(c.plain[0].origin(), c.plain[1].origin()),
		httpretry.Failover(c.secure[0].origin(), c.secure[1].origin()))
	outer := func(base http.RoundTripper, opts ...httpretry.Option) http.RoundTripper {
		t := httpretry.NewTransport(base, c.options(), httpretry.Options(opts...))
		c.retrying = append(c.retrying, t)
		return t
	}
	retrying := func(base http.RoundTripper) http.RoundTripper { return outer(base, httpretry.OnAttempt(c.enter)) }
	for i := range c.transports {
		base := &http.Transport{MaxIdleConnsPerHost: *workers, Protocols: new(http.Protocols), DialContext: httpretry.DialContext(nil)}
		base.Protocols.SetHTTP1(i == 0)
		base.Protocols.SetUnencryptedHTTP2(i == 1)
		c.transports[i] = [routes]http.RoundTripper{
			direct:  retrying(base),
			layered: testkit.HideBody(retrying(testkit.Stamp(testkit.StripBOM(testkit.Gunzip(base))))),
			stacked: outer(testkit.StripBOM(testkit.Clone(retrying(testkit.Stamp(base))))),
			ownPool: retrying(nil),
		}
	}
}

// enter puts an attempt in the ledger.
func (c *client) enter(e httpretry.Event) {
	entry := &c.ledger[idOf(e.Request)]
	entry.attempts.Add(1)
	entry.post.Store(e.Request.Method == http.MethodPost)
	if e.Response != nil {
		entry.answered.Add(1)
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

// seeker is a stream that can seek.
type seeker struct {
	io.ReadCloser
	io.Seeker
}

func (c *client) request(ctx context.Context, id int) (*http.Request, error) {
	members := c.plain
	if routeOf(id) == ownPool && id%2 == 1 {
		members = c.secure
	}
	url := members[rand.IntN(2)].origin() + "/?id=" + strconv.Itoa(id)
	method := []string{http.MethodGet, http.MethodGet, http.MethodPut, http.MethodPost}[rand.IntN(4)]
	content := c.content(id, 0)
	reader := bytes.NewReader(content)
	switch kind := rand.IntN(20); {
	case method == http.MethodGet:
		return http.NewRequestWithContext(ctx, method, url, nil)
	case kind < 6:
		return http.NewRequestWithContext(ctx, method, url, reader)
	case kind < 8:
		return http.NewRequestWithContext(ctx, method, url, io.NewSectionReader(reader, 0, reader.Size()))
	case kind < 10:
		return http.NewRequestWithContext(ctx, method, url, httpretry.Seekable(seeker{c.stream(reader), reader}))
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
	req, err := c.request(c.somePolicy(ctx), id)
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
		assert.Positive(c.t, c.ledger[id].applied.Load(), "a write succeeded without being applied")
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
		ids <- id
		if id%restartEvery == restartEvery-1 {
			peak = max(peak, liveHeap())
			c.restart(id / restartEvery % 2)
		}
	}
	close(ids)
	senders.Wait()
	for i := range 2 {
		c.plain[i].stop()
		c.secure[i].stop()
	}
	return peak
}

func (c *client) restart(member int) {
	began := time.Now()
	c.plain[member].restart()
	if began.After(c.nextSecureRestart) {
		c.secure[member].restart()
		c.nextSecureRestart = began.Add(secureRestartGap)
	}
	c.restarting += time.Since(began)
}

// disconnect lets go of the transports.
func (c *client) disconnect() {
	for _, t := range c.retrying {
		t.CloseIdleConnections()
	}
	c.retrying, c.transports = nil, [2][routes]http.RoundTripper{}
}

// audit compares what the hooks, Stats and the servers have counted.
func (c *client) audit() {
	for id := range c.ledger {
		e := &c.ledger[id]
		arrived := e.arrived.Load()
		require.LessOrEqual(c.t, e.answered.Load(), arrived, "OnAttempt saw an answer that no server gave")
		if e.post.Load() { // net/http repeats some other requests by itself
			require.LessOrEqual(c.t, arrived, e.attempts.Load(), "a server saw an attempt that OnAttempt did not")
		}
	}
	assert.EventuallyWithT(c.t, func(t *assert.CollectT) { // a hedge may outlast its call
		var sum httpretry.Stats
		for _, transport := range c.retrying {
			s := transport.Stats()
			sum.Retries += s.Retries
			sum.Hedges += s.Hedges
			sum.Resumes += s.Resumes
			sum.GiveUps += s.GiveUps
			for _, host := range s.Hosts {
				assert.Zero(t, host.Queued, "requests still queued")
			}
		}
		assert.Equal(t, c.events.stats(), sum, "the hooks against Stats")
	}, 10*time.Second, 20*time.Millisecond)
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
	c := &client{world: &world{t: t, noise: make([]byte, 2**size), ledger: make([]entry, *requests), tls: trustedTLS()}, dir: t.TempDir()}
	_, _ = rand.NewChaCha8([32]byte{}).Read(c.noise)
	warm := c.serve("http") // the runtime's poller keeps descriptors of its own
	goroutines, open, heap := runtime.NumGoroutine(), descriptors(), settledHeap()
	defer warm.stop()

	began := time.Now()
	peak := c.run()
	stats := c.events.stats()
	t.Logf("%d requests in %v: %d succeeded, %d retries, %d hedges, %d resumes, peak live heap %.1f MiB",
		*requests, time.Since(began).Round(time.Millisecond), c.succeeded.Load(), stats.Retries, stats.Hedges, stats.Resumes, float64(peak)/(1<<20))
	t.Logf("restarts took %v, and the calls %s", c.restarting.Round(time.Millisecond), c.events.times())
	if t.Failed() {
		return
	}
	c.audit()
	c.disconnect()
	assert.Greater(t, c.succeeded.Load(), int64(*requests*8/10))
	assert.Positive(t, stats.Resumes)
	assert.Less(t, peak-min(peak, heap), uint64(32<<20+*workers*(4**size+256<<10)), "heap grows no faster than the work in flight")

	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines+1, "goroutines, with this one")
		assert.LessOrEqual(t, descriptors(), open, "descriptors")
		assert.Zero(t, c.unclosed.Load(), "request bodies not closed exactly once")
	}, 10*time.Second, 20*time.Millisecond)
	files, err := os.ReadDir(c.dir)
	require.NoError(t, err)
	assert.Empty(t, files)
	// The runtime keeps the records of the goroutines that it has had. For the wait, see secureRestartGap.
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Less(t, settledHeap(), heap+1<<20+uint64(*workers)<<13, "heap")
	}, 2*time.Minute, 200*time.Millisecond)
}
