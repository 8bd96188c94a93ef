package httpretry

import (
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/peek"
	"github.com/httpretry/httpretry/internal/replay"
	"github.com/httpretry/httpretry/internal/resume"
	"github.com/httpretry/httpretry/internal/retryafter"
)

// Resume sets whether the body of a successful GET continues after a break, with
// a range request, while the caller keeps reading. The default is on.
//
// The caller gets the exact bytes of one version of the resource, or an error
// that wraps the one that broke the body. Only resumes that bring no byte count
// against [MaxAttempts], and [MaxElapsed] starts again at each break.
//
// The response needs a strong ETag, or no ETag and a Last-Modified; any
// Last-Modified must be at least 2 s before its Date. Transparently decompressed
// bodies, event streams and a Range that is signed are never resumed.
func Resume(on bool) Option {
	return set(func(p policy) policy { p.resumes = on; return p })
}

// StallTimeout makes a Read of the response body that gets no byte for d a break:
// it is resumed if possible, and is otherwise a timeout error. Time between Reads
// does not count. The default, 0, waits without limit.
func StallTimeout(d time.Duration) Option {
	return nonNegative("StallTimeout", d, func(p policy) policy { p.stallTimeout = d; return p })
}

// BufferResponse reads a response of up to limit bytes before RoundTrip returns,
// so that a break in it is a network error of the attempt, retried if a repeat is
// safe. Longer responses and event streams pass through whole. The default, 0, is off.
//
// [StallTimeout] bounds the reading; [AttemptTimeout] does not.
func BufferResponse(limit int64) Option {
	return nonNegative("BufferResponse", limit, func(p policy) policy { p.responseLimit = limit; return p })
}

// A failed response is read ahead to free its connection, but only while that is
// cheaper than a new one.
const (
	drainBytes    = 64 << 10
	drainPatience = 100 * time.Millisecond
)

// drain reads the last response into memory, where it is still whole if the call
// gives up. It reports whether that may have taken time.
func (c *call) drain() bool {
	resp := c.last.resp
	if !peek.CanWrap(resp) || resp.ContentLength > drainBytes || replay.InMemory(resp.Body) {
		return false
	}
	spare := min(c.limits()).Sub(c.now)
	peek.Wrap(resp).Ahead(drainBytes+1, min(drainPatience, spare/2), c.interrupt())
	return true
}

// bufferResponse turns a response whose body breaks into that error.
func (c *call) bufferResponse() {
	r := &c.last
	resp := r.resp
	switch {
	case !peek.CanWrap(resp), c.broke != nil, resp.ContentLength > c.responseLimit, resume.IsStream(resp),
		c.req.Method == http.MethodConnect,
		resp.ContentLength < 0 && replay.OpenEnded(c.body), // the caller may be waiting to converse
		resp.StatusCode >= http.StatusBadRequest && statusVerdict(resp, retryafter.Parse(resp.Header)) != Final:
		return
	}
	if r.err = peek.Wrap(resp).Load(c.responseLimit); r.err != nil {
		r.discard()
	}
}

// makeResumable wraps the body of resp, the call's result, if a break in it could be resumed.
func (c *call) makeResumable(resp *http.Response) {
	if c.req.Method != http.MethodGet && c.req.Method != "" || !c.resumes || !peek.CanWrap(resp) || !resume.HasValidator(resp) {
		return
	}
	if b, ok := resp.Body.(*peek.Body); ok && b.Complete() || c.maxAttempts == 1 || !c.isIdempotent() || hasBody(c.req) || isUpgrade(c.req) {
		return
	}
	if at, ok := resume.Start(c.req, resp); ok {
		resp.Body = resume.NewBody((*resumer)(c.t), c.req, resp.Body, at, c.attempt)
	}
}

// resumer keeps the Resume method out of Transport's exported ones.
type resumer Transport

// Resume runs the retry loop with the break as the failure of the last attempt.
func (t *resumer) Resume(b resume.Break) (*http.Response, int, error) {
	c := call{broke: &b, attempt: b.Attempts}
	if err := c.begin((*Transport)(t), b.Original, b.Rest); err != nil {
		return nil, 0, also(b.Err, err)
	}
	c.last.err = b.Err
	c.last.settled = gaveUpInside(&c.last)
	if c.classify(nil); c.last.verdict == Final {
		return nil, 0, b.Err
	}
	c.last.timedOut = false // a stall tells nothing of the time to answer
	c.account(clock.Now())
	resp, err := c.retry()
	if err != nil || resp == nil {
		return nil, 0, also(hideEOF(err), b.Err)
	}
	return resp, c.attempt, nil
}

// checkResumed turns a final response that does not continue the broken body into
// an error, whoever judged it final.
func (c *call) checkResumed() {
	r := &c.last
	if r.verdict != Final || r.err != nil || r.resp == nil {
		return
	}
	if r.resp.Body == nil {
		r.resp.Body = http.NoBody
	}
	if err := c.broke.Accept(r.resp); err != nil {
		r.discard()
		r.err = plainError("cannot resume: " + err.Error())
	}
}
