package httpretry

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/httpretry/httpretry/internal/admission"
	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/resume"
	"github.com/httpretry/httpretry/internal/retryafter"
)

// judgement is what a result means for retrying.
type judgement struct {
	verdict  Verdict
	harmless bool           // the attempt is sure to have taken no effect
	kind     admission.Kind // what it says of the host
	advice   retryafter.Advice
	minWait  time.Duration // named by a rule
}

// asked returns the wait that the server or a rule named.
func (j *judgement) asked() time.Duration { return max(j.advice.Wait, j.minWait) }

// namesWait is true even of a header that says zero.
func (j *judgement) namesWait() bool { return j.advice.Named || j.minWait > 0 }

// classify judges r by the defaults, and then by the policy's rules.
func classify(p *policy, x *exchange, r *result) judgement {
	var j judgement
	switch {
	case r.gaveUpInside, r.err == nil && r.resp == nil, r.err != nil && (x.interrupt().Fired() || isMismatch(r.err)):
		return judgement{verdict: Final}
	case r.err != nil:
		j = classifyError(errorKind(p, x, r), r.trace)
	case r.resp.StatusCode < http.StatusBadRequest:
		j = judgement{verdict: Final, kind: admission.Succeeded}
	default:
		j = classifyStatus(r.resp, x.keyed && r.uncertain)
	}
	if p.hooks.len() > 0 {
		j = applyRules(p, x, r, j)
	}
	// The request that we sent was answered with a redirect, not refused.
	j.harmless = j.harmless && !r.redirected
	return j
}

func isMismatch(err error) bool {
	var mismatch resume.Mismatch
	return errors.As(err, &mismatch)
}

// noteName records the name that r was sent to, if it led to a server's address.
func noteName(x *exchange, r *result) {
	if r.sent != nil && (r.resp != nil || neterr.HasAddress(r.err)) {
		x.names.Add(r.sent.URL.Hostname())
	}
}

// errorKind adds to what r's error says what only the call knows.
func errorKind(p *policy, x *exchange, r *result) neterr.Kind {
	switch {
	case x.body.Err() != nil:
		return neterr.Permanent
	case r.sent == nil && x.native: // it is the break that a resume starts from
		return neterr.ClassifyRead(r.err)
	case r.sent != nil && neterr.IsUnknownHost(r.err) && (p.failover != nil || x.names.Has(r.sent.URL.Hostname())):
		return neterr.Dial // it is no typo, or else another member may do
	}
	kind, _ := neterr.Classify(r.err)
	return kind
}

// classifyError takes a nil trace if the attempt had none.
func classifyError(kind neterr.Kind, trace *neterr.Trace) judgement {
	j := judgement{verdict: Transient, kind: admission.Unavailable, harmless: trace != nil && trace.NeverSent(kind)}
	switch kind {
	case neterr.Permanent:
		j.verdict, j.kind = Final, admission.Inconclusive
	case neterr.Timeout:
		j.kind = admission.TimedOut
	}
	return j
}

// Statuses outside the RFCs: Cloudflare's failures to reach an origin, and
// Anthropic's overload.
const (
	statusOriginError   = 520
	statusOriginTimeout = 524
	statusOverloaded    = 529
)

// classifyStatus judges an error status. mayMeetItself says that the request has an
// idempotency key, which an earlier attempt may still hold.
func classifyStatus(resp *http.Response, mayMeetItself bool) judgement {
	advice := retryafter.Parse(resp.Header)
	j := judgement{verdict: statusVerdict(resp, advice), advice: advice}
	if retry, told := retryafter.ShouldRetry(resp.Header); resp.StatusCode == http.StatusConflict && mayMeetItself && (retry || !told) {
		j.verdict, j.kind = Transient, admission.Pending
		return j
	}
	j.harmless, j.kind = j.verdict == Rejected, statusKind(resp.StatusCode, j.verdict)
	return j
}

// statusVerdict is the default rule for an error status.
func statusVerdict(resp *http.Response, advice retryafter.Advice) Verdict {
	retry, told := retryafter.ShouldRetry(resp.Header)
	switch code := resp.StatusCode; {
	case told && !retry:
		return Final
	case code == http.StatusMisdirectedRequest, code == http.StatusTooEarly, code == statusOverloaded,
		code == http.StatusTooManyRequests && fromLimiter(resp, advice),
		code == http.StatusForbidden && (advice.Invited || advice.Exhausted),
		code == http.StatusServiceUnavailable && advice.Invited && !fromVarnish(resp):
		return Rejected
	case retry, code == http.StatusTooManyRequests,
		code == http.StatusRequestTimeout, // frameworks send it after the handler has run
		code == http.StatusInternalServerError,
		code >= http.StatusBadGateway && code <= http.StatusGatewayTimeout,
		code >= statusOriginError && code <= statusOriginTimeout:
		return Transient
	}
	return Final
}

// fromLimiter tells a 429 of a limiter in front from one of the application, which
// may have acted: grpc-gateway sends one in JSON for a reply that is too large.
func fromLimiter(resp *http.Response, advice retryafter.Advice) bool {
	mediaType := strings.ToLower(strings.TrimSpace(resp.Header.Get("Content-Type")))
	return advice.Named || mediaType == "" || strings.HasPrefix(mediaType, "text/") || retryafter.MentionsLimit(resp.Header)
}

// fromVarnish matters because Varnish adds Retry-After to its 503 even when the
// backend died after applying the request.
func fromVarnish(resp *http.Response) bool {
	h := resp.Header
	names := strings.ToLower(strings.Join(slices.Concat(h["Via"], h["Server"]), ","))
	return h["X-Varnish"] != nil || strings.Contains(names, "varnish") ||
		strings.Contains(strings.ToLower(resp.Status), "backend fetch failed")
}

// statusKind is what a status with the given verdict says of the host.
func statusKind(code int, v Verdict) admission.Kind {
	switch {
	case code == http.StatusTooManyRequests, code == http.StatusForbidden && v != Final:
		return admission.Limited
	case v == Final && code < http.StatusInternalServerError:
		return admission.Succeeded
	case v == Final:
		return admission.Inconclusive
	case code == http.StatusGatewayTimeout, code == statusOriginTimeout:
		return admission.TimedOut
	case code == http.StatusBadGateway, code == http.StatusServiceUnavailable, code >= statusOriginError,
		code == http.StatusMisdirectedRequest,         // it may take several attempts to reach another replica
		v == Rejected && code < http.StatusBadRequest: // a rule has found an overload inside a success
		return admission.Unavailable
	}
	return admission.Erred
}

// applyRules returns j as the policy's rules amend it, newest first.
func applyRules(p *policy, x *exchange, r *result, j judgement) judgement {
	v := Abstain
	for i := p.hooks.len() - 1; i >= 0 && v == Abstain; i-- {
		if rule := p.hooks.at(i).rule; rule != nil {
			var minWait time.Duration
			v, minWait = rule(eventOf(x, r, stop{}))
			j.minWait = max(j.minWait, minWait)
		}
	}
	if v == Abstain {
		return j
	}
	if v != Transient && v != Rejected {
		v = Final
	}
	j.verdict, j.harmless = v, j.harmless || v == Rejected
	switch {
	case r.resp != nil && r.err == nil:
		j.kind = statusKind(r.resp.StatusCode, v)
		if v != Final {
			j.advice = retryafter.Parse(r.resp.Header)
		}
	case v == Final:
		j.kind = admission.Inconclusive
	case j.kind == admission.Inconclusive:
		j.kind = admission.Erred
	}
	return j
}
