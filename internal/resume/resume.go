// Package resume continues a response body that breaks, with range requests.
// The reader gets the exact bytes of one version of a resource, or an error.
package resume

import (
	"context"
	"io"
	"maps"
	"net/http"
	"sync"

	"github.com/httpretry/httpretry/internal/neterr"
)

// Break describes a broken body and how to get the rest.
type Break struct {
	Original *http.Request // the caller's
	Rest     *http.Request // asks for the rest; Close ends its context
	Err      error
	Attempts int // since the last progress, counting the one that broke
	// Accept returns an error unless a response to Rest continues the body.
	Accept func(*http.Response) error
}

// A Sender gets a response that Accept has accepted, and says how many attempts
// there have been by then. Its error is the one for the reader.
type Sender interface {
	Resume(Break) (resp *http.Response, attempts int, err error)
}

// Body is a response body that survives breaks.
type Body struct {
	sender   Sender
	req      *http.Request
	at       Position
	partEnd  int64 // where the current response ends
	attempts int
	err      error // final, or if broken is set, yet to be resumed
	broken   bool
	resumed  bool

	mu     sync.Mutex // guards the rest against Close
	closed bool
	part   io.ReadCloser
	cancel context.CancelFunc // of the last resume
}

// NewBody continues part, the body of the answer to req, which starts at the
// given position and took that many attempts.
func NewBody(sender Sender, req *http.Request, part io.ReadCloser, at Position, attempts int) *Body {
	return &Body{sender: sender, req: req, at: at, partEnd: at.end, attempts: attempts, part: part}
}

// Read hands over the bytes that came before a break, and resumes on the next call.
func (b *Body) Read(p []byte) (n int, err error) {
	for b.err == nil || b.broken {
		if b.broken {
			b.err, b.broken = b.resume(), false
		} else if n = b.readPart(p); n > 0 || b.err == nil {
			break
		}
	}
	if b.broken {
		return n, nil
	}
	return n, b.err
}

func (b *Body) readPart(p []byte) int {
	n, err := b.part.Read(p)
	if left := b.partEnd - b.at.next; b.resumed && b.partEnd != unknown && int64(n) > left {
		n, err = int(left), io.EOF // the server sent more than its range
	}
	if b.at.next += int64(n); n > 0 {
		b.attempts = 1
	}
	switch {
	case err == nil:
	case err == io.EOF && (b.at.end == unknown || b.at.next >= b.at.end):
		b.err = err
	case b.at.end != unknown && b.at.next >= b.at.end:
		// Nothing is missing, so only the network's failure can be overlooked:
		// middleware may have checked the bytes, or rewritten them.
		b.err = err
		if kind, _ := neterr.Classify(err); b.at.next == b.at.end && kind != neterr.Permanent {
			b.err = io.EOF
		}
	case err == io.EOF:
		b.err, b.broken = io.ErrUnexpectedEOF, true
	default:
		b.err, b.broken = err, true
	}
	return n
}

func (b *Body) resume() error {
	ctx, cancel := context.WithCancel(b.req.Context())
	if !b.swap(http.NoBody, cancel) {
		return b.err
	}
	rest := b.req.WithContext(ctx)
	rest.Header = make(http.Header, len(b.req.Header)+2)
	maps.Copy(rest.Header, b.req.Header)
	b.at.ask(rest.Header)

	resp, attempts, err := b.sender.Resume(Break{
		Original: b.req, Rest: rest, Err: b.err, Attempts: b.attempts,
		Accept: func(resp *http.Response) (err error) {
			b.partEnd, err = b.at.accept(resp)
			return err
		},
	})
	if err != nil {
		return err
	}
	b.attempts, b.resumed = attempts, true
	if !b.swap(resp.Body, nil) {
		return http.ErrBodyReadAfterClose
	}
	if b.at.next == b.at.end {
		return io.EOF
	}
	return nil
}

// swap closes the current part and installs another, and likewise cancel unless
// it is nil. If the body has been closed it disposes of the new ones instead.
func (b *Body) swap(part io.ReadCloser, cancel context.CancelFunc) bool {
	b.mu.Lock()
	open := !b.closed
	if open {
		b.part, part = part, b.part
		if cancel != nil {
			b.cancel, cancel = cancel, b.cancel
		}
	}
	b.mu.Unlock()
	_ = part.Close() // broken or unwanted
	if cancel != nil {
		cancel()
	}
	return open
}

// Close also ends a Read that is blocked or waiting to resume.
func (b *Body) Close() error {
	b.mu.Lock()
	wasClosed, part, cancel := b.closed, b.part, b.cancel
	b.closed = true
	b.mu.Unlock()
	if wasClosed {
		return nil
	}
	if cancel != nil {
		defer cancel()
	}
	return part.Close()
}
