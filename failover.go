package httpretry

import (
	"net/http"
	"strings"
	"time"

	"github.com/httpretry/httpretry/internal/admission"
	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/failover"
)

// Failover declares two or more origins, each scheme://host[:port], to be equivalent:
// replicas or regions that accept the same requests, credentials and idempotency keys.
// Requests to other origins are untouched, so several Failover options can stand together.
//
// A request goes to the origin that it names, unless that one has just failed twice in
// a row. A retry or hedge goes to the next member that is up, with no backoff; after a
// rate limit it waits, and stays. Now and then one request probes a member that is
// down, and traffic returns once it answers. Which requests may be repeated is unchanged.
//
// Only the host in the URL changes, and the Host header unless the request has one of its own.
func Failover(origins ...string) Option {
	group, err := failover.Parse(origins)
	if err != nil {
		return invalid("Failover", err.Error())
	}
	return When(func(req *http.Request) bool { return group.Has(req.URL) },
		set(func(s settings) settings { s.failover = group; return s }))
}

// moveTo points req, which must have a URL of its own, at another member.
func moveTo(req *http.Request, host string) {
	if strings.EqualFold(req.Host, req.URL.Host) {
		req.Host = host
	}
	req.URL.Host = host
}

// reportToRoute tells the call's route what r says of its member.
func reportToRoute(x *exchange, r *result) admission.News {
	failedInside := r.gaveUpInside && !x.interrupt().Fired() && (r.resp == nil || r.resp.StatusCode >= http.StatusInternalServerError)
	if failedInside || outlastedDeadline(x, r) {
		return x.route.Failed(clock.Now(), 0, false)
	}
	switch r.kind {
	case admission.Succeeded, admission.Limited, admission.Pending:
		return x.route.Answered()
	case admission.Erred, admission.Unavailable, admission.TimedOut:
		return x.route.Failed(clock.Now(), r.asked(), r.harmless)
	}
	return admission.News{}
}

// outlastedDeadline reports whether the caller's deadline came while r waited for an
// answer. With no AttemptTimeout, that is the only sign of a member that hangs.
func outlastedDeadline(x *exchange, r *result) bool {
	if r.err == nil {
		return false
	}
	deadline, has := x.ctx.Deadline()
	ago := time.Since(deadline)
	return has && ago >= 0 && ago < clock.Now().Sub(r.start)
}
