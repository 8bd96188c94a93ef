package replay

import (
	"bytes"
	"io"
	"net/http"
	"reflect"
	"strings"
)

// smallBody is the most that a body in memory may have and not be metered.
const smallBody = 64 << 10

// The types that io.NopCloser gives to a reader without a WriteTo, and to one with it.
var (
	nopCloser         = reflect.TypeOf(io.NopCloser(nil))
	nopCloserWriterTo = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))
)

// unwrap returns the reader inside any number of io.NopClosers.
func unwrap(r io.Reader) io.Reader {
	if t := reflect.TypeOf(r); t != nopCloser && t != nopCloserWriterTo {
		return r
	}
	inner, _ := reflect.ValueOf(r).Field(0).Interface().(io.Reader) // nil stays nil
	return unwrap(inner)
}

// memory is where a body of bytes or of a string stood before the first attempt.
// It is taken from Body itself, since middleware that replaces Body may leave the
// GetBody of the old one.
type memory struct {
	kind  memoryKind
	bytes bytes.Reader
	text  strings.Reader
}

type memoryKind uint8

const (
	notInMemory memoryKind = iota
	inBytes
	inString
)

// InMemory reports whether body is an io.NopCloser around bytes or a string.
func InMemory(body io.ReadCloser) bool { return new(memory).take(body) }

func (m *memory) take(body io.ReadCloser) bool {
	switch r := unwrap(body).(type) {
	case *bytes.Reader:
		m.kind, m.bytes = inBytes, *r
	case *bytes.Buffer:
		m.kind, m.bytes = inBytes, *bytes.NewReader(r.Bytes())
	case *strings.Reader:
		m.kind, m.text = inString, *r
	}
	return m.kind != notInMemory
}

func (m *memory) len() int64 { return int64(m.bytes.Len() + m.text.Len()) }

// open returns a reader with a cursor of its own. net/http sends one of these types
// in one write with the headers, and any other in two.
func (m memory) open() io.ReadCloser {
	if m.kind == inString {
		own := m.text
		return io.NopCloser(&own)
	}
	own := m.bytes
	return io.NopCloser(&own)
}

// attach adds no GetBody where there was none, since that would let net/http
// repeat a write by itself.
func (m memory) attach(req *http.Request) {
	req.Body = m.open()
	if req.GetBody != nil {
		req.GetBody = func() (io.ReadCloser, error) { return m.open(), nil }
	}
}
