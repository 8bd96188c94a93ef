package httpretry

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

// An Option is one setting of a retry policy. Every Option works in
// [NewTransport] and its kin, in [WithPolicy] and in [When], and may be reused.
// The zero Option does nothing.
//
// Options apply in order: the defaults, the transport's, and then the context's
// from outer to inner. The last setting wins; rules and hooks accumulate.
//
// An Option with a senseless value fails each request that it applies to, before
// anything is sent, with an error that names it.
type Option struct {
	// A policy is passed by value, since a pointer given to an unknown
	// function would move each call's state to the heap.
	apply func(policy) policy
	when  *condition
}

type condition struct {
	match func(*http.Request) bool
	opts  []Option
}

// When applies opts, at its own place in the order, to the requests that match:
// those for one host, route or method, say. match must not change the request.
func When(match func(*http.Request) bool, opts ...Option) Option {
	if match == nil {
		return invalid("When(nil)", "the match function must not be nil")
	}
	return Option{when: &condition{match, slices.Clone(opts)}}
}

// WithPolicy returns a context whose requests get opts, on top of the transport's
// options and those of any earlier WithPolicy. It reaches through SDKs that pass
// their context on.
func WithPolicy(ctx context.Context, opts ...Option) context.Context {
	s := &scope{Context: ctx, outer: scopeOf(ctx), opts: slices.Clone(opts)}
	if s.outer != nil {
		s.attempt, s.racing = s.outer.attempt, s.outer.racing
	}
	return s
}

// policy is the outcome of the options that apply to a request.
type policy struct {
	invalid error // from the first senseless option

	maxAttempts                              int
	maxElapsed, attemptTimeout, stallTimeout time.Duration
	delay                                    Backoff // nil for the default
	hedgeAfter                               time.Duration
	hedgeQuantile                            float64
	bufferLimit, responseLimit               int64
	spill                                    *spill

	keyHeader string
	paceKey   func(*http.Request) string
	logger    *slog.Logger
	hooks     *hook

	idempotence       idempotence
	budgeted, resumes bool
}

func defaults() policy {
	return policy{maxAttempts: 4, bufferLimit: 16 << 20, budgeted: true, resumes: true}
}

func (p *policy) apply(opts []Option, req *http.Request) {
	for _, o := range opts {
		if o.apply != nil {
			*p = o.apply(*p)
		} else if o.when != nil && o.when.match(req) {
			p.apply(o.when.opts, req)
		}
	}
}

// layer adds opts to t, working out now all that does not depend on the request.
func (t *Transport) layer(opts []Option) {
	for len(t.dynamic) == 0 && len(opts) > 0 && opts[0].when == nil {
		t.fixed.apply(opts[:1], nil)
		opts = opts[1:]
	}
	t.dynamic = slices.Concat(t.dynamic, opts)
}

func (c *call) applyLayers(req *http.Request) {
	c.apply(c.t.dynamic, req)
	c.scope.applyTo(&c.policy, req)
}

func set(apply func(policy) policy) Option { return Option{apply: apply} }

func invalid(call, why string) Option {
	err := fmt.Errorf("httpretry: %s: %s", call, why)
	return set(func(p policy) policy {
		if p.invalid == nil {
			p.invalid = err
		}
		return p
	})
}

func nonNegative[N int64 | time.Duration](name string, value N, apply func(policy) policy) Option {
	if value < 0 {
		return invalid(fmt.Sprintf("%s(%v)", name, value), "must not be negative")
	}
	return set(apply)
}

// hook is a node in an immutable list of the options that accumulate.
type hook struct {
	rule              Classifier
	onRetry, onGiveUp func(Event)
	older             *hook
}

func addHook(h hook) Option {
	// The list below this option is nearly always the same one, so keeping
	// the last node spares requests an allocation.
	var last atomic.Pointer[hook]
	return set(func(p policy) policy {
		node := last.Load()
		if node == nil || node.older != p.hooks {
			node = &hook{h.rule, h.onRetry, h.onGiveUp, p.hooks}
			last.Store(node)
		}
		p.hooks = node
		return p
	})
}

// scope is a context that carries a layer of policy, or marks an attempt. One
// look-up finds both.
type scope struct {
	context.Context
	outer   *scope
	opts    []Option
	attempt int  // 0 outside any attempt
	racing  bool // the attempt is, or may get, a hedge
	gaveUp  bool // on the request of a response that retrying did not mend
}

type scopeKey struct{}

func (s *scope) Value(key any) any {
	if _, ok := key.(scopeKey); ok {
		return s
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

func (s *scope) applyTo(p *policy, req *http.Request) {
	if s != nil {
		s.outer.applyTo(p, req)
		p.apply(s.opts, req)
	}
}
