package httpretry

import (
	"context"
	"net/http"
)

// scope is a context that carries a layer of policy, or marks an attempt. One
// look-up finds both.
type scope struct {
	context.Context
	outer *scope
	opts  []Option
	// values, if set, holds what the base added to the context of a response's request.
	values  context.Context
	attempt int  // 0 outside any attempt
	racing  bool // the attempt is, or may get, a hedge
	gaveUp  bool // on the request of a response that retrying did not mend
}

type scopeKey struct{}

func (s *scope) Value(key any) any {
	if _, ok := key.(scopeKey); ok {
		return s
	}
	if s.values != nil {
		if value := s.values.Value(key); value != nil {
			return value
		}
	}
	return s.Context.Value(key)
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

// inAttempt reports whether the context comes from another call's attempt, whose
// number and marks must not pass for those of a new call.
func (s *scope) inAttempt() bool { return s != nil && s.attempt > 0 }

// withScope returns a shallow copy of req under s, in one allocation.
func withScope(req *http.Request, s scope) *http.Request {
	own := &struct {
		scope scope
		req   http.Request
	}{scope: s}
	own.req = *req.WithContext(&own.scope)
	return &own.req
}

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
