// Package replay gives each attempt of a request the same body bytes.
//
// # Who owns the request body
//
// From [Body.Hold] on, the Body does, and it closes the caller's body exactly once.
// Each attempt gets a reader of its own, which the base closes as usual. The call
// ends by calling [Body.Release] if it has a response, since the last attempt may
// still be uploading, and [Body.Close] if it has none.
//
// Two kinds of body are the base's to close once it has seen them: one in memory,
// which a retry reads through a new cursor, and one that is never sent again.
//
// The caller's body is read only when, and on the goroutine on which, the base asks.
// Its Seek and its Reads never overlap.
package replay

import (
	"errors"
	"io"
	"net/http"

	"github.com/httpretry/httpretry/internal/clock"
)

var (
	errDetached = errors.New("httpretry: read on the body of an attempt that has ended")
	errShort    = errors.New("httpretry: request body ended before its ContentLength")
	errChanged  = errors.New("httpretry: request body file changed between attempts")
	errResized  = errors.New("httpretry: request body had another length after its Seek")
	errPanicked = errors.New("httpretry: the request body panicked")
	errOther    = errors.New("httpretry: GetBody does not give the bytes that Body gave")
)

// Upload is a body whose attempts share a source that must be looked after.
type Upload interface {
	// Sending reports whether the base may still be reading the body.
	Sending() bool
	// Unblock ends a blocked Read at the cost of the body.
	Unblock()

	attach(*http.Request, Attempt)
	canRewind() bool
	rewind(clock.Interrupt) bool
	err() error
	release()
	close(clock.Interrupt)
}

// Attempt is what a body may ask of the attempt that carries it.
type Attempt interface {
	// Dropped says that the base closed the body during a Read, which goes on.
	Dropped()
	// Meter wraps the body of req, the attempt's own, so as to see its progress.
	Meter(req *http.Request)
}

// Body is the body of one call. The zero Body is no body.
type Body struct {
	upload Upload
	memory memory
	unseen io.Closer // a body that is the base's to close, until the base has it

	unknownLength bool
	metered       bool
}

// Hold takes over req.Body, which is not nil. It needs no allocation for a body in memory.
func (b *Body) Hold(req *http.Request, limits Limits) {
	b.unknownLength, b.unseen = req.ContentLength <= 0, req.Body
	if !b.memory.take(req.Body) {
		b.upload, b.unseen = newUpload(req, limits), nil
	}
}

func newUpload(req *http.Request, limits Limits) Upload {
	if f := newFile(req.Body); f != nil {
		return f
	}
	if req.GetBody != nil {
		return newCopies(req, limits)
	}
	return newStream(req, limits)
}

// Meter has each attempt see the progress of the body that is held. Attach then needs
// an Attempt, and a request that is the attempt's own.
//
// A small body in memory is left out, so that it keeps its single write. It fits in
// the system's buffers, where it would show no progress anyway.
func (b *Body) Meter() { b.metered = b.upload != nil || b.memory.len() > smallBody }

// Pass leaves req.Body to the base, for a request that is sent at most once.
func (b *Body) Pass(req *http.Request) { b.unseen = req.Body }

// Upload returns nil if the first attempt can have the caller's body as it is.
func (b *Body) Upload() Upload { return b.upload }

// MayBlock reports whether a Read of the body may wait for the caller. Attach then
// needs an Attempt.
func (b *Body) MayBlock() bool {
	_, isFile := b.upload.(*file)
	return b.upload != nil && !isFile
}

// OpenEnded reports whether the body is of unknown length and is still being sent.
func (b *Body) OpenEnded() bool { return b.unknownLength && b.MayBlock() && b.upload.Sending() }

// Attach gives req, the next attempt, its body. It changes req only if that is a
// retry, or the Body has an Upload or is metered.
func (b *Body) Attach(req *http.Request, attempt Attempt) {
	switch {
	case b.upload != nil:
		b.upload.attach(req, attempt)
	case b.unseen != nil:
		b.unseen = nil
	case b.memory.kind != notInMemory:
		b.memory.attach(req)
	}
	if b.metered {
		attempt.Meter(req)
	}
}

// CanRewind reports whether Rewind is worth waiting for.
func (b *Body) CanRewind() bool { return b.upload == nil || b.upload.canRewind() }

// Rewind cuts the last attempt off from the body and secures the bytes for another.
// If it returns false there must be no other.
func (b *Body) Rewind(interrupt clock.Interrupt) bool {
	return b.upload == nil || b.upload.rewind(interrupt)
}

// Err returns the body's own failure, which can pass for a network error.
func (b *Body) Err() error {
	if b.upload == nil {
		return nil
	}
	return b.upload.err()
}

// Release says that no attempt follows the one attached last, which may still be
// uploading. Like Close, it raises any panic of the body's Read.
func (b *Body) Release() {
	if b.upload != nil {
		b.upload.release()
	}
}

// Close says that no attempt needs the body any more, and waits a while for a Read
// that is under way.
func (b *Body) Close(interrupt clock.Interrupt) {
	if b.upload != nil {
		b.upload.close(interrupt)
	} else if b.unseen != nil {
		_ = b.unseen.Close() // the call has already failed
	}
}
