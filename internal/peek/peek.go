// Package peek reads ahead in a response body and leaves the bytes in place.
package peek

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

const (
	minGrowth = 512
	// maxHint bounds the memory that a Content-Length claims before its bytes arrive.
	maxHint = 4 << 20
)

// Body is a response body with a buffer in front. Once the source has been
// read ahead to its end, it is closed, which frees its connection.
type Body struct {
	src      io.ReadCloser
	closeSrc sync.Once
	closeErr error
	hint     int64
	began    clock.Time
	moved    clock.Signal

	mu      sync.Mutex
	buf     []byte // read from src and not yet by the caller
	err     error  // what follows buf
	want    int64  // fill stops when buf is this long
	filling bool
	closed  bool
}

// CanWrap is false if resp is nil, has no body, or has one that is a connection
// and must stay writable.
func CanWrap(resp *http.Response) bool {
	return resp != nil && resp.Body != nil && resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols
}

// Wrap puts a Body in place of resp.Body, unless it is one already.
func Wrap(resp *http.Response) *Body {
	b, ok := resp.Body.(*Body)
	if !ok {
		b = &Body{src: resp.Body, hint: min(resp.ContentLength, maxHint), began: clock.Now(), moved: clock.NewSignal()}
		resp.Body = b
	}
	return b
}

// Ahead reads until n bytes are buffered and returns what there is, which the
// caller must not change. It waits no longer than patience, counted from Wrap;
// the reading then goes on in the background.
func (b *Body) Ahead(n int, patience time.Duration, interrupt clock.Interrupt) []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.want = max(b.want, int64(n))
	if !b.filling && b.short() {
		b.filling = true
		go b.fill()
	}
	until := b.began.Add(patience)
	for wait := true; wait && b.filling && len(b.buf) < n; {
		b.mu.Unlock()
		wait = interrupt.Wait(until, b.moved) && clock.Now() < until
		b.mu.Lock()
	}
	return b.buf[:min(n, len(b.buf))]
}

// Load reads a newly wrapped body if it has at most limit bytes, however long
// that takes, and returns the error that broke it, if any.
func (b *Body) Load(limit int64) error {
	b.want, b.filling = max(limit, limit+1), true // limit+1 may overflow
	b.fill()
	if b.err == io.EOF {
		return nil
	}
	return b.err
}

// Complete reports whether all that is left of the body is in memory.
func (b *Body) Complete() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err == io.EOF
}

// short needs b.mu.
func (b *Body) short() bool { return b.err == nil && !b.closed && int64(len(b.buf)) < b.want }

func (b *Body) fill() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.short() {
		missing := b.want - int64(len(b.buf))
		if len(b.buf) == cap(b.buf) {
			growth := max(int64(len(b.buf)), minGrowth)
			if b.buf == nil && b.hint > 0 {
				growth = b.hint + 1 // room for the read that finds the end
			}
			b.buf = slices.Grow(b.buf, int(min(growth, missing)))
		}
		room := b.buf[len(b.buf):cap(b.buf)]
		b.mu.Unlock()
		n, err := b.src.Read(room[:min(int64(len(room)), missing)])
		if err != nil {
			_ = b.closeSource() // Close reports it
		}
		b.mu.Lock()
		b.buf, b.err = b.buf[:len(b.buf)+n], err
		b.moved.Notify()
	}
	b.filling = false
	b.moved.Notify()
}

// Read returns the buffered bytes, and then reads from the source.
func (b *Body) Read(p []byte) (int, error) {
	b.mu.Lock()
	b.want = 0
	for len(b.buf) == 0 && b.filling && !b.closed {
		b.mu.Unlock()
		<-b.moved
		b.mu.Lock()
	}
	n, err := 0, b.err
	switch {
	case b.closed:
		err = http.ErrBodyReadAfterClose
	case len(b.buf) > 0:
		n, err = copy(p, b.buf), nil
		b.buf = b.buf[n:]
	case err == nil:
		b.buf = nil
		b.mu.Unlock()
		return b.src.Read(p)
	}
	b.mu.Unlock()
	return n, err
}

// Close closes the source, once.
func (b *Body) Close() error {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.moved.Notify()
	return b.closeSource()
}

func (b *Body) closeSource() error {
	b.closeSrc.Do(func() { b.closeErr = b.src.Close() })
	return b.closeErr
}
