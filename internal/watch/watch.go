// Package watch gives one attempt a context of its own. It ends that context when
// the server neither answers nor takes more of the upload for too long, or when the
// response body is done with.
package watch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/peek"
)

// Timeout is the error for a server that stayed silent.
type Timeout struct {
	after time.Duration
	stall bool
	moved bool // after counts from the upload's last progress
}

func (e *Timeout) Error() string {
	if e.stall {
		return "httpretry: response body stalled for " + e.after.String() + " (StallTimeout)"
	}
	if e.moved {
		return "httpretry: no response within " + e.after.String() + " of the upload's last progress (AttemptTimeout)"
	}
	return "httpretry: no response within " + e.after.String() + " (AttemptTimeout)"
}

// Timeout is true.
func (e *Timeout) Timeout() bool { return true }

// Temporary is true; it completes net.Error.
func (e *Timeout) Temporary() bool { return true }

// Is matches context.DeadlineExceeded, as the timeouts of net and net/http do.
func (e *Timeout) Is(target error) bool { return target == context.DeadlineExceeded }

// The causes for which a Watch ends its context. HTTP/1 returns the cause, and
// HTTP/2 returns context.Canceled.
var (
	errSilent  = fmt.Errorf("httpretry: the server was silent: %w", context.DeadlineExceeded)
	errDropped = fmt.Errorf("httpretry: the transport dropped the upload: %w", io.ErrUnexpectedEOF)
)

// Upload is a request body that is being sent.
type Upload interface {
	// Sending reports whether the base may still be reading the body.
	Sending() bool
	// Unblock ends a blocked Read at the cost of the body. HTTP/1 does not
	// return from a cancelled request while there is one.
	Unblock()
}

// Watch guards one attempt, and then serves as its response body.
type Watch struct {
	cancel context.CancelCauseFunc
	upload Upload // nil if there is none that can block

	mu       sync.Mutex // guards these against the timer
	timer    *time.Timer
	timeout  time.Duration
	progress *progress   // nil unless the upload is metered
	unhook   func() bool // undoes the watch on the caller's context
	cause    error       // why the attempt was ended before its answer
	answered bool

	response
}

// Start returns a Watch and the context for the attempt, which ends after timeout
// unless that is zero or Answered is called first.
func Start(parent context.Context, timeout time.Duration, upload Upload) (*Watch, context.Context) {
	w := &Watch{timeout: timeout, upload: upload}
	ctx, cancel := context.WithCancelCause(parent)
	w.cancel = cancel
	if upload != nil && parent.Done() != nil {
		w.unhook = context.AfterFunc(parent, upload.Unblock)
	}
	if timeout > 0 {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.timer = time.AfterFunc(timeout, w.expire)
	}
	return w, ctx
}

func (w *Watch) expire() {
	w.mu.Lock()
	p := w.progress
	w.mu.Unlock()
	var wait time.Duration
	if p != nil {
		wait = p.wait() // outside the lock, since it may wait for a file system
	}

	w.mu.Lock()
	overdue := !w.answered && w.cause != nil
	switch {
	case w.answered, overdue:
	case wait > 0:
		w.timer.Reset(wait)
	default:
		w.cause = errSilent
		w.cancel(errSilent)
		// A source that is only slow gets as long again, which saves the retry.
		w.timer.Reset(w.timeout)
	}
	w.mu.Unlock()
	if overdue && w.upload != nil {
		w.upload.Unblock()
	}
}

// dropGrace is ample time for a base that has closed the request body, because it
// has a response, to return with it.
const dropGrace = 100 * time.Millisecond

// Dropped says that the base has closed the request body during a Read, which goes
// on. HTTP/2 waits for that Read before it reports a failure, unless its context ends.
func (w *Watch) Dropped() {
	time.AfterFunc(dropGrace, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if !w.answered && w.cause == nil {
			w.cause = errDropped
			w.cancel(errDropped)
		}
	})
}

// Abandon ends an attempt whose result is no longer wanted.
func (w *Watch) Abandon() {
	_ = w.stop() // nobody asks why it ended
	w.cancel(nil)
}

// stop ends the wait for an answer, and returns what ended it sooner, if anything.
func (w *Watch) stop() (cause error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answered = true
	if w.timer != nil {
		w.timer.Stop()
	}
	if w.unhook != nil {
		w.unhook()
	}
	return w.cause
}

// Answered takes the attempt's result and returns the one to use. From here on,
// a Read that gets no byte for stall fails, unless that is zero.
func (w *Watch) Answered(resp *http.Response, err error, stall time.Duration) (*http.Response, error) {
	switch cause := w.stop(); {
	case errors.Is(cause, errSilent):
		if resp != nil && resp.Body != nil {
			_ = resp.Body.Close() // it came too late: its context is over
		}
		moved := w.progress != nil && w.progress.lastMade() != 0
		return nil, &Timeout{after: w.timeout, moved: moved}
	case cause != nil && errors.Is(err, context.Canceled):
		return nil, cause
	}
	if err == nil && peek.CanWrap(resp) {
		w.guard(resp, stall)
	} else {
		w.cancel(nil) // an upgraded connection no longer depends on the context
	}
	return resp, err
}

func (w *Watch) sending() bool { return w.upload != nil && w.upload.Sending() }
