package replay

import (
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

// readPatience is how long Rewind waits for an old attempt's Read, which
// closing its copy should have ended.
const readPatience = time.Second

// copies replays a body through the caller's GetBody. The copies may share one
// cursor, so all the old ones are closed and idle before a new one is asked for.
type copies struct {
	get    func() (io.ReadCloser, error)
	length int64
	next   io.ReadCloser

	mu      sync.Mutex
	open    []*copyReader
	reading int
	idle    clock.Signal
	err     error
}

func newCopies(req *http.Request) *copies {
	c := &copies{get: req.GetBody, length: req.ContentLength}
	c.next = c.guard(req.Body, 0)
	return c
}

func (c *copies) Attach(req *http.Request) { req.Body, req.GetBody = c.next, c.getBody }

// getBody also serves the base, so that Rewind reaches the copies made there.
func (c *copies) getBody() (io.ReadCloser, error) {
	body, err := c.get()
	if err != nil {
		return nil, err
	}
	if body == nil || !mayHold(body, c.length) {
		return nil, errShort
	}
	return c.guard(body, c.length), nil
}

// mayHold is false for a copy that is plainly not n bytes long, where n is a
// request's ContentLength and so may be unknown.
func mayHold(body io.ReadCloser, n int64) bool {
	if n <= 0 {
		return true
	}
	m := unwrap(body)
	return body != http.NoBody && (m == nil || int64(m.Len()) == n)
}

func (c *copies) guard(body io.ReadCloser, owed int64) io.ReadCloser {
	if body == http.NoBody {
		return body // wrapped, it would be sent chunked
	}
	if own := fork(body); own != nil {
		return io.NopCloser(own)
	}
	r := &copyReader{owner: c, src: source{ReadCloser: body}, owed: owed}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open = append(c.open, r)
	return r
}

func (c *copies) CanRewind() bool { return c.Err() == nil }

func (c *copies) Rewind(interrupt clock.Interrupt) bool {
	c.Close()
	if !c.awaitIdle(interrupt) {
		return false
	}
	var err error
	c.next, err = c.getBody()
	return err == nil
}

func (c *copies) awaitIdle(interrupt clock.Interrupt) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.reading > 0 {
		idle := clock.NewSignal()
		c.idle = idle
		c.mu.Unlock()
		interrupt.Wait(clock.Now().Add(readPatience), idle)
		c.mu.Lock()
	}
	return c.reading == 0 && c.err == nil
}

func (c *copies) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Release leaves the copy in use to the base. It closes those that the base asked
// for and passed over, as HTTP/2 does when it finds no connection for a try.
func (c *copies) Release() {
	c.mu.Lock()
	var unused []*copyReader
	for i, r := range c.open {
		if !r.used && io.ReadCloser(r) != c.next && i < len(c.open)-1 {
			unused = append(unused, r)
		}
	}
	c.mu.Unlock()
	closeAll(unused)
}

func (c *copies) Close() {
	c.mu.Lock()
	open := c.open
	c.open = nil
	c.mu.Unlock()
	closeAll(open)
}

func closeAll(readers []*copyReader) {
	for _, r := range readers {
		_ = r.Close() // no result depends on them
	}
}

type copyReader struct {
	owner *copies
	src   source
	owed  int64 // bytes that must come before EOF
	used  bool
}

func (r *copyReader) Read(p []byte) (int, error) {
	c := r.owner
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.src.closed {
		return 0, errDetached
	}
	r.used = true
	c.reading++
	c.mu.Unlock()
	n, err := r.src.Read(p)
	c.mu.Lock()
	if c.reading--; c.reading == 0 {
		c.idle.Notify()
	}
	// HTTP/2 would end a short body as if it were whole.
	if r.owed -= int64(n); err == io.EOF && r.owed > 0 {
		err = errShort
	}
	if err != nil && err != io.EOF && !r.src.closed {
		c.err = err
	}
	return n, err
}

func (r *copyReader) Close() error {
	r.owner.mu.Lock()
	closer := r.src.takeCloser(true)
	r.owner.mu.Unlock()
	return closer.Close()
}
