package httpretry

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/retryafter"
	"github.com/httpretry/httpretry/internal/watch"
)

// result is what came of one attempt.
type result struct {
	sent *http.Request
	resp *http.Response
	err  error

	advice  retryafter.Advice
	minWait time.Duration // named by a rule
	verdict Verdict

	harmless bool // it is sure to have taken no effect
	timedOut bool
	settled  bool // not ours to judge: it lost a race, or a Transport inside the base gave up on it
	held     bool // its key is on hold, so Pace does the waiting
	silent   bool // it timed out on a connection that is still in the pool
}

// discard closes the response, if there is one.
func (r *result) discard() {
	if r.resp != nil {
		closeBody(r.resp.Body)
		r.resp = nil
	}
}

func closeBody(body io.Closer) {
	if body != nil {
		_ = body.Close() // nobody is left to tell
	}
}

// send makes the next attempt and leaves its result, classified, in c.last.
func (c *call) send() {
	var w *watch.Watch
	ctx := c.req.Context()
	if c.attemptTimeout > 0 || c.stallTimeout > 0 {
		w, ctx = watch.Start(ctx, c.attemptTimeout)
	}
	c.sendWatched(ctx, w, false)
}

// sendWatched is send for a caller that needs the Watch, from which ctx derives.
func (c *call) sendWatched(ctx context.Context, w *watch.Watch, racing bool) {
	c.attempt++
	req, trace := c.req, (*neterr.Trace)(nil)
	if traced := c.needsProof(); traced || w != nil || c.attempt > 1 || c.body != nil || c.scope.inAttempt() {
		req, trace = c.copyRequest(ctx, traced, racing)
	}
	start, r := c.now, &c.last
	*r = result{sent: req}
	r.resp, r.err = c.t.base.RoundTrip(req)
	r.settled = gaveUpInside(r) || racing && w.Abandoned()
	if w != nil {
		r.resp, r.err = w.Headers(r.resp, r.err, c.stallTimeout)
	}
	if c.responseLimit > 0 && r.err == nil {
		c.bufferResponse()
	}
	c.classify(trace)
	if c.broke != nil {
		c.checkResumed()
	}
	c.account(start)
}

// attemptRequest holds a request and its context in one allocation.
type attemptRequest struct {
	scope scope
	req   http.Request
}

// copyRequest makes the request for one attempt. The copy is shallow, so that
// trailers set during the upload reach it.
func (c *call) copyRequest(ctx context.Context, traced, racing bool) (*http.Request, *neterr.Trace) {
	var trace *neterr.Trace
	if traced {
		trace = new(neterr.Trace)
		ctx = trace.Attach(ctx)
	}
	var req *http.Request
	if c.attempt == 1 && !racing && !c.scope.inAttempt() {
		req = c.req.WithContext(ctx) // no scope is needed to say 1
	} else {
		req = withScope(c.req, scope{Context: ctx, outer: c.scope, attempt: c.attempt, racing: racing})
	}
	c.attachBody(req)
	// A request with Close makes HTTP/2 retire the connection it goes on, so
	// the attempt after it gets a new one.
	if c.last.silent && (c.last.sent == nil || !c.last.sent.Close) && !isUpgrade(req) {
		req.Close = true
	}
	return req, trace
}

func withScope(req *http.Request, s scope) *http.Request {
	a := &attemptRequest{scope: s}
	a.req = *req.WithContext(&a.scope)
	return &a.req
}

func isUpgrade(req *http.Request) bool { return len(req.Header["Upgrade"]) > 0 }

// gaveUpInside reports whether another Transport, behind middleware in the base,
// has already done the retrying.
func gaveUpInside(r *result) bool {
	if r.err != nil {
		var inner *Error
		return errors.As(r.err, &inner)
	}
	if r.resp == nil || r.resp.Request == nil || r.resp.Request == r.sent {
		return false
	}
	s := scopeOf(r.resp.Request.Context())
	return s != nil && s.gaveUp
}

// label makes resp.Request tell Attempts, and any Transport outside this one, how
// the call went. Its context is the caller's, not that of the attempt.
func (c *call) label(gaveUp bool) {
	r := &c.last
	req, attempts := r.resp.Request, c.attempt
	if req == nil {
		req = r.sent
	} else if req != r.sent {
		attempts = max(attempts, AttemptOf(req))
	}
	gaveUp = gaveUp || r.settled
	own := scopeOf(req.Context())
	switch {
	case req == r.sent && attempts == 1 && !gaveUp && !c.scope.inAttempt():
		req = c.req
	case req != r.sent || gaveUp || own.attempt != attempts || own.racing || c.attemptTimeout > 0 || c.stallTimeout > 0:
		req = withScope(req, scope{Context: c.req.Context(), outer: c.scope, attempt: attempts, gaveUp: gaveUp})
	}
	r.resp.Request = req
}

// account tells Pace and the budget of the attempt that began at start.
func (c *call) account(start clock.Time) {
	r := &c.last
	succeeded := r.verdict == Final && r.err == nil && r.resp != nil &&
		r.resp.StatusCode < http.StatusInternalServerError && r.resp.StatusCode != http.StatusTooManyRequests
	if !succeeded || c.ticket.IsOpen() {
		c.now = clock.Now()
	}
	if c.gate.IsSet() && r.err == nil && r.resp != nil {
		c.updatePace(start)
	}
	switch {
	case !c.budgeted && !c.hedges(): // hedging needs to know of a failing host
	case succeeded && c.ticket.IsOpen():
		c.ticket.Succeeded(start, c.now)
	case succeeded:
		c.t.budget.Succeeded(c.host, start)
	case r.verdict == Final, r.held: // one key's limit is not the host's failure
		c.ticket.Yield()
	default:
		c.openTicket()
		c.ticket.Failed(start, c.now, r.timedOut)
	}
}

func (c *call) openTicket() {
	if !c.ticket.IsOpen() {
		c.ticket = c.t.budget.Open(c.host, c.req.URL.Path, c.now)
	}
}
