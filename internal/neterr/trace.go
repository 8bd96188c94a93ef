package neterr

import (
	"context"
	"net/http/httptrace"
	"sync/atomic"
)

// Trace gathers the evidence that a request was never sent. An error alone is
// not enough: net/http makes tries of its own within one RoundTrip, so a dial
// error can follow a delivered request.
type Trace struct {
	hooks httptrace.ClientTrace
	asked atomic.Bool
	conns atomic.Int32
}

// Attach returns a context that reports to t, as well as to any trace in ctx.
func (t *Trace) Attach(ctx context.Context) context.Context {
	t.hooks.GetConn = func(string) { t.asked.Store(true) }
	t.hooks.GotConn = func(httptrace.GotConnInfo) { t.conns.Add(1) }
	return httptrace.WithClientTrace(ctx, &t.hooks)
}

// Discount leaves out n connections that are known to have carried nothing.
func (t *Trace) Discount(n int) { t.conns.Add(-int32(n)) }

// NeverSent reports whether a RoundTrip that failed with an error of the given
// kind is sure to have had no effect.
func (t *Trace) NeverSent(kind Kind) bool {
	refused := kind == Refused || kind == RefusedTwice
	switch t.conns.Load() {
	case 0:
		// A base that never asked for a connection may just ignore traces.
		return t.asked.Load() || kind == Dial || refused
	case 1:
		return refused
	case 2:
		return kind == RefusedTwice
	default:
		return false // nothing tells why the earlier tries failed
	}
}
