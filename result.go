package httpretry

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/peek"
)

// result is what came of an attempt. It owns the response until that is handed over.
type result struct {
	attempt
	resp *http.Response
	err  error
	end  clock.Time // zero if nobody will ask

	redirected   bool // resp answers a redirect that the base followed
	gaveUpInside bool // another Transport, behind middleware in the base, has done the retrying

	judgement
}

// failed reports whether the result is one that a retry might mend.
func (r *result) failed() bool { return r.verdict == Transient || r.verdict == Rejected }

// acceptable reports whether the result is an answer for the caller.
func (r *result) acceptable() bool { return r.verdict == Final && r.err == nil && !r.gaveUpInside }

// uneventful reports whether the result ends a call that neither waited nor retried.
func (r *result) uneventful() bool { return r.number == 1 && r.queued == 0 && !r.failed() }

// discard closes the response, if there is one, and ends the attempt.
func (r *result) discard() {
	resp, watch := r.resp, r.watch
	r.resp, r.watch = nil, nil
	if watch != nil {
		defer watch.Abandon()
	}
	if resp != nil {
		closeBody(resp.Body)
	}
}

func closeBody(body io.Closer) {
	if body != nil {
		_ = body.Close() // nobody is left to tell
	}
}

// buffer turns a response whose body breaks within limit bytes into that error.
func (r *result) buffer(limit int64) {
	r.err = peek.Wrap(r.resp).Load(limit)
	if r.err != nil {
		r.discard()
	}
}

// stopTimer ends the time that AttemptTimeout covers, and begins that of StallTimeout.
func (r *result) stopTimer(p *policy) {
	if r.watch != nil {
		r.resp, r.err = r.watch.Answered(r.resp, r.err, p.stallTimeout)
	}
}

// awaitFirstByte is like stopTimer, and also waits for the response body to begin: under
// AttemptTimeout if there is one, and else under StallTimeout.
func (r *result) awaitFirstByte(p *policy) {
	var head *peek.Head
	if p.attemptTimeout > 0 {
		head = r.readHead()
		r.stopTimer(p)
	} else {
		r.stopTimer(p)
		head = r.readHead()
	}
	if r.err == nil {
		head.PutBack(r.resp)
	}
}

// readHead turns a break before the first bytes of the response body into the error.
func (r *result) readHead() *peek.Head {
	if r.err != nil {
		return nil
	}
	head, err := peek.ReadHead(r.resp)
	if err != nil {
		body := r.resp.Body
		r.resp, r.err = nil, err
		closeBody(body)
	}
	return head
}

// gaveUpInside reports whether a Transport in the base has done all the retrying that
// could be done. One that could not replay the body has not, since this one may.
func gaveUpInside(r *result) bool {
	if r.err != nil {
		var inner *Error
		return errors.As(r.err, &inner) && inner.Reason != ReasonBody
	}
	if r.resp == nil || r.resp.Request == nil || r.resp.Request == r.sent {
		return false
	}
	s := scopeOf(r.resp.Request.Context())
	return s != nil && s.gaveUp
}

// handOver gives up the response, which may be nil. Its Request then has the caller's
// body and cancellation, and tells Attempts, and any Transport outside this one, how
// the call went.
func (r *result) handOver(x *exchange, gaveUp bool) *http.Response {
	resp := r.resp
	r.resp, r.watch = nil, nil
	if resp == nil || r.sent == x.req && !gaveUp {
		return resp
	}
	req := resp.Request
	if req == nil {
		req = r.sent
	}
	untouched := req == r.sent && (r.ctx == nil || req.Context() == r.ctx)
	label := scope{Context: x.ctx, outer: x.scope, attempt: r.number, gaveUp: gaveUp || r.gaveUpInside}
	if untouched && r.number == 1 && r.member == "" && !label.gaveUp && !x.scope.inAttempt() {
		resp.Request = x.req
		return resp
	}
	if !untouched {
		label.attempt, label.values = max(r.number, AttemptOf(req)), context.WithoutCancel(req.Context())
	}
	resp.Request = withScope(req, label)
	if req == r.sent {
		resp.Request.Body, resp.Request.GetBody = x.req.Body, x.req.GetBody
	}
	return resp
}
