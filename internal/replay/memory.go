package replay

import (
	"bytes"
	"io"
	"net/http"
	"reflect"
	"strings"
)

// nopCloser is the type that io.NopCloser gives to the readers of bytes and strings.
var nopCloser = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))

// snapshotters identify the GetBody functions that http.NewRequest makes.
var snapshotters = [...]uintptr{
	getBodyCode(bytes.NewReader([]byte{0})),
	getBodyCode(bytes.NewBuffer([]byte{0})),
	getBodyCode(strings.NewReader("0")),
}

func getBodyCode(body io.Reader) uintptr {
	req, _ := http.NewRequest(http.MethodPut, "", body) // cannot fail for these arguments
	return reflect.ValueOf(req.GetBody).Pointer()
}

// FromNewRequest reports whether req has an in-memory body as http.NewRequest
// sets it up. Its copies are independent and cannot fail, so it needs no Body.
// Any other GetBody may rewind a cursor that an old attempt is still reading.
func FromNewRequest(req *http.Request) bool {
	code := reflect.ValueOf(req.GetBody).Pointer()
	return (code == snapshotters[0] || code == snapshotters[1] || code == snapshotters[2]) &&
		reflect.TypeOf(req.Body) == nopCloser
}

// Copy returns a new body for a request that is FromNewRequest, or nil if its body
// has been replaced by one of another length.
func Copy(req *http.Request) io.ReadCloser {
	body, _ := req.GetBody() // cannot fail
	if !mayHold(body, req.ContentLength) {
		return nil
	}
	return body
}

// memory is a reader that never blocks or fails.
type memory interface {
	io.Reader
	Len() int
}

// InMemory reports whether body is an io.NopCloser around bytes or a string.
func InMemory(body io.ReadCloser) bool { return unwrap(body) != nil }

func unwrap(body io.ReadCloser) memory {
	if reflect.TypeOf(body) != nopCloser {
		return nil
	}
	switch r := reflect.ValueOf(body).Field(0).Interface().(type) {
	case *bytes.Reader:
		return r
	case *strings.Reader:
		return r
	case *bytes.Buffer:
		return r
	}
	return nil
}

// fork returns a reader of the same bytes with a cursor of its own, or nil if
// body is not in memory. net/http sends such a reader in one write with the
// headers, and any wrapper in two.
func fork(body io.ReadCloser) memory {
	switch r := unwrap(body).(type) {
	case *bytes.Reader:
		own := *r
		return &own
	case *strings.Reader:
		own := *r
		return &own
	case *bytes.Buffer:
		return bytes.NewReader(r.Bytes())
	}
	return nil
}
