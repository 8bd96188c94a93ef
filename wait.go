package httpretry

import (
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/admission"
	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/retryafter"
)

const (
	// maxServerWait is the longest that a server can make a caller wait who has
	// set no MaxElapsed.
	maxServerWait = time.Minute
	// maxSpread bounds the jitter on a server's wait. With more, those who come back
	// first would use up a new quota before the others had asked.
	maxSpread = time.Second
	// minPatientWait keeps the attempts beyond the count, which are for outlasting an
	// outage, from being spent all at once by AdjustWait.
	minPatientWait = 500 * time.Millisecond
	// maxLookAhead bounds the work of adding up a caller's delays.
	maxLookAhead = 1000
)

// limits say how long a call may wait.
type limits struct {
	// An attempt must start before the context's deadline and the cutoff of MaxElapsed.
	deadline, cutoff clock.Time
	maxAsked         time.Duration // the longest wait that a server may ask for
}

func limitsOf(p *policy, x *exchange) limits {
	l := limits{deadline: clock.Never, cutoff: clock.Never, maxAsked: maxServerWait}
	if at, ok := x.ctx.Deadline(); ok {
		l.deadline = clock.Now().Add(time.Until(at))
	}
	if p.maxElapsed > 0 {
		l.cutoff, l.maxAsked = x.began.Add(p.maxElapsed).Add(1), clock.Forever // a retry may start at MaxElapsed itself
	}
	return l
}

func (l limits) first() clock.Time { return min(l.deadline, l.cutoff) }

// allow reports whether a wait may begin now, of which the server asked for asked.
func (l limits) allow(now clock.Time, wait, asked time.Duration) bool {
	return asked <= l.maxAsked && (l.first() == clock.Never || now.Add(wait) < l.first())
}

// passedBy names the limit that has ruled out a wait, of which the server asked for asked.
func (l limits) passedBy(asked time.Duration) Reason {
	switch {
	case asked > l.maxAsked:
		return ReasonWait
	case l.cutoff <= l.deadline:
		return ReasonElapsed
	}
	return ReasonDeadline
}

// backoff returns the policy's own wait before the given retry, after the failure in last.
func backoff(p *policy, last *result, retry int) time.Duration {
	switch {
	case p.delay != nil:
		return max(p.delay(retry), 0)
	case last.resp != nil && last.resp.StatusCode == http.StatusTooManyRequests && !last.namesWait():
		return limitedDelay(retry)
	}
	return defaultDelay(retry)
}

// planWait returns the wait before the retry after last, with the limit that rules it
// out, if one does. inOrder says that Pace will order the retries.
func planWait(p *policy, x *exchange, last *result, l limits, now clock.Time, inOrder bool) (time.Duration, Reason) {
	var wait, asked time.Duration
	if !x.route.MovesOn(now) {
		wait, asked = proposeWait(p, last, l, now, inOrder), last.asked()
	}
	if p.adjustWait != nil {
		adjusted := max(p.adjustWait(eventOf(x, last, stop{wait: wait})), 0)
		if last.number >= p.maxAttempts && adjusted < min(wait, minPatientWait) {
			return 0, ReasonAttempts
		}
		if adjusted > wait { // it may come of what the server said
			asked = adjusted
		}
		wait, asked = adjusted, min(asked, adjusted)
	}
	if !l.allow(now, wait, asked) {
		return wait, l.passedBy(asked)
	}
	return wait, ""
}

// proposeWait returns the longer of the backoff and what the server asked for.
func proposeWait(p *policy, last *result, l limits, now clock.Time, inOrder bool) time.Duration {
	wait := max(backoff(p, last, last.number), last.asked())
	// Clients that were told the same time must not all return at it.
	if told := last.advice.Wait; told > 0 && !inOrder && l.allow(now, wait, last.asked()) {
		room := l.first().Sub(now.Add(told))
		wait = max(wait, told+upTo(max(min(told/4, maxSpread, room/2), 0)))
	}
	return wait
}

// schedule adds up the delays of all the retries that the policy allows.
func schedule(p *policy, last *result) time.Duration {
	var end clock.Time
	var delay time.Duration
	retries := p.maxAttempts - 1
	for i := range min(retries, maxLookAhead) {
		delay = backoff(p, last, i+1)
		end = end.Add(delay)
	}
	return end.Add(clock.Scale(float64(max(retries-maxLookAhead, 0)), delay)).Sub(0)
}

// termsOf says how long the call may wait for admission.
func termsOf(p *policy, x *exchange, l limits) admission.Terms {
	return admission.Terms{
		Began: x.began, Deadline: l.deadline, Cutoff: l.cutoff, MaxHold: l.maxAsked,
		UntilCutoff: p.patient() && p.maxElapsed > 0, InHandler: x.ctx.Value(http.ServerContextKey) != nil,
	}
}

// reportToAdmission tells pass what r says of the host and of the rate limit.
func reportToAdmission(p *policy, r *result, pass *admission.Pass) admission.News {
	o := admission.Outcome{Kind: r.kind, Start: r.start, End: r.end, Final: !r.failed(), Last: r.number >= p.maxAttempts}
	if pass.Paced() && r.resp != nil {
		o.Hold, o.Exhausted = holdOf(p, r)
	}
	return pass.Report(&o)
}

// holdOf returns for how long the response in r closes a rate limit, and whether it
// says that nothing remains.
func holdOf(p *policy, r *result) (hold time.Duration, exhausted bool) {
	advice := r.advice
	if r.resp.StatusCode < http.StatusBadRequest {
		advice = retryafter.Limit(r.resp.Header)
	}
	switch {
	case r.kind == admission.Limited && !r.namesWait():
		hold = backoff(p, r, r.number)
	case r.kind == admission.Limited || advice.Exhausted:
		hold = max(advice.Wait, r.minWait)
	}
	return hold, advice.Exhausted
}
