package httpretry

import (
	"crypto/tls"
	"io"
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/budget"
	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/pace"
	"github.com/httpretry/httpretry/internal/replay"
	"github.com/httpretry/httpretry/internal/resume"
	"github.com/httpretry/httpretry/internal/table"
)

// call is the state of one RoundTrip, or of the attempts after one break in a
// response body. It stays on the stack.
type call struct {
	policy
	t     *Transport
	req   *http.Request
	scope *scope // from req's context, or nil
	host  table.Key

	body   replay.Body   // nil if req's body needs no care
	spare  io.ReadCloser // otherwise, its copy for the next retry
	ticket budget.Ticket
	gate   pace.Gate
	broke  *resume.Break // set while resuming

	began    clock.Time
	now      clock.Time // the last reading of the clock
	schedule clock.Time // when the delays alone would run out; zero until needed

	attempt int
	last    result
	wait    time.Duration // the one before the next attempt
}

// retry is the retry loop. It starts with the result of one attempt in c.last.
func (c *call) retry() (*http.Response, error) {
	defer c.ticket.Close()
	for c.last.verdict != Final {
		if reason := c.prepareRetry(); reason != "" {
			return c.giveUp(reason)
		}
		c.last.discard()
		c.send()
	}
	if c.last.err != nil && c.attempt > 1 && !c.last.settled {
		return c.giveUp(c.finalReason())
	}
	return c.deliver(false)
}

// prepareRetry does all that must come before another attempt, or says why there
// is none. The last result stays whole throughout.
func (c *call) prepareRetry() Reason {
	switch {
	case c.attempt >= c.maxAttempts:
		return ReasonAttempts
	case !c.last.harmless && !c.isIdempotent():
		return ReasonUnsafe
	case c.body != nil && !c.body.CanRewind():
		return ReasonBody
	case c.interrupt().Fired():
		return ReasonCanceled
	}
	if reason := c.planWait(); reason != "" {
		return reason
	}
	c.reportRetry()
	if reason := c.sleep(); reason != "" {
		return reason
	}
	if reason := c.admit(); reason != "" {
		return reason
	}
	if reason := c.takeTurn(); reason != "" {
		return reason
	}
	return c.rewind()
}

// begin sets c up to send req, under the policy for the caller's original request.
func (c *call) begin(t *Transport, original, req *http.Request) error {
	c.t, c.req, c.policy = t, req, t.fixed
	c.scope = scopeOf(req.Context())
	if c.scope != nil || len(t.dynamic) > 0 {
		c.applyLayers(original)
	}
	c.host = table.KeyOf(req.URL.Host)
	c.began = clock.Now()
	c.now = c.began
	if c.paceKey != nil && c.invalid == nil {
		c.gate = t.pacer.Gate(c.paceKey(original), c.now)
	}
	return c.invalid
}

// deliver hands the last result to the caller.
func (c *call) deliver(gaveUp bool) (*http.Response, error) {
	if c.body != nil {
		c.releaseBody()
	}
	if c.last.err == nil && c.last.resp != nil && (c.last.sent != c.req || gaveUp) {
		c.label(gaveUp)
	}
	return c.last.resp, c.last.err
}

// giveUp ends a call that did not get the answer it wanted.
func (c *call) giveUp(reason Reason) (*http.Response, error) {
	c.ticket.Close()
	if reason == ReasonCanceled {
		c.wait = 0
	}
	if c.attempt == 0 {
		c.abandonBody()
		if reason != ReasonCanceled {
			c.last.err = rateLimited(c.wait)
		}
	}
	c.reportGiveUp(reason)
	if err := c.failure(reason); err != nil {
		c.last.discard()
		// http.Client finds a scheme mismatch by a plain type assertion.
		_, mismatch := err.(tls.RecordHeaderError) //nolint:errorlint // as in net/http
		if !mismatch && (c.attempt != 1 || reason == ReasonCanceled) {
			c.last.err = c.newError(reason, err)
		}
	}
	return c.deliver(c.maxAttempts > 1)
}

func (c *call) finalReason() Reason {
	switch {
	case c.interrupt().Fired():
		return ReasonCanceled
	case c.body != nil && c.body.Err() != nil:
		return ReasonBody
	}
	return ReasonFinal
}

// interrupt watches Request.Cancel too, since Client.Timeout may close it before
// the context ends.
func (c *call) interrupt() clock.Interrupt { return interruptOf(c.req) }

func interruptOf(req *http.Request) clock.Interrupt {
	return clock.Interrupt{Done: req.Context().Done(), Cancel: req.Cancel} //nolint:staticcheck // see interrupt
}
