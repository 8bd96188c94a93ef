package httpretry

import (
	"cmp"
	"context"
	"net"
	"net/http"

	"github.com/httpretry/httpretry/internal/admission"
	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/paths"
	"github.com/httpretry/httpretry/internal/replay"
)

// DialContext returns a dial function for an [http.Transport] of your own, beneath a
// [Transport]. With it, retries leave a sick replica when a name has several addresses,
// as they do on the pool of [NewClient].
//
// It dials as d does, hooks included, except that an address at which the host has just
// failed is tried after the others. A nil d means the zero Dialer.
func DialContext(d *net.Dialer) func(ctx context.Context, network, addr string) (net.Conn, error) {
	return paths.Dial(cmp.Or(d, new(net.Dialer)))
}

// choosePath steers the attempt's request, which must be complete, around what has failed.
func (a *attempt) choosePath(x *exchange) {
	troubled := x.paths.Begin(&a.trip, a.sent.URL.Host, a.start)
	if !troubled {
		return
	}
	x.paths.Steer(&a.trip, a.sent, paths.Attempt{
		Start: a.start, Retry: a.retry, Hedge: a.hedge,
		Resendable: resendable(a.sent, x.native && a.number > 1),
	})
	ctx := a.trip.Context()
	traced := a.sent.WithContext(ctx)
	traced.Close = traced.Close || a.trip.Closes() && !isUpgrade(x)
	if a.sent == x.req {
		a.sent = new(http.Request)
	}
	*a.sent, a.ctx = *traced, ctx
}

// maxSkippedTarget keeps the request line within net/http's buffer of 4 KiB. A longer one
// is on the wire before the connection can be skipped.
const maxSkippedTarget = 3 << 10

// resendable reports whether net/http would send the same bytes if it began req again on
// another connection. It takes a body from GetBody, which is sure to match only if it
// is ours and no middleware comes after us.
func resendable(req *http.Request, ownGetBody bool) bool {
	if 3*len(req.URL.Path)+len(req.URL.RawQuery) > maxSkippedTarget { // escaping may triple the path
		return false
	}
	return req.Body == nil || req.Body == http.NoBody || ownGetBody && req.GetBody != nil && replay.InMemory(req.Body)
}

// reportPath tells what r, which has been judged, says of its path.
func reportPath(x *exchange, r *result) {
	outcome := pathOutcome(r)
	switch {
	case r.sent != nil:
		x.paths.Report(&r.trip, outcome)
	case outcome == paths.Silent: // a body that is to be resumed has stalled
		x.paths.ReportStall(hostOf(x, r))
	}
}

func pathOutcome(r *result) paths.Outcome {
	switch {
	case r.kind == admission.Inconclusive:
		return paths.Unknown
	case r.err != nil:
		return errorOutcome(r.err)
	case r.resp.StatusCode == http.StatusMisdirectedRequest:
		return paths.Misdirected
	case r.failed() && r.resp.StatusCode >= http.StatusInternalServerError:
		return paths.Failed
	}
	return paths.Worked
}

func errorOutcome(err error) paths.Outcome {
	switch kind, _ := neterr.Classify(err); kind {
	case neterr.Timeout:
		return paths.Silent
	case neterr.Broken, neterr.Refused:
		return paths.Broken
	}
	return paths.Unknown // the dialer has tried every address, or the error is the caller's own
}
