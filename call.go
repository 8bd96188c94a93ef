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
	queued time.Duration // for an attempt that was not made
}

// run is the retry loop. It goes on from last, which is zero before the first attempt,
// and leaves there the latest result. A response stays whole until the next attempt
// is sure to be made.
func (c *call) run(last *result) stop {
	for {
		retry := last.failed()
		var due clock.Time
		var s stop
		if retry {
			due, s = c.backOff(last)
			if s.reason != "" {
				return s
			}
		}
		var next attempt
		s = c.admit(&next, last, due)
		if s.reason != "" {
			return s
		}
		// This comes last, since it cuts off an upload that the response may depend on.
		if retry && !c.exchange.body.Rewind(c.exchange.interrupt()) {
			return c.exchange.unlessCanceled(stop{reason: ReasonBody})
		}
		last.discard()
		next.member = c.exchange.route.Next(next.start)
		if mayHedge(&c.policy, &c.exchange, &next) {
			sendHedged(c, &next, last)
		} else {
			next.prepare(&c.policy, &c.exchange)
			c.try(&next, last)
		}
		if !last.failed() {
			return stop{}
		}
	}
}

// backOff decides whether the failure in last gets a retry, and waits for it. It
// returns when the retry is due, which is still to come if Pace is to do the waiting.
func (c *call) backOff(last *result) (clock.Time, stop) {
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
		return 0, stop{reason: ReasonAttempts}
	case !last.harmless && !x.idempotent:
		return 0, stop{reason: ReasonUnsafe}
	case !x.body.CanRewind():
		return 0, stop{reason: ReasonBody}
	case x.interrupt().Fired():
		return 0, stop{reason: ReasonCanceled}
	}
	longest := x.route.LongestWait(now)
	last.advice.Wait, last.minWait = min(last.advice.Wait, longest), min(last.minWait, longest)
	// Under Pace, waiting in the key's queue keeps the request's place.
	inQueue := c.pass.Holds(last.asked())
	wait, reason := planWait(p, x, last, limits, now, inQueue)
	if reason != "" {
		return 0, stop{reason: reason, wait: wait}
	}
	if now.Add(wait) > startBy {
		return 0, stop{reason: ReasonAttempts, wait: wait}
	}
	observeRetry(p, x, last, wait)
	drain(last.resp, limits.first().Sub(now), x.interrupt())
	if wait > 0 && (!inQueue || wait > last.asked()) {
		x.interrupt().Wait(now.Add(wait), nil)
	}
	if p.maxElapsed > 0 && clock.Now() >= limits.cutoff { // a hook was slow
		return 0, x.unlessCanceled(stop{reason: ReasonElapsed})
	}
	return now.Add(wait), x.unlessCanceled(stop{})
}

// admit waits until the budget and Pace allow next, the attempt after last.
func (c *call) admit(next *attempt, last *result, due clock.Time) stop {
	p, x := &c.policy, &c.exchange
	next.follow(last, x.began)
	next.troubled = !x.native && (next.retry || c.pass.Troubled(next.start))
	if c.pass.TryAdmit(next.start) {
		return stop{}
	}
	limits := limitsOf(p, x)
	terms := termsOf(p, x, limits)
	if next.retry {
		terms.Schedule = schedule(p, last)
	}
	answer, left := c.pass.Wait(terms, x.interrupt())
	now := clock.Now()
	next.start, next.queued = now, max(now.Sub(max(next.start, due)), 0)
	var s stop
	switch answer {
	case admission.Admitted:
	case admission.HostFailing:
		s = stop{reason: ReasonBudget}
	case admission.LimitClosed:
		s = stop{reason: limits.passedBy(left), wait: left}
	}
	s = x.unlessCanceled(s)
	s.queued = next.queued
	return s
}

// try sends a, which is prepared, and leaves its result in r, judged.
func (c *call) try(a *attempt, r *result) {
	a.send(&c.policy, &c.exchange, r)
	c.judge(r)
	observeAttempt(&c.policy, &c.exchange, r)
}

// judge gives r its verdict, and tells those that learn from it: admission, Failover's
// route and the paths.
func (c *call) judge(r *result) {
	p, x := &c.policy, &c.exchange
	noteName(x, r)
	r.judgement = classify(p, x, r)
	if x.check != nil && r.verdict == Final && r.resp != nil && r.err == nil {
		r.err = x.check(r.resp)
		if r.err != nil {
			r.discard()
			r.judgement = classify(p, x, r)
		}
	}
	if !r.uneventful() || p.hooks.len() > 0 {
		r.end = clock.Now()
	}
	observeHealth(p, x, x.saved.URL().Host, reportToAdmission(p, r, &c.pass))
	if p.failover != nil {
		observeHealth(p, x, hostOf(x, r), reportToRoute(x, r))
	}
	reportPath(x, r)
}

// open sets the call up to send req under c.policy. Pace's key comes from original,
// the caller's request.
func (c *call) open(core *core, original, req *http.Request) {
	p, x := &c.policy, &c.exchange
	x.open(p, core, req)
	key := table.KeyOf(req.URL.Host)
	if p.failover != nil { // with a budget each, a retry would queue for one member while another is up
		key = p.failover.Key()
	}
	c.pass.Open(&core.admission, req.URL.Host, key, p.budgeted)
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
