package httpretry

import (
	"context"
	"net/http"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/failover"
	"github.com/httpretry/httpretry/internal/replay"
	"github.com/httpretry/httpretry/internal/snapshot"
)

// exchange is what all the attempts of a call share.
type exchange struct {
	*core
	// req is the caller's request, for the first attempt and for hooks. The base may
	// edit it in place, so everything else comes from saved.
	req    *http.Request
	saved  *snapshot.Request
	ctx    context.Context
	cancel <-chan struct{} // req.Cancel
	scope  *scope          // from ctx, or nil
	body   replay.Body     // package replay says who owns it
	route  failover.Route
	began  clock.Time

	idempotent, keyed bool
	released          bool // the body is left to an attempt that may still be uploading

	// These are set by the driver that resumes.
	check    func(*http.Response) error // turns a final response into an error
	servedBy string                     // the member that is likeliest to have the same bytes
}

func (x *exchange) open(p *policy, core *core, req *http.Request) {
	x.core, x.began = core, clock.Now()
	x.use(p, req)
	holdBody(p, x)
}

// use makes req the request that attempts send.
func (x *exchange) use(p *policy, req *http.Request) {
	if x.saved != nil {
		x.saved.Free()
	}
	x.req, x.saved, x.ctx = req, snapshot.Take(req), req.Context()
	x.cancel = req.Cancel //nolint:staticcheck // see interrupt
	x.idempotent, x.keyed = idempotenceOf(p, x.saved)
	if p.failover != nil {
		x.route = x.members.Route(p.failover, req.URL, !x.idempotent)
		x.route.Prefer(x.servedBy)
	}
}

// release leaves the body to the attempt whose response the caller gets.
func (x *exchange) release() {
	x.body.Release()
	x.released = true
}

func (x *exchange) close() {
	if x.saved != nil {
		x.saved.Free()
	}
	if !x.released {
		x.body.Close(x.interrupt())
	}
}

func (x *exchange) resuming() bool { return x.check != nil }

// interrupt watches Request.Cancel too, since Client.Timeout may close it before
// the context ends.
func (x *exchange) interrupt() clock.Interrupt {
	return clock.Interrupt{Done: x.ctx.Done(), Cancel: x.cancel}
}

// unlessCanceled returns s, or the caller's cancellation, which outranks it.
func (x *exchange) unlessCanceled(s stop) stop {
	if x.interrupt().Fired() {
		return stop{reason: ReasonCanceled}
	}
	return s
}
