package resume

import (
	"context"
	"fmt"
	"net/http"

	"github.com/httpretry/httpretry/internal/peek"
	"github.com/httpretry/httpretry/internal/snapshot"
)

// Mismatch says why a response does not continue the body. It holds no text from
// the request or the server.
type Mismatch string

func (m Mismatch) Error() string { return "cannot resume: " + string(m) }

const (
	errChanged    = Mismatch("the resource has changed")
	errOtherRange = Mismatch("the server sent another range than was asked for")
	errRedirect   = Mismatch("the redirect has expired")
)

// way is a kind of request that may lead to the rest of a body.
type way uint8

const (
	byRange    way = iota // ask for an overlap and the rest
	byRepeat              // ask for the same again
	byRedirect            // ask for a fresh signature, by repeating the hop before
)

// Break is the search for the rest of a broken body. Its Sender sends Request until
// Check accepts a response, and after a final failure goes on only if Detour says so.
type Break struct {
	Err error // that broke the body
	Source

	body      *Body
	ctx       context.Context // ends when the body is closed
	way       way
	forbidden bool // the last response may mean that a signature has expired
	renewed   bool // the redirect has been tried
}

// Original returns the request as the caller gave it.
func (b *Break) Original() *http.Request { return b.body.req.Restore(b.ctx, new(snapshot.Copy)) }

// Request returns the request to send now.
func (b *Break) Request() *http.Request {
	if b.way == byRedirect {
		return b.body.hop.Restore(b.ctx, new(snapshot.Copy))
	}
	req := b.Original()
	if b.body.query != nil {
		req.URL.RawQuery = *b.body.query
	}
	if b.way == byRange {
		v := &b.body.version
		whole, _ := v.span()
		validator := v.etag
		if validator == "" {
			validator = v.modified
		}
		if req.Header == nil {
			req.Header = http.Header{}
		}
		// The range is closed because older versions of Azure Storage know no other.
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", whole.start+b.body.proof.from.Len, whole.end-1))
		req.Header.Set("If-Range", validator)
	}
	return req
}

// Check returns nil if resp, the answer to Request, continues the body, having read
// it up to the break. Otherwise it returns a Mismatch, or the error of that reading.
func (b *Break) Check(resp *http.Response) error {
	if resp.Body == nil {
		resp.Body = http.NoBody
	}
	was, is := &b.body.version, versionOf(resp)
	b.forbidden = is.status == http.StatusUnauthorized || is.status == http.StatusForbidden || is.status == http.StatusGone
	switch {
	case b.way == byRedirect:
		b.followRedirect(resp)
		return errRedirect
	case b.way == byRange && is.status == http.StatusPartialContent:
		return b.checkRange(resp, &is)
	case is.status != was.status:
		return Mismatch(fmt.Sprintf("the server answered with status %d", is.status))
	case !was.sameBody(&is):
		return errChanged
	}
	b.body.partEnd = unknown
	return b.body.proof.checkWhole(resp.Body)
}

func (b *Break) checkRange(resp *http.Response, is *version) error {
	body := b.body
	whole, _ := body.version.span()
	part, ok := is.span()
	switch {
	case !body.version.sameResource(is), ok && part.total != whole.total:
		return errChanged
	case !ok, part.start != whole.start+body.proof.from.Len, part.end > whole.end, part.end < whole.start+body.proof.delivered.Len:
		return errOtherRange
	}
	body.partEnd = part.end - whole.start
	return body.proof.checkOverlap(resp.Body, body.proof.overlap != nativeOverlap || !peek.Native(resp.Body))
}

// followRedirect takes only a new query from resp. The client's CheckRedirect has
// approved the scheme, host and path, and no others.
func (b *Break) followRedirect(resp *http.Response) {
	to, err := b.body.hop.URL().Parse(field(resp.Header, "Location"))
	was := b.body.req.URL()
	if err == nil && resp.StatusCode/100 == 3 && to.Scheme == was.Scheme && to.Host == was.Host && to.EscapedPath() == was.EscapedPath() {
		b.body.query, b.forbidden = &to.RawQuery, false
	} else {
		b.forbidden = true
	}
}

// Detour moves on from a request that has failed for good, and reports whether
// there is another to try.
func (b *Break) Detour() bool {
	forbidden := b.forbidden
	b.forbidden = false
	switch {
	case b.way == byRedirect && !forbidden:
		b.way = b.body.bestWay()
	case forbidden && b.body.hop != nil && !b.renewed:
		b.way, b.renewed = byRedirect, true
	case b.way != byRepeat && b.body.bestWay() == byRange:
		b.way, b.body.rangesFail = byRepeat, true
	default:
		return false
	}
	return true
}
