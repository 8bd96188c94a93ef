package httpretry

import (
	"bytes"
	"cmp"
	"net/http"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/peek"
)

// An Event describes the result of an attempt to a [Classifier] or a hook, which
// must not change the request or read the response body.
//
// Unless it was hedged, a call's time is the sum of Took and Queued in its [OnAttempt]
// events, Wait in its [OnRetry] events, and Queued in its [OnGiveUp] event.
type Event struct {
	// Request is the caller's request, with its idempotency key if one was
	// added. For a resume it is the request for the rest.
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
	// Took is how long the attempt itself lasted.
	Took time.Duration
	// Queued is the time that the attempt spent in the [Budget]'s queue or held by
	// [Pace], beyond the Wait that was planned for it. When giving up, it is that of
	// the attempt that was not made.
	Queued time.Duration
	// Hedge is set if the attempt was a hedge. See [Hedge].
	Hedge bool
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
// after 1 s. Under [AwaitFirstByte] it waits for no more than the first event of a
// stream. Call it only while the classifier or hook is running.
func (e Event) Peek(n int) []byte {
	if n <= 0 || !peek.CanWrap(e.Response) {
		return nil
	}
	var interrupt clock.Interrupt
	if e.Request != nil {
		interrupt = clock.Interrupt{Done: e.Request.Context().Done(), Cancel: e.Request.Cancel} //nolint:staticcheck // http.Client still uses it
	}
	return bytes.Clone(peek.Wrap(e.Response).Ahead(min(n, peekBytes), peekPatience, interrupt))
}

// A Reason says why there was no further attempt.
type Reason string

// The reasons for giving up.
const (
	ReasonAttempts Reason = "attempts"      // no more attempts are allowed
	ReasonElapsed  Reason = "elapsed"       // the wait would pass MaxElapsed
	ReasonDeadline Reason = "deadline"      // the wait would pass the context's deadline
	ReasonWait     Reason = "wait too long" // the server asked for more than 60 s, and MaxElapsed is unset
	ReasonBudget   Reason = "budget"        // the host did not recover while the retry queued
	ReasonUnsafe   Reason = "unsafe"        // the request may have taken effect, and is not idempotent
	ReasonBody     Reason = "body"          // the request body cannot be sent again
	ReasonCanceled Reason = "canceled"      // the caller's context ended
	ReasonFinal    Reason = "final"         // a retry failed with an error that is not worth retrying
)

func eventOf(x *exchange, r *result, s stop) Event {
	now := clock.Now()
	e := Event{
		Request: x.req, Response: r.resp, Err: r.err, Attempt: r.number, Hedge: r.hedge, Resuming: x.resuming(),
		Elapsed: now.Sub(x.began), Wait: s.wait, Queued: r.queued, Reason: s.reason,
	}
	if r.start != 0 {
		e.Took = cmp.Or(r.end, now).Sub(r.start)
	}
	if s.reason != "" {
		e.Queued = s.queued
	}
	return e
}
