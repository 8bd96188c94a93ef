package httpretry

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/httpretry/httpretry/internal/neterr"
)

// Error is the error of a request that failed after several attempts, was
// cancelled during a wait, or was held back by [Pace]. [errors.Is] and
// [errors.As] see through it.
type Error struct {
	Attempts int
	Reason   Reason
	Wait     time.Duration // the wait that did not fit, if any
	Err      error         // the last failure and, after a cancellation, the context's error

	cause string // Err's text, if it had secrets to remove
}

// Error leaves out the path, query and userinfo of the request's URL.
func (e *Error) Error() string {
	noun := "attempts"
	if e.Attempts == 1 {
		noun = "attempt"
	}
	text := fmt.Sprintf("httpretry: gave up after %d %s (%s)", e.Attempts, noun, e.Reason)
	switch {
	case e.cause != "":
		return text + ": " + e.cause
	case e.Err != nil:
		return text + ": " + e.Err.Error()
	}
	return text
}

// Unwrap returns Err.
func (e *Error) Unwrap() error { return e.Err }

// Timeout reports whether the request ended in a timeout.
func (e *Error) Timeout() bool {
	return neterr.IsTimeout(e.Err) && !errors.Is(e.Err, context.Canceled)
}

// Temporary reports the same as Timeout. It makes an Error a [net.Error].
func (e *Error) Temporary() bool { return e.Timeout() }

func newError(x *exchange, attempts int, s stop, err error) *Error {
	e := &Error{Attempts: attempts, Reason: s.reason, Wait: s.wait, Err: err}
	if text := redact(err.Error(), x.saved.URL()); text != err.Error() {
		e.cause = text
	}
	return e
}

// notSent is the error of a request that Pace held back.
type notSent struct {
	wait time.Duration
	from time.Time
}

func (e notSent) Error() string {
	return fmt.Sprintf("not sent: the rate limit resets in %v, at %s",
		e.wait.Round(time.Millisecond), e.from.Add(e.wait).UTC().Format(time.RFC3339))
}

// matchingBoth returns an error that errors.Is matches with each of the two.
func matchingBoth(err, other error) error {
	switch {
	case other == nil || errors.Is(err, other):
		return err
	case err == nil || errors.Is(other, err):
		return other
	}
	return fmt.Errorf("%w: %w", err, other)
}

// contextError says why the caller interrupted, which Request.Cancel may do before ctx ends.
func contextError(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return matchingBoth(err, context.Cause(ctx))
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return context.Canceled
}

// redact removes the parts of u that carry secrets from the text of an error, in
// which middleware may have quoted it.
func redact(text string, u *url.URL) string {
	if u.User != nil {
		name := url.User(u.User.Username()).String()
		for _, userinfo := range []string{u.User.String(), name + ":***", name + ":xxxxx", name} {
			text = strings.ReplaceAll(text, "//"+userinfo+"@", "//")
		}
	}
	if u.RawQuery != "" {
		text = strings.ReplaceAll(text, "?"+u.RawQuery, "")
	}
	if path := u.EscapedPath(); len(path) > 1 {
		text = strings.NewReplacer(u.Host+path, u.Host, " "+path, " ...", `"`+path, `"...`).Replace(text)
	}
	return text
}
