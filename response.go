package httpretry

import (
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/peek"
	"github.com/httpretry/httpretry/internal/replay"
	"github.com/httpretry/httpretry/internal/retryafter"
)

// StallTimeout makes a Read of the response body that gets no byte for d a break:
// it is resumed if possible, and is otherwise a timeout error. Time between Reads
// does not count. The default, 0, waits without limit.
func StallTimeout(d time.Duration) Option {
	return nonNegative("StallTimeout", d, func(s settings) settings { s.stallTimeout = d; return s })
}

// BufferResponse reads a response of up to limit bytes before RoundTrip returns,
// so that a break in it is a network error of the attempt, retried if a repeat is
// safe. Longer responses and event streams pass through whole. The default, 0, is off.
//
// [StallTimeout] bounds the reading; [AttemptTimeout] does not.
func BufferResponse(limit int64) Option {
	return nonNegative("BufferResponse", limit, func(s settings) settings { s.responseLimit = limit; return s })
}

// AwaitFirstByte sets whether an attempt lasts until the body of a 2xx response begins.
// The default is off. It suits streams, such as an LLM's, whose headers come at once.
//
// [AttemptTimeout], or else [StallTimeout], then covers the time to the first byte, and a
// break before it is a network error of the attempt, retried if a repeat is safe.
// [Event.Peek] shows the first event without waiting for more.
func AwaitFirstByte(on bool) Option {
	return set(func(s settings) settings { s.awaitsFirstByte = on; return s })
}

// mayAwaitBody reports whether an attempt may wait for the body of resp.
func mayAwaitBody(x *exchange, method string, resp *http.Response) bool {
	if !peek.CanWrap(resp) || x.resuming() || method == http.MethodConnect || method == http.MethodHead {
		return false
	}
	switch code := resp.StatusCode; {
	case code == http.StatusNoContent, code == http.StatusNotModified: // whatever length they declare
		return false
	case resp.ContentLength < 0 && x.body.OpenEnded(): // the caller may be waiting to converse
		return false
	}
	return resp.StatusCode < http.StatusBadRequest || statusVerdict(resp, retryafter.Parse(resp.Header)) == Final
}

func worthAwaiting(x *exchange, method string, resp *http.Response) bool {
	return mayAwaitBody(x, method, resp) && resp.StatusCode < http.StatusMultipleChoices
}

func worthBuffering(p *policy, x *exchange, method string, resp *http.Response) bool {
	return mayAwaitBody(x, method, resp) && resp.ContentLength <= p.responseLimit && !peek.IsStream(resp)
}

// A failed response is read ahead to free its connection, but only while that is
// cheaper than a new one.
const (
	drainBytes    = 64 << 10
	drainPatience = 100 * time.Millisecond
)

// drain reads resp, which may be nil, into memory, where it is still whole if the
// call gives up. It takes at most half of the spare time, and reports whether the
// connection is free.
func drain(resp *http.Response, spare time.Duration, interrupt clock.Interrupt) bool {
	switch {
	case !peek.CanWrap(resp), replay.InMemory(resp.Body):
		return true
	case resp.ContentLength > drainBytes, resp.ContentLength < 0 && !peek.CanStop(resp.Body): // it may never end
		return false
	}
	body := peek.Wrap(resp)
	body.Ahead(drainBytes+1, min(drainPatience, spare/2), interrupt)
	return body.Complete()
}
