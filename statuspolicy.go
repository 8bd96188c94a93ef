package httpretry

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/retryafter"
	"github.com/httpretry/httpretry/internal/watch"
)

// A Verdict says whether a result is worth retrying.
type Verdict int

const (
	// Abstain asks the next rule, and in the end the defaults.
	Abstain Verdict = iota
	// Final hands the result to the caller.
	Final
	// Transient retries if a repeat is safe: the request is idempotent, was
	// never sent, or was refused.
	Transient
	// Rejected says that the request took no effect, and retries whatever the method.
	Rejected
)

// A Classifier judges the result of an attempt, successes included, and may name
// the least time to wait before a retry. That wait counts as the server's, and
// holds even if the Classifier abstains.
//
// It may be called from several goroutines at once. It must not read or close
// the response body; [Event.Peek] shows its start.
type Classifier func(Event) (v Verdict, minWait time.Duration)

// Classify adds a rule. Rules run newest first until one does not abstain. No
// rule overrides a limit, a cancellation or a body that cannot be replayed.
func Classify(c Classifier) Option {
	if c == nil {
		return invalid("Classify(nil)", "the classifier must not be nil")
	}
	return addHook(hook{rule: c})
}

// RetryOnStatus adds a rule that makes these statuses [Transient].
func RetryOnStatus(codes ...int) Option { return statusRule("RetryOnStatus", Transient, codes) }

// StopOnStatus adds a rule that makes these statuses [Final].
func StopOnStatus(codes ...int) Option { return statusRule("StopOnStatus", Final, codes) }

func statusRule(name string, v Verdict, codes []int) Option {
	for _, code := range codes {
		if code < 100 || code > 599 {
			return invalid(fmt.Sprintf("%s(%d)", name, code), "a status must be from 100 to 599")
		}
	}
	codes = slices.Clone(codes)
	return Classify(func(e Event) (Verdict, time.Duration) {
		if e.Response != nil && slices.Contains(codes, e.Response.StatusCode) {
			return v, 0
		}
		return Abstain, 0
	})
}

// RetryOnError adds a rule that makes an error [Transient] if [errors.Is] matches
// it with one of errs.
func RetryOnError(errs ...error) Option {
	if slices.Contains(errs, nil) {
		return invalid("RetryOnError(nil)", "an error must not be nil")
	}
	errs = slices.Clone(errs)
	return Classify(func(e Event) (Verdict, time.Duration) {
		if slices.ContainsFunc(errs, func(target error) bool { return errors.Is(e.Err, target) }) {
			return Transient, 0
		}
		return Abstain, 0
	})
}

// classify gives c.last its verdict. trace is nil if the attempt had none.
func (c *call) classify(trace *neterr.Trace) {
	r := &c.last
	switch {
	case r.settled, r.err == nil && r.resp == nil, r.err != nil && c.interrupt().Fired():
		r.verdict = Final
		return
	case r.err != nil:
		c.classifyError(trace)
	case r.resp.StatusCode < http.StatusBadRequest:
		r.verdict = Final
	default:
		r.advice = retryafter.Parse(r.resp.Header)
		r.verdict = statusVerdict(r.resp, r.advice)
		r.harmless = r.verdict == Rejected
		r.timedOut = r.resp.StatusCode == http.StatusGatewayTimeout || r.resp.StatusCode == statusOriginTimeout
	}
	if c.hooks != nil {
		c.applyRules()
	}
}

func (c *call) classifyError(trace *neterr.Trace) {
	r := &c.last
	kind, _ := neterr.Classify(r.err)
	if c.body != nil && c.body.Err() != nil {
		kind = neterr.Permanent
	}
	r.verdict, r.timedOut = Transient, kind == neterr.Timeout
	r.harmless = trace != nil && trace.NeverSent(kind)
	if kind == neterr.Permanent {
		r.verdict = Final
	}
	if r.timedOut {
		var ours *watch.Timeout
		r.silent = errors.As(r.err, &ours) && ours.Shared || neterr.IsHTTP2Timeout(r.err)
	}
}

func (c *call) applyRules() {
	r := &c.last
	for h := c.hooks; h != nil; h = h.older {
		if h.rule == nil {
			continue
		}
		v, minWait := h.rule(c.event(""))
		r.minWait = max(r.minWait, minWait)
		if v == Abstain {
			continue
		}
		r.verdict, r.harmless = v, r.harmless || v == Rejected
		if v != Transient && v != Rejected {
			r.verdict = Final
		} else if r.err == nil && r.resp.StatusCode < http.StatusBadRequest {
			r.advice = retryafter.Parse(r.resp.Header)
		}
		return
	}
}

// Statuses outside the RFCs: Cloudflare's failures to reach an origin, and
// Anthropic's overload.
const (
	statusOriginError   = 520
	statusOriginTimeout = 524
	statusOverloaded    = 529
)

// statusVerdict is the default rule for an error status.
func statusVerdict(resp *http.Response, advice retryafter.Advice) Verdict {
	retry, told := retryafter.ShouldRetry(resp.Header)
	switch code := resp.StatusCode; {
	case told && !retry:
		return Final
	case code == http.StatusRequestTimeout, code == http.StatusTooEarly,
		code == http.StatusTooManyRequests, code == statusOverloaded,
		code == http.StatusForbidden && (advice.Invited || advice.Exhausted),
		code == http.StatusServiceUnavailable && advice.Invited && !fromVarnish(resp):
		return Rejected
	case retry, code == http.StatusInternalServerError,
		code >= http.StatusBadGateway && code <= http.StatusGatewayTimeout,
		code >= statusOriginError && code <= statusOriginTimeout:
		return Transient
	}
	return Final
}

// fromVarnish matters because Varnish adds Retry-After to its 503 even when the
// backend died after applying the request.
func fromVarnish(resp *http.Response) bool {
	h := resp.Header
	names := strings.ToLower(strings.Join(slices.Concat(h["Via"], h["Server"]), ","))
	return h["X-Varnish"] != nil || strings.Contains(names, "varnish") ||
		strings.Contains(strings.ToLower(resp.Status), "backend fetch failed")
}
