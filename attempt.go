package httpretry

import (
	"context"
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/paths"
	"github.com/httpretry/httpretry/internal/snapshot"
	"github.com/httpretry/httpretry/internal/watch"
)

// attempt is one request to the base.
type attempt struct {
	number    int // from 1
	start     clock.Time
	queued    time.Duration // before start, beyond the wait that was planned
	member    string        // the host that Failover sends it to, if the request names another
	hedge     bool
	retry     bool // it follows a failure
	uncertain bool // an earlier attempt may have taken effect
	racing    bool // it is a hedge, or may get one
	troubled  bool // it may well fail, behind middleware

	// These are set by prepare.
	sent  *http.Request
	ctx   context.Context // nil if sent has the caller's
	watch *watch.Watch    // nil if the attempt cannot be ended by itself
	trace *neterr.Trace   // nil if a retry would need no proof that it was never sent
	trip  paths.Trip
}

// follow makes a the attempt after last, in a call that began at the given time.
func (a *attempt) follow(last *result, began clock.Time) {
	a.number, a.start = last.number+1, began
	if last.number > 0 {
		a.start, a.retry, a.uncertain = clock.Now(), last.failed(), last.uncertain || !last.harmless
	}
}

// prepare makes the attempt's request. A first attempt that needs nothing of its
// own sends the caller's.
func (a *attempt) prepare(p *policy, x *exchange) {
	upload := x.body.Upload()
	ctx := x.ctx
	// Only its context can end a Read of a failed response behind middleware.
	if p.attemptTimeout > 0 || p.stallTimeout > 0 || a.racing || a.troubled || x.body.MayBlock() {
		a.watch, ctx = watch.Start(ctx, p.attemptTimeout, upload)
		a.ctx = ctx
	}
	if !x.idempotent && p.maxAttempts > 1 {
		a.trace = new(neterr.Trace)
		ctx = a.trace.Attach(ctx)
		a.ctx = ctx
	}
	switch {
	case a.number > 1 || a.member != "":
		own := &struct {
			scope scope
			req   snapshot.Copy
		}{scope: scope{Context: ctx, outer: x.scope, attempt: a.number, racing: a.racing}}
		a.sent, a.ctx = x.saved.Restore(&own.scope, &own.req), &own.scope
	case a.racing || x.scope.inAttempt():
		a.sent = withScope(x.req, scope{Context: ctx, outer: x.scope, attempt: 1, racing: a.racing})
		a.ctx = a.sent.Context()
	case a.ctx != nil || upload != nil:
		a.sent = x.req.WithContext(ctx)
	default:
		a.sent = x.req
	}
	if a.member != "" {
		moveTo(a.sent, a.member)
	}
	x.body.Attach(a.sent, a.watch)
	a.choosePath(x)
}

// send makes the attempt, and leaves in r what came back, not yet judged.
func (a *attempt) send(p *policy, x *exchange, r *result) {
	*r = result{}
	r.attempt = *a // from here on, discarding r cleans up after a panic
	method, redirect := a.sent.Method, a.sent.Response
	x.counts.add(a, x.resuming())
	r.resp, r.err = a.trip.Send(x.base, a.sent)
	if a.trace != nil {
		a.trace.Discount(a.trip.Skips())
	}
	r.redirected, r.gaveUpInside = followedRedirect(r.resp, method, redirect), gaveUpInside(r)
	if r.resp != nil {
		r.trace = nil // whatever error the body brings, the request was sent
	}
	if p.awaitsFirstByte && r.err == nil && worthAwaiting(x, method, r.resp) {
		r.awaitFirstByte(p)
	} else {
		r.stopTimer(p)
	}
	if p.responseLimit > 0 && r.err == nil && worthBuffering(p, x, method, r.resp) {
		r.buffer(p.responseLimit)
	}
}

// followedRedirect reports whether resp, which may be nil, answers a later hop than a
// request that had the given method and came of the given redirect.
func followedRedirect(resp *http.Response, method string, redirect *http.Response) bool {
	if resp == nil || resp.Request == nil {
		return false
	}
	answered := resp.Request
	return answered.Response != nil && answered.Response != redirect || answered.Method == http.MethodGet && method != http.MethodGet
}
