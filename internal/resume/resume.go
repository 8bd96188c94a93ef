// Package resume continues a response body that breaks. The reader gets the exact
// bytes of one response, or an error after a true prefix of them.
//
// Equal validators do not prove equal bytes, since compressors and middleware stand
// between the resource and the reader. So a continuation must first reproduce bytes
// that were already delivered: a range starts a little before the break, and where
// ranges will not do, the whole response is read again up to the break.
package resume

import (
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/httpretry/httpretry/internal/peek"
	"github.com/httpretry/httpretry/internal/snapshot"
)

// A Sender gets a response that the Break's Check has accepted, and updates
// its Source. Its error is the one for the reader.
type Sender interface {
	Resume(*Break) (*http.Response, error)
}

// Possible reports whether a break in resp, the answer to an idempotent GET, could be
// resumed. One with no validator may be a watch or may have taken a message off a
// queue, so a repeat could hide a gap.
func Possible(resp *http.Response) bool {
	h := resp.Header
	if len(h["Etag"]) == 0 && len(h["Last-Modified"]) == 0 || !peek.CanWrap(resp) {
		return false
	}
	if b, ok := resp.Body.(*peek.Body); ok && b.Complete() {
		return false
	}
	code := resp.StatusCode
	return (code == http.StatusOK || code == http.StatusNonAuthoritativeInfo || code == http.StatusPartialContent) &&
		len(resp.Trailer) == 0 && // they would be lost
		!peek.IsStream(resp)
}

// Body is a response body that survives breaks.
type Body struct {
	sender  Sender
	req     snapshot.Request
	hop     *snapshot.Request // the GET that redirected to req, or nil
	query   *string           // replaces that of req, once hop has been repeated
	version version
	proof   proof

	partEnd    int64 // where the current response must end, if it is a range of ours
	rangesFail bool
	source     Source
	err        error // final, or if broken is set, yet to be resumed
	broken     bool

	mu     sync.Mutex // guards the rest against Close
	closed bool
	part   io.ReadCloser
	cancel context.CancelFunc // of the last resume
}

// Source says how the latest part of a body was got.
type Source struct {
	Attempts int    // since the last progress
	Member   string // the host that sent it, if the request names another
}

// Wrap makes the body of resp, the answer to req, a Body. It keeps nothing of either
// that the caller could change.
func Wrap(sender Sender, req *snapshot.Request, resp *http.Response, source Source) {
	b := &Body{sender: sender, req: req.Keep(), version: versionOf(resp), partEnd: unknown, source: source, part: resp.Body}
	b.proof.overlap = foreignOverlap
	if peek.Native(resp.Body) {
		b.proof.overlap = nativeOverlap
	}
	if redirect := req.Redirect(); redirect != nil && redirect.Request != nil && redirect.Request.URL != nil {
		if hop := snapshot.Take(redirect.Request); hop.Method() == http.MethodGet && !hop.HasBody() {
			b.hop = hop
		}
	}
	resp.Body = b
}

// Read hands over the bytes that came before a break, and resumes on the next call.
func (b *Body) Read(p []byte) (n int, err error) {
	for b.err == nil || b.broken {
		if b.broken {
			b.err, b.broken = b.resume(), false
			continue
		}
		n = b.readPart(p)
		if n > 0 || b.err == nil {
			break
		}
	}
	if b.broken {
		return n, nil
	}
	if b.err != nil && b.cancel != nil { // not every caller closes a body that has ended
		b.cancel()
	}
	return n, b.err
}

func (b *Body) readPart(p []byte) int {
	n, err := b.part.Read(p)
	if b.partEnd != unknown {
		n, err = b.endOfRange(n, err)
	}
	if n > 0 {
		b.proof.add(p[:n])
		b.source.Attempts = 1
	}
	b.err, b.broken = err, err != nil && err != io.EOF
	return n
}

// endOfRange makes a break of a range that does not end where the body does.
func (b *Body) endOfRange(n int, err error) (int, error) {
	left := b.partEnd - b.proof.delivered.Len
	if int64(n) > left || err == io.EOF && int64(n) < left {
		// Middleware has changed its length. Only a repeat can tell where the body ends.
		b.rangesFail = true
		return int(min(int64(n), left)), io.ErrUnexpectedEOF
	}
	if err != io.EOF {
		return n, err
	}
	if whole, _ := b.version.span(); whole.start+b.partEnd < whole.end {
		return n, io.ErrUnexpectedEOF
	}
	return n, io.EOF
}

func (b *Body) bestWay() way {
	whole, _ := b.version.span()
	if b.rangesFail || b.proof.from.Len == 0 || whole.start+b.proof.delivered.Len > whole.end || !b.version.allowsRanges(&b.req) {
		return byRepeat
	}
	return byRange
}

func (b *Body) resume() error {
	ctx, cancel := context.WithCancel(b.req.Context())
	if !b.swap(http.NoBody, cancel) {
		return b.err
	}
	broke := &Break{Err: b.err, Source: b.source, body: b, ctx: ctx, way: b.bestWay()}
	resp, err := b.sender.Resume(broke)
	if err != nil {
		return err
	}
	b.source = broke.Source
	if !b.swap(resp.Body, nil) {
		return http.ErrBodyReadAfterClose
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
