package resume

import (
	"net/http"
	"strings"
	"time"

	"github.com/httpretry/httpretry/internal/retryafter"
	"github.com/httpretry/httpretry/internal/snapshot"
)

// settled is how old a resource must be for a range request. Dates, and ETags made
// from them, have a resolution of one second, so a younger one could change and
// keep both.
const settled = 2 * time.Second

// unknown stands for a length that the server has not told.
const unknown = -1

// version is what a response said of its body. It is parsed only at a break.
type version struct {
	status                           int
	length                           int64
	etag, modified, date             string
	encoding, contentRange           string
	decoded, manyTags, refusesRanges bool
}

func versionOf(resp *http.Response) version {
	h := resp.Header
	v := version{
		status: resp.StatusCode, length: lengthOf(resp), decoded: resp.Uncompressed,
		etag: field(h, "Etag"), modified: field(h, "Last-Modified"), encoding: encodingOf(h),
		manyTags: len(h["Etag"]) > 1, refusesRanges: strings.EqualFold(field(h, "Accept-Ranges"), "none"),
	}
	if v.modified != "" {
		v.date = field(h, "Date")
	}
	if v.status == http.StatusPartialContent {
		v.contentRange = field(h, "Content-Range")
	}
	return v
}

// span is bytes [start, end) of a resource of total bytes.
type span struct{ start, end, total int64 }

// span returns the part of the resource that the body is, if its headers agree on one.
func (v *version) span() (span, bool) {
	if v.status != http.StatusPartialContent {
		return span{0, v.length, v.length}, v.status == http.StatusOK && v.length != unknown
	}
	start, end, total, ok := contentRange(v.contentRange)
	return span{start, end, total}, ok && end > start && (v.length == unknown || v.length == end-start)
}

// allowsRanges reports whether offsets in the body are worth asking for.
func (v *version) allowsRanges(req *snapshot.Request) bool {
	if _, ok := v.span(); !ok || v.decoded || v.refusesRanges || !v.strong() || signsRange(req) {
		return false
	}
	asked, _ := req.Header("Range")
	return v.status == http.StatusOK || asked != "" && !strings.Contains(asked, ",")
}

// strong reports whether equal validators promise equal bytes (RFC 9110, section 8.8).
func (v *version) strong() bool {
	if v.etag == "" && v.encoding != "" { // a date does not fix how it was compressed
		return false
	}
	if v.manyTags || strings.HasPrefix(v.etag, "W/") || strings.HasPrefix(v.etag, "w/") {
		return false
	}
	if v.modified == "" {
		return v.etag != ""
	}
	modified, ok := retryafter.Date(v.modified)
	sent, dated := retryafter.Date(v.date)
	return ok && dated && sent.Sub(modified) >= settled
}

// sameResource compares the validators and the encoding, since real servers ignore If-Range.
func (v *version) sameResource(other *version) bool {
	if other.etag != v.etag || other.encoding != v.encoding || other.decoded != v.decoded {
		return false
	}
	if other.modified == v.modified || v.etag != "" && (other.modified == "" || v.modified == "") {
		return true
	}
	was, _ := retryafter.Date(v.modified)
	is, ok := retryafter.Date(other.modified)
	return ok && is.Equal(was)
}

// sameBody reports whether other claims to be the very same body.
func (v *version) sameBody(other *version) bool {
	// A cache may add the length that the origin left out.
	sameLength := other.length == v.length || v.length == unknown
	return other.status == v.status && other.contentRange == v.contentRange && sameLength && v.sameResource(other)
}
