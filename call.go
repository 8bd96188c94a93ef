package httpretry

import (
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/admission"
	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

// call is one request on its way to a final result. A driver makes it, runs it, and
// turns what comes of it into a response or an error. It stays on the driver's stack.
type call struct {
	policy   policy // read-only
	exchange exchange
	pass     admission.Pass
}

// stop says why a call made no further attempt. It is zero if the result is final.
type stop struct {
	reason Reason
	wait   time.Duration // the one that did not fit
}

// run is the retry loop. It goes on from last, which is zero before the first attempt,
// and leaves there the latest result. A response stays whole until the next attempt
// is sure to be made.
func (c *call) run(last *result) stop {
	for {
		retry := last.failed()
		if retry {
			if s := c.backOff(last); s.reason != "" {
				return s
			}
		}
		next, s := c.admit(last)
		if s.reason != "" {
			return s
		}
		// This comes last, since it cuts off an upload that the response may depend on.
		if retry && !c.exchange.body.Rewind(c.exchange.interrupt()) {
			return c.exchange.unlessCanceled(stop{reason: ReasonBody})
		}
		last.discard()
		if mayHedge(&c.policy, &c.exchange, next) {
			sendHedged(c, next, last)
		} else {
			next.prepare(&c.policy, &c.exchange)
			next.send(&c.policy, &c.exchange, last)
			c.judge(last)
		}
		if !last.failed() {
			return stop{}
		}
	}
}

// backOff decides whether the failure in last gets a retry, and waits for it.
func (c *call) backOff(last *result) stop {
	p, x := &c.policy, &c.exchange
	now, limits := clock.Now(), limitsOf(p, x)
	// An attempt beyond the count must start while the host is still waited for.
	startBy := clock.Never
	if last.number >= p.maxAttempts {
		startBy = 0
		if p.patient() {
			startBy = c.pass.Extension(termsOf(p, x, limits))
		}
	}
	switch {
	case startBy == 0:
		return stop{reason: ReasonAttempts}
	case !last.harmless && !x.idempotent:
		return stop{reason: ReasonUnsafe}
	case !x.body.CanRewind():
		return stop{reason: ReasonBody}
	case x.interrupt().Fired():
		return stop{reason: ReasonCanceled}
	}
	// Under Pace, waiting in the key's queue keeps the request's place.
	inQueue := c.pass.Holds(last.asked())
	wait, reason := planWait(p, last, limits, now, inQueue)
	if reason != "" {
		return stop{reason, wait}
	}
	if now.Add(wait) > startBy {
		return stop{ReasonAttempts, wait}
	}
	observeRetry(p, x, last, wait)
	drain(last.resp, limits.first().Sub(now), x.interrupt())
	if wait > 0 && (!inQueue || wait > last.asked()) {
		x.interrupt().Wait(now.Add(wait), nil)
	}
	if p.maxElapsed > 0 && clock.Now() >= limits.cutoff { // a hook was slow
		return x.unlessCanceled(stop{reason: ReasonElapsed})
	}
	return x.unlessCanceled(stop{})
}

// admit waits until the budget and Pace allow the attempt after last, and returns it.
func (c *call) admit(last *result) (attempt, stop) {
	p, x := &c.policy, &c.exchange
	next := last.successor(x.began)
	next.troubled = !x.native && (next.retry || c.pass.Troubled(next.start))
	if c.pass.TryAdmit(next.start) {
		return next, stop{}
	}
	limits := limitsOf(p, x)
	terms := termsOf(p, x, limits)
	if next.retry {
		terms.Schedule = schedule(p, last)
	}
	answer, left := c.pass.Wait(terms, x.interrupt())
	next.start = clock.Now()
	var s stop
	switch answer {
	case admission.Admitted:
	case admission.HostFailing:
		s = stop{reason: ReasonBudget}
	case admission.LimitClosed:
		s = stop{limits.passedBy(left), left}
	}
	return next, x.unlessCanceled(s)
}

// judge gives r its verdict, and tells admission.
func (c *call) judge(r *result) {
	p, x := &c.policy, &c.exchange
	r.judgement = classify(p, x, r)
	if x.check != nil && r.verdict == Final && r.resp != nil && r.err == nil {
		r.err = x.check(r.resp)
		if r.err != nil {
			r.discard()
			r.judgement = classify(p, x, r)
		}
	}
	c.pass.Report(outcomeOf(p, r, c.pass.Paced()))
}

// open sets the call up to send req under c.policy. Pace's key comes from original,
// the caller's request.
func (c *call) open(core *core, original, req *http.Request) {
	p, x := &c.policy, &c.exchange
	x.open(p, core, req)
	c.pass = core.admission.Open(req.URL.Host, table.KeyOf(req.URL.Host), p.budgeted)
	if p.paceKey != nil {
		c.pass.Pace(p.paceKey(original), x.began)
	}
}

// close must follow open on every exit, a panic included. It disposes of last and of
// the request body, unless the driver has handed them over.
func (c *call) close(last *result) {
	c.pass.Close()
	defer c.exchange.close()
	last.discard()
}
