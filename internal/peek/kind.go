package peek

import (
	"io"
	"net/http"
	"reflect"
	"slices"
	"strings"
)

// CanWrap is false if resp is nil, has no body, or has one that is a connection
// and must stay writable.
func CanWrap(resp *http.Response) bool {
	return resp != nil && resp.Body != nil && resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols
}

// A Guard is a response body that has a context of its own, and passes on the bytes
// of another unchanged.
type Guard interface {
	Guarded() io.ReadCloser
	// Interrupt ends a blocked Read without closing a body that might not stand it.
	Interrupt()
}

// innermost looks through our own layers.
func innermost(body io.ReadCloser) io.ReadCloser {
	switch b := body.(type) {
	case *Body:
		return innermost(b.src)
	case Guard:
		return innermost(b.Guarded())
	}
	return body
}

// Native reports whether body is as net/http's transport made it. No middleware
// has then touched its bytes.
func Native(body io.ReadCloser) bool {
	t := reflect.TypeOf(innermost(body))
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	path := t.PkgPath()
	// An http.Client puts a cancelTimerBody around a body of any kind.
	return (path == "net/http" || strings.HasPrefix(path, "net/http/internal/")) && t.Name() != "cancelTimerBody"
}

// ClosesUnderRead reports whether body is known to allow Close during a Read, and
// to end that Read. A decompressor, for one, may crash instead.
func ClosesUnderRead(body io.ReadCloser) bool {
	_, pipe := innermost(body).(*io.PipeReader)
	return pipe || Native(body)
}

// CanStop reports whether a Read of body that blocks could be ended.
func CanStop(body io.ReadCloser) bool {
	if b, ok := body.(*Body); ok {
		body = b.src
	}
	_, guarded := body.(Guard)
	return guarded || ClosesUnderRead(body)
}

// streamTypes start the media types whose messages matter as they arrive.
var streamTypes = [...]string{
	"text/event-stream", "application/grpc", "application/connect+", "multipart/x-mixed-replace",
	"application/vnd.amazon.eventstream",
}

// IsStream reports whether resp is an event stream rather than a document.
func IsStream(resp *http.Response) bool {
	return slices.ContainsFunc(streamTypes[:], func(prefix string) bool { return hasType(resp, prefix) })
}

func hasType(resp *http.Response, prefix string) bool {
	values := resp.Header["Content-Type"]
	if len(values) == 0 {
		return false
	}
	mediaType := strings.TrimSpace(values[0])
	return len(mediaType) >= len(prefix) && strings.EqualFold(mediaType[:len(prefix)], prefix)
}
