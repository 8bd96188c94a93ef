// Package watch gives one attempt a context of its own, and ends it when the
// server is silent for too long or the response body is closed.
package watch

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/peek"
)

// Timeout is the error for a server that stayed silent.
type Timeout struct {
	after time.Duration
	stall bool

	// Shared is set when the connection outlives the attempt, as an HTTP/2
	// connection does, so that a retry could land on it again.
	Shared bool
}

func (e *Timeout) Error() string {
	if e.stall {
		return "httpretry: response body stalled for " + e.after.String() + " (StallTimeout)"
	}
	return "httpretry: no response within " + e.after.String() + " (AttemptTimeout)"
}

// Timeout is true.
func (e *Timeout) Timeout() bool { return true }

// Temporary is true; it completes net.Error.
func (e *Timeout) Temporary() bool { return true }

// Is matches context.DeadlineExceeded, as the timeouts of net and net/http do.
func (e *Timeout) Is(target error) bool { return target == context.DeadlineExceeded }

// errSilent is the cause of a context that a timer ended. HTTP/1 returns it,
// and HTTP/2 returns context.Canceled.
var errSilent = errors.New("httpretry: timed out")

// Watch guards one attempt, and then serves as its response body.
type Watch struct {
	cancel context.CancelCauseFunc
	timer  *time.Timer
	limit  time.Duration // for the headers, and then for each Read
	body   io.ReadCloser
	err    error // set once a Read has stalled

	closed, abandoned atomic.Bool
}

// Start returns a Watch and the context for the attempt, which ends after
// timeout unless that is zero or Headers is called first.
func Start(ctx context.Context, timeout time.Duration) (*Watch, context.Context) {
	w := &Watch{limit: timeout}
	ctx, w.cancel = context.WithCancelCause(ctx)
	if timeout > 0 {
		w.timer = time.AfterFunc(timeout, func() { w.cancel(errSilent) })
	}
	return w, ctx
}

// Abandon ends an attempt whose result is no longer wanted.
func (w *Watch) Abandon() {
	w.abandoned.Store(true)
	w.cancel(nil)
}

// Abandoned reports whether Abandon has been called.
func (w *Watch) Abandoned() bool { return w.abandoned.Load() }

// Headers takes the attempt's result and returns the one to use. From here on,
// a Read that gets no byte for stall fails, unless that is zero.
func (w *Watch) Headers(resp *http.Response, err error, stall time.Duration) (*http.Response, error) {
	if w.timer != nil && !w.timer.Stop() {
		w.cancel(errSilent)
		if resp != nil && resp.Body != nil {
			_ = resp.Body.Close() // it came too late: its context is over
		}
		return nil, &Timeout{after: w.limit, Shared: errors.Is(err, context.Canceled)}
	}
	// An upgraded connection no longer depends on the context.
	if err != nil || !peek.CanWrap(resp) {
		w.cancel(nil)
		return resp, err
	}
	w.timer, w.limit, w.body = nil, stall, resp.Body
	resp.Body = w
	return resp, nil
}

// Read times only the wait for the server, so a slow caller is no stall.
func (w *Watch) Read(p []byte) (int, error) {
	switch {
	case w.limit == 0:
		return w.body.Read(p)
	case w.err != nil:
		return 0, w.err
	case w.timer == nil:
		w.timer = time.AfterFunc(w.limit, w.stalled)
	default:
		w.timer.Reset(w.limit)
	}
	n, err := w.body.Read(p)
	if !w.timer.Stop() && (err != io.EOF || n == 0) {
		w.err = &Timeout{after: w.limit, stall: true, Shared: !errors.Is(err, errSilent)}
		return n, w.err
	}
	return n, err
}

func (w *Watch) stalled() {
	w.cancel(errSilent)
	_ = w.Close() // for a body that does not heed its context; Read reports the stall
}

// Close closes the body and ends the attempt's context.
func (w *Watch) Close() error {
	if w.closed.Swap(true) {
		return nil
	}
	defer w.cancel(nil)
	return w.body.Close()
}
