package httpretry

import (
	"bytes"
	"cmp"
	"log/slog"
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/peek"
)

// An Event describes the result of an attempt to a [Classifier] or a hook, which
// must not change the request or read the response body.
type Event struct {
	// Request is the caller's request, with its idempotency key if one was
	// added. For a resume it is the range request.
	Request *http.Request
	// Response is nil if there is none.
	Response *http.Response
	// Err is the attempt's error, or the one that broke a response body.
	Err error
	// Attempt counts from 1. It is 0 if [Pace] held back the first.
	Attempt int
	// Elapsed is the time since the call began. Wait is the wait that is about
	// to begin or, when giving up, the one that did not fit.
	Elapsed, Wait time.Duration
	// Reason is set when giving up.
	Reason Reason
	// Resuming is set for a break in a response body, and for the attempts to
	// continue it. See [Resume].
	Resuming bool
}

const (
	peekBytes    = 64 << 10
	peekPatience = time.Second
)

// Peek returns up to n bytes from the start of the response body, and leaves them
// in place for the caller. It returns at most 64 KiB, and whatever has arrived
// after 1 s. Call it only while the classifier or hook is running.
func (e Event) Peek(n int) []byte {
	if n <= 0 || !peek.CanWrap(e.Response) {
		return nil
	}
	var interrupt clock.Interrupt
	if e.Request != nil {
		interrupt = interruptOf(e.Request)
	}
	return bytes.Clone(peek.Wrap(e.Response).Ahead(min(n, peekBytes), peekPatience, interrupt))
}

// A Reason says why there was no further attempt.
type Reason string

// The reasons for giving up.
const (
	ReasonAttempts Reason = "attempts"      // MaxAttempts were made
	ReasonElapsed  Reason = "elapsed"       // the wait would pass MaxElapsed
	ReasonDeadline Reason = "deadline"      // the wait would pass the context's deadline
	ReasonWait     Reason = "wait too long" // the server asked for more than 60 s, and MaxElapsed is unset
	ReasonBudget   Reason = "budget"        // the host did not recover while the retry queued
	ReasonUnsafe   Reason = "unsafe"        // the request may have taken effect, and is not idempotent
	ReasonBody     Reason = "body"          // the request body cannot be sent again
	ReasonCanceled Reason = "canceled"      // the caller's context ended
	ReasonFinal    Reason = "final"         // a retry failed with an error that is not worth retrying
)

// Attempts returns how many attempts it took to get resp, or 0 if resp is nil.
// Hedges count; resumes and earlier redirect hops do not.
func Attempts(resp *http.Response) int {
	if resp == nil {
		return 0
	}
	return AttemptOf(resp.Request)
}

// AttemptOf returns the number of the attempt that req is, from 1. It is for
// middleware inside the base, such as signing and tracing.
func AttemptOf(req *http.Request) int {
	if req != nil {
		if s := scopeOf(req.Context()); s.inAttempt() {
			return s.attempt
		}
	}
	return 1
}

func (c *call) event(reason Reason) Event {
	return Event{
		Request: c.req, Response: c.last.resp, Err: c.last.err,
		Attempt: c.attempt, Elapsed: clock.Now().Sub(c.began), Wait: c.wait, Reason: reason, Resuming: c.broke != nil,
	}
}

func (c *call) reportRetry() {
	if logger := c.log(); logger.Enabled(c.req.Context(), slog.LevelDebug) {
		c.event("").log(logger, slog.LevelDebug, "httpretry: retrying")
	}
	if c.hooks != nil {
		c.hooks.notify(c.event(""))
	}
}

// remedies name the option that would have allowed a retry.
var remedies = map[Reason]string{
	ReasonUnsafe: "the request may have taken effect; if a repeat is safe, use httpretry.Idempotent(true) or httpretry.IdempotencyKey",
	ReasonBody:   "the body cannot be sent again; set Request.GetBody, raise httpretry.BufferLimit or use httpretry.SpillToDisk",
	ReasonWait:   "to wait this long, set httpretry.MaxElapsed",
}

func (c *call) reportGiveUp(reason Reason) {
	e := c.event(reason)
	logger := c.log()
	if reason != ReasonCanceled && c.maxAttempts > 1 && logger.Enabled(c.req.Context(), slog.LevelWarn) {
		e.log(logger, slog.LevelWarn, "httpretry: giving up")
	}
	c.hooks.notify(e)
}

// notify calls the hooks for e, oldest first.
func (h *hook) notify(e Event) {
	if h == nil {
		return
	}
	h.older.notify(e)
	f := h.onRetry
	if e.Reason != "" {
		f = h.onGiveUp
	}
	if f != nil {
		f(e)
	}
}

func (p *policy) log() *slog.Logger { return cmp.Or(p.logger, slog.Default()) }

// log leaves out the text of errors, which may quote the URL or the server.
func (e Event) log(logger *slog.Logger, level slog.Level, msg string) {
	attrs := append(make([]slog.Attr, 0, 8),
		slog.String("method", methodOf(e.Request)), slog.String("host", e.Request.URL.Host),
		slog.Int("attempt", e.Attempt), slog.Duration("elapsed", e.Elapsed))
	if e.Response != nil {
		attrs = append(attrs, slog.Int("status", e.Response.StatusCode))
	} else if own, ok := e.Err.(plainError); ok { //nolint:errorlint // a wrapper could add text
		attrs = append(attrs, slog.String("error", string(own)))
	} else {
		_, what := neterr.Classify(e.Err)
		attrs = append(attrs, slog.String("error", what))
	}
	if e.Wait > 0 {
		attrs = append(attrs, slog.Duration("wait", e.Wait))
	}
	if e.Reason != "" {
		attrs = append(attrs, slog.String("reason", string(e.Reason)))
	}
	if remedy := remedies[e.Reason]; remedy != "" {
		attrs = append(attrs, slog.String("hint", remedy))
	}
	logger.LogAttrs(e.Request.Context(), level, msg, attrs...)
}

func methodOf(req *http.Request) string { return cmp.Or(req.Method, http.MethodGet) }
