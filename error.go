package httpretry

import (
	"context"
	"errors"
	"fmt"
	"io"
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

// plainError is a message of our own, with no text from the request or the server.
type plainError string

func (e plainError) Error() string { return string(e) }

// also returns an error that matches both.
func also(err, other error) error {
	switch {
	case other == nil || errors.Is(err, other):
		return err
	case err == nil || errors.Is(other, err):
		return other
	}
	return fmt.Errorf("%w: %w", err, other)
}

// failure returns the last result as an error, if it can be given as one.
func (c *call) failure(reason Reason) error {
	err := c.last.err
	if err == nil && c.last.resp != nil {
		if reason != ReasonCanceled && c.broke == nil {
			return nil // the caller gets the response
		}
		err = fmt.Errorf("status %d", c.last.resp.StatusCode)
	}
	if reason == ReasonCanceled {
		err = also(c.contextError(), err)
	}
	if c.broke != nil {
		err = also(c.broke.Err, hideEOF(err))
	}
	return err
}

// hideEOF keeps only the text of an error that a reader could take for the end of
// the body.
func hideEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return errors.New(err.Error())
	}
	return err
}

// contextError says why the caller interrupted.
func (c *call) contextError() error {
	ctx := c.req.Context()
	if err := ctx.Err(); err != nil {
		return also(err, context.Cause(ctx))
	}
	if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) <= 0 {
		return context.DeadlineExceeded
	}
	return context.Canceled
}

func rateLimited(wait time.Duration) error {
	return plainError(fmt.Sprintf("not sent: the rate limit resets in %v, at %s",
		wait.Round(time.Millisecond), time.Now().Add(wait).UTC().Format(time.RFC3339)))
}

func (c *call) newError(reason Reason, err error) *Error {
	e := &Error{Attempts: c.attempt, Reason: reason, Wait: c.wait, Err: err}
	if text := redact(err.Error(), c.req.URL); text != err.Error() {
		e.cause = text
	}
	return e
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
