// Package replay gives each attempt of a request the same body bytes.
package replay

import (
	"errors"
	"io"
	"net/http"

	"github.com/httpretry/httpretry/internal/clock"
)

// Body is a request body that may be sent more than once. It owns the caller's
// body and closes it exactly once.
type Body interface {
	// Attach sets the body of req, a copy made for the next attempt.
	Attach(req *http.Request)
	// CanRewind reports whether Rewind is worth waiting for.
	CanRewind() bool
	// Rewind cuts the last attempt off from the body and secures the bytes
	// for another. If it returns false there must be no other.
	Rewind(clock.Interrupt) bool
	// Err returns the body's own failure, which can pass for a network error.
	Err() error
	// Release says that no attempt follows the one attached last, which may
	// still be uploading.
	Release()
	// Close says that no attempt needs the body any more.
	Close()
}

var (
	errDetached = errors.New("httpretry: read on the body of an attempt that has ended")
	errShort    = errors.New("httpretry: request body ended before its ContentLength")
	errChanged  = errors.New("httpretry: request body file changed between attempts")
)

// New takes over req.Body: through GetBody if there is one, else in place if
// it is a regular file, else by recording it within limits.
func New(req *http.Request, limits Limits) Body {
	if req.GetBody != nil {
		return newCopies(req)
	}
	if f := newFile(req.Body); f != nil {
		return f
	}
	return newStream(req, limits)
}

// source closes the caller's body once. Its owner does the locking.
type source struct {
	io.ReadCloser
	closed bool
}

// takeCloser returns what to close after unlocking, if anything.
func (s *source) takeCloser(due bool) io.Closer {
	if !due || s.closed {
		return http.NoBody
	}
	s.closed = true
	return s.ReadCloser
}
