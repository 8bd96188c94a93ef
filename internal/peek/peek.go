// Package peek reads ahead in a response body and leaves the bytes in place.
package peek

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/relay"
)

const (
	minGrowth = 256
	// maxHint bounds the memory that a Content-Length claims before its bytes arrive.
	maxHint = 4 << 20
)

// Body is a response body with a buffer in front. Once the source has been
// read ahead to its end, it is closed, which frees its connection.
//
// At most one goroutine reads the source at a time: the one that set filling or,
// when it is unset, the caller of Read.
type Body struct {
	src      io.ReadCloser
	closeSrc sync.Once
	closeErr error
	hint     int64
	began    clock.Time
	moved    clock.Signal
	// hasMessage, if set, says whether Ahead has enough of a live body.
	hasMessage func([]byte) bool

	mu       sync.Mutex
	buf      []byte // read from src and not yet by the caller
	err      error  // what follows buf
	want     int64  // filling stops when buf is this long
	filling  bool
	closed   bool
	panicked *relay.Panic // in the background, and not yet raised
}

// Wrap puts a Body in place of resp.Body, unless it is one already.
func Wrap(resp *http.Response) *Body {
	b, ok := resp.Body.(*Body)
	if !ok {
		b = &Body{src: resp.Body, hint: min(resp.ContentLength, maxHint), began: clock.Now()}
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
	enough := func() bool { return len(b.buf) >= n || b.hasMessage != nil && b.hasMessage(b.buf) }
	if !b.filling && b.short() && !enough() {
		if b.moved == nil {
			b.moved = clock.NewSignal()
		}
		b.filling = true
		go b.fillInBackground()
	}
	until := b.began.Add(patience)
	for wait := true; wait && b.filling && !enough(); {
		b.mu.Unlock()
		wait = interrupt.Wait(until, b.moved) && clock.Now() < until
		b.mu.Lock()
	}
	b.takePanic().Raise()
	return b.buf[:min(n, len(b.buf))]
}

// Load reads the body if it has at most limit bytes, however long that takes, and
// returns the error that broke it, if any.
func (b *Body) Load(limit int64) error {
	b.mu.Lock()
	b.want = max(limit, limit+1) // limit+1 may overflow
	for b.filling {              // for a Transport inside the base
		b.await()
	}
	panicked := b.takePanic()
	b.mu.Unlock()
	panicked.Raise()
	for b.fillOnce() {
	}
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

// fillOnce makes one Read of the source if more is wanted. If not, the filling is over.
func (b *Body) fillOnce() bool {
	b.mu.Lock()
	b.filling = b.short()
	if !b.filling {
		b.mu.Unlock()
		return false
	}
	room := b.room()
	b.mu.Unlock()
	n, err := b.src.Read(room)
	if err != nil {
		_ = b.closeSource() // Close reports it
	}
	b.mu.Lock()
	b.buf, b.err = b.buf[:len(b.buf)+n], err
	b.mu.Unlock()
	b.moved.Notify()
	return true
}

func (b *Body) fillInBackground() {
	defer b.moved.Notify()
	panicked := relay.Catch(func() {
		for b.fillOnce() {
		}
	})
	b.mu.Lock()
	closed := b.closed
	if panicked != nil {
		b.filling, b.err, b.panicked = false, io.ErrUnexpectedEOF, panicked
	}
	b.mu.Unlock()
	if closed {
		panicked.Log()
		relay.Catch(func() { _ = b.closeSource() }).Log()
	}
}

// Read returns the buffered bytes, and then reads from the source.
func (b *Body) Read(p []byte) (int, error) {
	b.mu.Lock()
	b.want = 0
	for len(b.buf) == 0 && b.filling && !b.closed {
		b.await()
	}
	n, err, panicked := 0, b.err, b.takePanic()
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
	panicked.Raise()
	return n, err
}

// Close closes the source, once. During a Read in the background it ends that Read
// if it can, and leaves the closing to that goroutine.
func (b *Body) Close() error {
	b.mu.Lock()
	b.closed = true
	inBackground, panicked := b.filling && b.moved != nil, b.takePanic()
	b.moved.Notify()
	b.mu.Unlock()
	defer panicked.Raise()
	if !inBackground || ClosesUnderRead(b.src) {
		return b.closeSource()
	}
	if src, ok := b.src.(Guard); ok {
		src.Interrupt()
	}
	return nil
}

func (b *Body) closeSource() error {
	b.closeSrc.Do(func() { b.closeErr = b.src.Close() })
	return b.closeErr
}

// The methods below need b.mu.

func (b *Body) short() bool { return b.err == nil && !b.closed && int64(len(b.buf)) < b.want }

func (b *Body) room() []byte {
	missing := b.want - int64(len(b.buf))
	if len(b.buf) == cap(b.buf) {
		growth := max(int64(len(b.buf)), minGrowth)
		if b.buf == nil && b.hint > 0 {
			growth = b.hint + 1 // room for the read that finds the end
		}
		b.buf = slices.Grow(b.buf, int(min(growth, missing)))
	}
	room := b.buf[len(b.buf):cap(b.buf)]
	return room[:min(int64(len(room)), missing)]
}

func (b *Body) await() {
	b.mu.Unlock()
	<-b.moved
	b.mu.Lock()
}

func (b *Body) takePanic() *relay.Panic {
	panicked := b.panicked
	b.panicked = nil
	return panicked
}
