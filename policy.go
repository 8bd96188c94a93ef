package httpretry

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/httpretry/httpretry/internal/failover"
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
	// At most one of these is set. The settings are passed by value, since a
	// pointer given to an unknown function would move each call to the heap.
	set     func(settings) settings
	hook    *hook
	when    *condition
	group   []Option
	invalid *invalidOption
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

// Options makes one Option of several, which apply in order.
func Options(opts ...Option) Option { return Option{group: slices.Clone(opts)} }

// Validate returns the error of the first senseless option, those inside [When] and
// [Options] included, or nil. It lets a program fail at its start, and not at a request.
func Validate(opts ...Option) error {
	for _, o := range opts {
		inner := o.group
		if o.when != nil {
			inner = o.when.opts
		}
		if o.invalid != nil {
			return o.invalid
		}
		if err := Validate(inner...); err != nil {
			return err
		}
	}
	return nil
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
	settings
	hooks   hookList
	invalid error // from the first senseless option
}

// settings are the part of a policy in which the last option wins.
type settings struct {
	maxAttempts                              int
	maxElapsed, attemptTimeout, stallTimeout time.Duration
	delay                                    Backoff // nil for the default
	hedgeAfter                               time.Duration
	hedgeQuantile                            float64
	bufferLimit, responseLimit               int64
	spill                                    *spill

	keyHeader  string
	paceKey    func(*http.Request) string
	adjustWait func(Event) time.Duration
	failover   *failover.Group // set only for a request to one of its members
	logger     *slog.Logger

	idempotence       idempotence
	budgeted, resumes bool
	awaitsFirstByte   bool
	exact             bool // an option has set the count or the delays
}

// patient reports whether a request may be owed more attempts than maxAttempts.
func (s *settings) patient() bool { return s.budgeted && !s.exact }

func defaults() policy {
	return policy{settings: settings{maxAttempts: 4, bufferLimit: 16 << 20, budgeted: true, resumes: true}}
}

func (p *policy) apply(opts []Option, req *http.Request) {
	for _, o := range opts {
		switch {
		case o.set != nil:
			p.settings = o.set(p.settings)
		case o.hook != nil:
			p.hooks.add(o.hook)
		case o.when != nil && o.when.match(req):
			p.apply(o.when.opts, req)
		case o.group != nil:
			p.apply(o.group, req)
		case o.invalid != nil && p.invalid == nil:
			p.invalid = o.invalid
		}
	}
}

// applyScope applies the layers of a context, outermost first.
func (p *policy) applyScope(s *scope, req *http.Request) {
	if s != nil {
		p.applyScope(s.outer, req)
		p.apply(s.opts, req)
	}
}

// layers are the options of a Transport.
type layers struct {
	fixed   policy   // the defaults and the options before the first When
	dynamic []Option // the rest, applied per request
}

// add works out now all that does not depend on the request.
func (l *layers) add(opts []Option) {
	for _, o := range opts {
		switch {
		case o.group != nil:
			l.add(o.group)
		case o.when == nil && len(l.dynamic) == 0:
			l.fixed.apply([]Option{o}, nil)
		default:
			l.dynamic = append(slices.Clip(l.dynamic), o) // an inner Transport may share it
		}
	}
	l.fixed.hooks.makeRoom()
}

// resolve sets p to the policy for req, and returns the scope of its context.
func (l *layers) resolve(p *policy, req *http.Request) *scope {
	s := scopeOf(req.Context())
	*p = l.fixed
	if s != nil || len(l.dynamic) > 0 {
		p.apply(l.dynamic, req)
		p.applyScope(s, req)
	}
	return s
}

func set(apply func(settings) settings) Option { return Option{set: apply} }

type invalidOption struct{ call, why string }

func (o *invalidOption) Error() string { return "httpretry: " + o.call + ": " + o.why }

func invalid(call, why string) Option { return Option{invalid: &invalidOption{call, why}} }

func nonNegative[N int64 | time.Duration](name string, value N, apply func(settings) settings) Option {
	if value < 0 {
		return invalid(fmt.Sprintf("%s(%v)", name, value), "must not be negative")
	}
	return set(apply)
}

// hook is an option that accumulates. One of its fields is set.
type hook struct {
	rule                         Classifier
	onAttempt, onRetry, onGiveUp func(Event)
}

// hookList holds hooks, oldest first. A request can add several without allocating.
type hookList struct {
	older  []*hook // shared, and never changed
	recent [8]*hook
	added  int // to recent
}

func (l *hookList) add(h *hook) {
	if l.added == len(l.recent) {
		l.makeRoom()
	}
	l.recent[l.added] = h
	l.added++
}

func (l *hookList) makeRoom() {
	l.older, l.added = append(slices.Clip(l.older), l.recent[:l.added]...), 0
}

func (l *hookList) len() int { return len(l.older) + l.added }

func (l *hookList) at(i int) *hook {
	if i < len(l.older) {
		return l.older[i]
	}
	return l.recent[i-len(l.older)]
}
