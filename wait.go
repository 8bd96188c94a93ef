package httpretry

import (
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/budget"
	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/pace"
	"github.com/httpretry/httpretry/internal/retryafter"
)

const (
	// maxServerWait is the longest that a server can make a caller wait who has
	// set no MaxElapsed.
	maxServerWait = time.Minute
	// maxLookAhead bounds the work of adding up a caller's delays.
	maxLookAhead = 1000
)

// asked returns the wait that the server or a rule named.
func (r *result) asked() time.Duration { return max(r.advice.Wait, r.minWait) }

// namesWait is true even of a header that says zero.
func (r *result) namesWait() bool { return r.advice.Named || r.minWait > 0 }

// mayAsk returns the longest wait that a server may ask for.
func (p *policy) mayAsk() time.Duration {
	if p.maxElapsed > 0 {
		return clock.Forever
	}
	return maxServerWait
}

// backoff returns the policy's own wait before the given retry.
func (c *call) backoff(retry int) time.Duration {
	r := &c.last
	switch {
	case c.delay != nil:
		return max(c.delay(retry), 0)
	case r.resp != nil && r.resp.StatusCode == http.StatusTooManyRequests && !r.namesWait():
		return limitedDelay(retry)
	}
	return defaultDelay(retry)
}

// limits returns the time by which an attempt must start, under the context's
// deadline and under MaxElapsed.
func (c *call) limits() (deadline, elapsed clock.Time) {
	deadline, elapsed = clock.Never, clock.Never
	if at, ok := c.req.Context().Deadline(); ok {
		deadline = clock.Now().Add(time.Until(at))
	}
	if c.maxElapsed > 0 {
		elapsed = c.began.Add(c.maxElapsed).Add(1) // a retry may start at MaxElapsed itself
	}
	return deadline, elapsed
}

// misfit says which limit rules out a wait of d, of which the server asked for asked.
func (c *call) misfit(d, asked time.Duration) Reason {
	deadline, elapsed := c.limits()
	switch end := c.now.Add(d); {
	case asked > c.mayAsk():
		return ReasonWait
	case end >= elapsed && elapsed <= deadline && c.maxElapsed > 0:
		return ReasonElapsed
	case end >= deadline && deadline != clock.Never:
		return ReasonDeadline
	}
	return ""
}

// planWait sets c.wait to the longer of the backoff and what the server asked for.
func (c *call) planWait() Reason {
	r := &c.last
	c.wait = max(c.backoff(c.attempt), r.asked())
	if reason := c.misfit(c.wait, r.asked()); reason != "" {
		return reason
	}
	// Clients that were told the same time must not all return at it. Under
	// Pace they return in order anyway.
	if r.advice.Wait > 0 && !r.held {
		room := min(c.limits()).Sub(c.now.Add(r.advice.Wait))
		c.wait = max(c.wait, r.advice.Wait+upTo(max(min(r.advice.Wait/4, room/2), 0)))
	}
	return ""
}

// sleep waits for c.wait, and meanwhile frees the last response's connection.
func (c *call) sleep() Reason {
	until := c.now.Add(c.wait)
	waited := c.drain()
	if c.last.held && c.wait <= c.last.asked() && c.wait <= pace.MaxHold {
		until = c.now // waiting in the key's queue keeps the request's place
	}
	if until > c.now {
		c.interrupt().Wait(until, nil)
		waited = true
	}
	if waited || c.hooks != nil {
		c.now = clock.Now()
	}
	if c.interrupt().Fired() {
		return ReasonCanceled
	}
	c.wait = 0
	if c.maxElapsed > 0 && c.now.Sub(c.began) > c.maxElapsed { // a hook was slow
		return ReasonElapsed
	}
	return ""
}

// admit waits until the budget allows a retry.
func (c *call) admit() Reason {
	if !c.budgeted || c.last.held {
		return ""
	}
	if c.openTicket(); c.ticket.TryAdmit() {
		return ""
	}
	deadline, elapsed := c.limits()
	if deadline != clock.Never {
		deadline -= (deadline - c.now) / 10 // leave time for the attempt, or to read the last response
	}
	terms := budget.Terms{
		Invited: c.last.advice.Invited, Last: c.attempt+1 == c.maxAttempts,
		Schedule: c.scheduleEnd(), Limit: min(deadline, elapsed-1),
	}
	admitted := c.ticket.Wait(terms, c.interrupt())
	c.now = clock.Now()
	switch {
	case c.interrupt().Fired():
		return ReasonCanceled
	case !admitted:
		return ReasonBudget
	}
	return ""
}

// scheduleEnd returns when the last attempt would start if the budget let all
// the others go at once.
func (c *call) scheduleEnd() clock.Time {
	if c.schedule != 0 {
		return c.schedule
	}
	c.schedule = c.now
	left := c.maxAttempts - c.attempt - 1
	var d time.Duration
	for i := range min(left, maxLookAhead) {
		d = c.backoff(c.attempt + 1 + i)
		c.schedule = c.schedule.Add(d)
	}
	c.schedule = c.schedule.Add(clock.Scale(float64(max(left-maxLookAhead, 0)), d))
	return c.schedule
}

// takeTurn waits until Pace allows an attempt.
func (c *call) takeTurn() Reason {
	if !c.gate.IsSet() || c.gate.TryPass(c.now) {
		return ""
	}
	return c.queueForTurn()
}

func (c *call) queueForTurn() Reason {
	c.ticket.Yield() // other keys may need the host's window
	deadline, elapsed := c.limits()
	terms := pace.Terms{Began: c.began, Limit: min(deadline, elapsed), MaxHold: c.mayAsk()}
	ok, left := c.gate.Wait(terms, c.interrupt())
	c.now = clock.Now()
	switch {
	case c.interrupt().Fired():
		return ReasonCanceled
	case ok:
		return ""
	}
	c.wait = left
	switch {
	case left > terms.MaxHold:
		return ReasonWait
	case elapsed < deadline:
		return ReasonElapsed
	}
	return ReasonDeadline
}

// updatePace tells the request's key what the response to the attempt that began
// at start says of the rate limit.
func (c *call) updatePace(start clock.Time) {
	r := &c.last
	advice := r.advice
	if r.resp.StatusCode < http.StatusBadRequest {
		advice = retryafter.Limit(r.resp.Header)
	}
	refused := r.resp.StatusCode == http.StatusTooManyRequests || r.resp.StatusCode == http.StatusForbidden && r.verdict != Final
	hold := max(advice.Wait, r.minWait)
	switch {
	case refused && !r.namesWait():
		hold = c.backoff(c.attempt)
	case !refused && (!advice.Exhausted || hold == 0):
		if r.verdict == Final {
			c.gate.Accepted(start)
		}
		return
	}
	c.gate.Hold(start, clock.Now(), hold, refused)
	r.held = refused
}
