// Package paths lets an attempt leave a connection, or an address, that keeps failing.
//
// Keep-alive and HTTP/2 tie a client to one replica, so a plain retry goes back to where
// it failed. A [Router] hears how each attempt went. While a host is well, it does
// nothing else. For 30 seconds after a failure it traces the host's attempts, which
// names the connection and the address of each, and it has three remedies:
//
//   - An address that failed last time is dialled after the others ([Dial]).
//   - An HTTP/1 connection that fails several times in a row is condemned. The next
//     attempt that is handed it skips it, and net/http takes another.
//   - When nothing works, the host's whole pool is doubted; for HTTP/2 that is its one
//     connection. Any success lifts the doubt. If the pool is ours, attempts try a spare
//     one, and the host moves there when one of them succeeds. If it is the user's, one
//     attempt carries Request.Close, and the connections that were idle are skipped.
//
// A remedy that may cost a handshake takes one of the host's few tokens, so that an
// outage does not become a storm of dials. Nothing here starts a goroutine.
package paths

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

// memory is how long a failure is remembered.
const memory = 30 * time.Second

// Router holds what one client knows of the paths to its hosts. Exactly one of its
// exported fields must be set.
type Router struct {
	// NewPool makes another pool like the base, if the base is ours.
	NewPool func() *http.Transport
	// CloseIdle closes the idle connections of the base, if it is the user's.
	CloseIdle func()

	anyFailed  atomic.Bool // spares a healthy client the look-up
	hosts      table.Table[host]
	pools      pools
	closedIdle atomic.Int64 // when CloseIdle was last called
}

// Attempt describes a request that is about to be sent.
type Attempt struct {
	Start clock.Time
	Retry bool
	Hedge bool
	// Resendable says that net/http can be trusted to send the request on another
	// connection, if it could write none of it on the first.
	Resendable bool
}

// Outcome is what an attempt says of its path.
type Outcome uint8

// The outcomes.
const (
	Unknown     Outcome = iota // it was cancelled, or failed for a reason of its own
	Worked                     // the server answered, if only with a 404 or a 429
	Failed                     // the answer was worth a retry
	Misdirected                // the server said to use another connection
	Overdue                    // a hedge is due, and the attempt goes on
	Broken                     // the connection or the stream broke
	Silent                     // it timed out
)

// lost reports whether no answer came.
func (o Outcome) lost() bool { return o == Broken || o == Silent }

// Trip is the path of one attempt.
type Trip struct {
	host  string
	start clock.Time
	pool  *pool  // nil for the base
	trace *trace // nil while the host is well

	stalled bool // it stands for a response body
}

// Via returns what the attempt is to be sent through.
func (t *Trip) Via(base http.RoundTripper) http.RoundTripper {
	if t.pool == nil {
		return base
	}
	return t.pool.Transport
}

// Send makes the attempt.
//
// If a body overflows its buffer, net/http takes the error of a skipped connection for
// the body's own and does not go on to another. Send then does so for it.
func (t *Trip) Send(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	resp, err := t.Via(base).RoundTrip(req)
	for err != nil && t.trace != nil && req.GetBody != nil && t.trace.endedBySkip(err) {
		t.trace.moveOn()
		again := *req
		again.Body, err = req.GetBody()
		if err != nil {
			return nil, err
		}
		resp, err = t.Via(base).RoundTrip(&again)
		if resp != nil && resp.Request == &again {
			resp.Request = req
		}
	}
	return resp, err
}

// Skips counts the connections that the attempt was given and left with nothing sent.
func (t *Trip) Skips() int {
	if t.trace == nil {
		return 0
	}
	t.trace.host.mu.Lock()
	defer t.trace.host.mu.Unlock()
	return t.trace.skips
}

// Context returns the context that the attempt must have, or nil if its own will do.
func (t *Trip) Context() context.Context {
	if t.trace == nil {
		return nil
	}
	return t.trace
}

// Closes reports whether the attempt is to carry Request.Close.
func (t *Trip) Closes() bool { return t.trace != nil && t.trace.plan.close }

// Begin sets trip to the path that host usually takes. If the host
// has failed lately it returns true, and Steer must follow.
func (r *Router) Begin(trip *Trip, host string, start clock.Time) (troubled bool) {
	trip.host, trip.start = host, start
	h := r.find(host)
	if h == nil {
		return false
	}
	trip.pool = h.pool.Load().ifOpen()
	return h.troubled(start)
}

// Steer changes trip to avoid what has failed. It only reads req.
func (r *Router) Steer(trip *Trip, req *http.Request, a Attempt) {
	h := r.hosts.Obtain(table.KeyOf(trip.host), a.Start, nil)
	if r.NewPool != nil {
		trip.pool = h.choosePool(a, func() *pool { return r.pools.open(r.NewPool()) })
		r.pools.sweep()
	}
	trip.trace = newTrace(h, req, a.Resendable, h.plan(a, r.NewPool == nil))
	if trip.trace.plan.closeIdle {
		r.closeIdle(a.Start)
	}
}

// find returns nil for a host that has not failed.
func (r *Router) find(name string) *host {
	if !r.anyFailed.Load() {
		return nil
	}
	return r.hosts.Get(table.KeyOf(name))
}

// closeIdle is rare, because it reaches the base's other hosts too.
func (r *Router) closeIdle(now clock.Time) {
	last := r.closedIdle.Load()
	if now.Sub(clock.Time(last)) < memory {
		return
	}
	r.closedIdle.Store(int64(now))
	r.CloseIdle()
}

// Report says how an attempt went. Overdue may be followed by another outcome.
func (r *Router) Report(t *Trip, o Outcome) {
	switch o {
	case Unknown:
		return
	case Worked:
		h := r.find(t.host)
		if h == nil || !h.troubled(t.start) {
			return
		}
		h.succeed(t, clock.Now())
	default:
		now := clock.Now()
		r.anyFailed.Store(true)
		r.hosts.Obtain(table.KeyOf(t.host), now, nil).fail(t, o, now)
	}
	r.pools.sweep()
}

// ReportStall says that a response body from a host has timed out. Its attempt was
// reported long ago, so the path that the host uses now is blamed.
func (r *Router) ReportStall(host string) {
	trip := Trip{stalled: true}
	r.Begin(&trip, host, clock.Now())
	r.Report(&trip, Silent)
}

// CloseIdleConnections closes those of the pools that the Router has made.
func (r *Router) CloseIdleConnections() { r.pools.closeIdle() }
