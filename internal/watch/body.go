package watch

import (
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/peek"
)

// response is the state of a Watch as a response body.
type response struct {
	body   io.ReadCloser
	stall  *stallTimer // nil if Reads may take any time
	closed atomic.Bool
}

func (w *Watch) guard(resp *http.Response, stall time.Duration) {
	w.body, resp.Body = resp.Body, w
	if stall > 0 {
		w.stall = &stallTimer{limit: stall, chunked: slices.Contains(resp.TransferEncoding, "chunked")}
	}
}

// Guarded returns the body that the base gave.
func (w *Watch) Guarded() io.ReadCloser { return w.body }

// Read lets go of the context at the end of the body, since not every caller closes it.
func (w *Watch) Read(p []byte) (n int, err error) {
	if w.stall == nil {
		n, err = w.body.Read(p)
	} else {
		n, err = w.timedRead(p)
	}
	if err == io.EOF && !w.sending() {
		w.cancel(nil)
	}
	return n, err
}

// Interrupt ends a blocked Read.
func (w *Watch) Interrupt() {
	w.cancel(errSilent)
	if peek.ClosesUnderRead(w.body) { // a pipe does not heed the context
		_ = w.Close() // the Read has the error that matters
	}
}

// Close closes the body and ends the attempt's context.
func (w *Watch) Close() error {
	if w.closed.Swap(true) {
		return nil
	}
	if w.sending() { // HTTP/2 would wait for the upload's Read
		w.cancel(nil)
	}
	defer w.cancel(nil)
	return w.body.Close()
}

// stallTimer times only the wait for the server, so a slow caller is no stall.
type stallTimer struct {
	limit time.Duration
	timer *time.Timer
	err   error // set once a Read has stalled

	// Within an HTTP/1 chunk, net/http returns only when it has filled the whole
	// buffer. So a Read asks for no more than has lately arrived in a short time.
	chunked bool
	since   clock.Time
	arrived int
}

// maxChunkedRead bounds the damage when a fast body turns slow.
const maxChunkedRead = 32 << 10

func (s *stallTimer) readSize() int {
	if now := clock.Now(); now.Sub(s.since) > s.limit/4 {
		s.since, s.arrived = now, 0
	}
	return min(max(s.arrived, 1), maxChunkedRead)
}

func (w *Watch) timedRead(p []byte) (int, error) {
	s := w.stall
	switch {
	case s.err != nil:
		return 0, s.err
	case s.timer == nil:
		s.timer = time.AfterFunc(s.limit, w.Interrupt)
	default:
		s.timer.Reset(s.limit)
	}
	if s.chunked {
		p = p[:min(len(p), s.readSize())]
	}
	n, err := w.body.Read(p)
	s.arrived += n
	if !s.timer.Stop() && (err != io.EOF || n == 0) {
		s.err = &Timeout{after: s.limit, stall: true}
		return n, s.err
	}
	return n, err
}
