package resume

import (
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/httpretry/httpretry/internal/retryafter"
)

// settled is how old a resource must be. Dates, and ETags made from them, have
// a resolution of one second, so a younger one could change and keep both.
const settled = 2 * time.Second

// unknown stands for a length that the server has not told.
const unknown = -1

// Position is a place in one version of a resource.
type Position struct {
	etag, modified, encoding string

	next, end int64 // the caller is owed bytes [next, end)
	total     int64
}

// HasValidator is the cheap first test of Start.
func HasValidator(resp *http.Response) bool {
	return len(resp.Header["Etag"]) > 0 || len(resp.Header["Last-Modified"]) > 0
}

// Start returns the position at the start of resp, the answer to a GET, if a
// break in its body could be resumed safely.
func Start(req *http.Request, resp *http.Response) (Position, bool) {
	h := resp.Header
	p := Position{etag: field(h, "Etag"), modified: field(h, "Last-Modified"), encoding: encodingOf(h)}
	switch {
	case resp.StatusCode != http.StatusOK && resp.StatusCode != http.StatusPartialContent,
		resp.Uncompressed,     // offsets would count bytes that the server never sent
		len(resp.Trailer) > 0, // they would be lost
		IsStream(resp),
		strings.EqualFold(field(h, "Accept-Ranges"), "none"),
		signsRange(req),
		!p.trustworthy(h):
		return p, false
	case resp.StatusCode == http.StatusOK:
		p.end, p.total = lengthOf(resp), lengthOf(resp)
		return p, true
	}
	asked := req.Header["Range"]
	var ok bool
	p.next, p.end, p.total, ok = contentRange(field(h, "Content-Range"))
	return p, ok && p.end > p.next && len(asked) == 1 && !strings.Contains(asked[0], ",") &&
		(lengthOf(resp) == unknown || lengthOf(resp) == p.end-p.next)
}

// trustworthy reports whether equal validators mean equal bytes (RFC 9110, section 8.8).
func (p *Position) trustworthy(h http.Header) bool {
	if p.etag == "" && (p.modified == "" || p.encoding != "") { // a date does not fix how it was compressed
		return false
	}
	if len(h["Etag"]) > 1 || strings.HasPrefix(p.etag, "W/") || strings.HasPrefix(p.etag, "w/") {
		return false
	}
	if p.modified == "" {
		return true
	}
	modified, ok := retryafter.Date(p.modified)
	sent, dated := retryafter.Date(field(h, "Date"))
	return ok && dated && sent.Sub(modified) >= settled
}

// ask sets the headers that request the rest.
func (p *Position) ask(h http.Header) {
	spec := "bytes=" + strconv.FormatInt(p.next, 10) + "-"
	if p.end != p.total {
		spec += strconv.FormatInt(p.end-1, 10)
	}
	h.Set("Range", spec)
	if p.etag != "" {
		h.Set("If-Range", p.etag)
	} else {
		h.Set("If-Range", p.modified)
	}
}

var errChanged = errors.New("the resource has changed")

// accept checks that resp continues this version at this position, since real
// servers ignore If-Range. It returns the offset at which resp ends.
func (p *Position) accept(resp *http.Response) (end int64, err error) {
	start, end, total, ok := contentRange(field(resp.Header, "Content-Range"))
	switch code := resp.StatusCode; {
	case code == http.StatusOK && p.next == 0 && p.end == p.total:
		start, end, total, ok = 0, lengthOf(resp), lengthOf(resp), true
	case code == http.StatusRequestedRangeNotSatisfiable && p.end == unknown:
		start, end = total, total // only the end marker was lost
	case code == http.StatusOK && !p.sameVersion(resp):
		return 0, errChanged
	case code != http.StatusPartialContent:
		return 0, fmt.Errorf("the server answered a range request with status %d", code)
	case lengthOf(resp) != unknown && lengthOf(resp) != end-start, end == start:
		ok = false
	}
	switch {
	case !p.sameVersion(resp), ok && p.total != unknown && total != p.total:
		return 0, errChanged
	case resp.Uncompressed || encodingOf(resp.Header) != p.encoding:
		return 0, errors.New("the content encoding has changed")
	case !ok || start != p.next || (total == unknown && p.end == unknown && end != unknown):
		return 0, errors.New("the server sent another range than was asked for")
	}
	if p.end == unknown {
		p.end, p.total = total, total
	}
	return min(end, p.end), nil
}

func (p *Position) sameVersion(resp *http.Response) bool {
	if field(resp.Header, "Etag") != p.etag {
		return false
	}
	modified := field(resp.Header, "Last-Modified")
	if modified == p.modified || p.etag != "" && (modified == "" || p.modified == "") {
		return true
	}
	was, _ := retryafter.Date(p.modified)
	is, ok := retryafter.Date(modified)
	return ok && is.Equal(was)
}
