package resume

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/httpretry/httpretry/internal/snapshot"
)

// field takes a name in canonical form.
func field(h http.Header, name string) string {
	if values := h[name]; len(values) > 0 {
		return strings.TrimSpace(values[0])
	}
	return ""
}

func encodingOf(h http.Header) string {
	encoding := strings.ToLower(strings.TrimSpace(strings.Join(h["Content-Encoding"], ",")))
	if encoding == "identity" {
		return ""
	}
	return encoding
}

// lengthOf takes 0 for unknown, as it is in a response that was built by hand.
func lengthOf(resp *http.Response) int64 {
	if resp.ContentLength <= 0 {
		return unknown
	}
	return resp.ContentLength
}

// contentRange reads a Content-Range (RFC 9110, section 14.4) as bytes
// [start, end) of total. The form "*/total" gives an empty range.
func contentRange(value string) (start, end, total int64, ok bool) {
	const unit = "bytes"
	if len(value) < len(unit) || !strings.EqualFold(value[:len(unit)], unit) {
		return 0, 0, 0, false
	}
	span, size, _ := strings.Cut(value[len(unit):], "/")
	total, sized := offset(size)
	if strings.TrimSpace(span) == "*" {
		return 0, 0, total, sized
	}
	from, to, _ := strings.Cut(span, "-")
	start, hasStart := offset(from)
	last, hasLast := offset(to)
	ok = hasStart && hasLast && start <= last
	if strings.TrimSpace(size) == "*" {
		return start, last + 1, unknown, ok
	}
	return start, last + 1, total, ok && sized && last < total
}

func offset(digits string) (int64, bool) {
	n, err := strconv.ParseUint(strings.TrimSpace(digits), 10, 62)
	return int64(n), err == nil
}

// signsRange reports whether req has a Range that a signature covers: in the
// header list of AWS, Google or an HTTP message signature, or by Azure's Shared
// Key, which always covers it.
func signsRange(req *snapshot.Request) bool {
	if _, ranged := req.Header("Range"); !ranged {
		return false
	}
	lower := func(name string) string {
		value, _ := req.Header(name)
		return strings.ToLower(strings.TrimSpace(value))
	}
	if strings.HasPrefix(lower("Authorization"), "sharedkey") || strings.Contains(lower("Signature-Input"), `"range"`) {
		return true
	}
	for _, text := range [...]string{lower("Authorization"), lower("Signature"), strings.ToLower(req.URL().RawQuery)} {
		_, list, _ := strings.Cut(text, "headers=")
		if end := strings.IndexAny(list, ",&"); end >= 0 {
			list = list[:end]
		}
		if strings.Contains(list, "range") {
			return true
		}
	}
	return false
}
