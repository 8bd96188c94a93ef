package peek

import (
	"bytes"
	"io"
	"net/http"

	"github.com/httpretry/httpretry/internal/clock"
)

// headSize holds the first event of a stream, as a rule.
const headSize = 4 << 10

// Head is the first bytes of a body, taken out of it.
type Head struct {
	data []byte
	err  error // what follows data
}

// ReadHead waits for the first bytes of resp.Body. It returns the error, if one comes
// before them. An empty body is no error.
func ReadHead(resp *http.Response) (*Head, error) {
	size := int64(headSize)
	if resp.ContentLength > 0 {
		size = min(size, resp.ContentLength)
	}
	h := &Head{data: make([]byte, size)}
	n := 0
	for n == 0 && h.err == nil {
		n, h.err = resp.Body.Read(h.data)
	}
	if h.data = h.data[:n]; n == 0 && h.err != io.EOF {
		return nil, h.err
	}
	return h, nil
}

// PutBack makes resp.Body whole again. If its length is unknown it may be live, so from
// now on Ahead waits for no more than the first message.
func (h *Head) PutBack(resp *http.Response) {
	b := &Body{src: resp.Body, began: clock.Now(), buf: h.data, err: h.err}
	switch {
	case hasType(resp, "text/event-stream"):
		b.hasMessage = hasEvent
	case resp.ContentLength < 0:
		b.hasMessage = func([]byte) bool { return true }
	}
	if h.err != nil {
		_ = b.closeSource() // Close reports it
	}
	resp.Body = b
}

// hasEvent looks for the blank line that ends a server-sent event. Comments, which keep
// a connection alive, make no event.
func hasEvent(data []byte) bool {
	begun := false
	for line := range bytes.Lines(data) {
		blank := line[0] == '\n' || line[0] == '\r'
		if blank && begun {
			return true
		}
		begun = begun || !blank && line[0] != ':'
	}
	return false
}
