package httpretry

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/hedge"
	"github.com/httpretry/httpretry/internal/watch"
)

// Hedge races one extra attempt against a first attempt that has had no answer
// for the given time. The first acceptable response wins, and the other attempt
// is cancelled. The default, 0, is off. It replaces any [HedgeQuantile].
//
// Only a GET, HEAD or OPTIONS without a body or an Upgrade is hedged. A hedge
// counts as an attempt. It is skipped, never queued, while the host is failing or
// rate limited, and when hedges would add more than a tenth to the load.
func Hedge(after time.Duration) Option {
	return nonNegative("Hedge", after, func(p policy) policy { p.hedgeAfter, p.hedgeQuantile = after, 0; return p })
}

// HedgeQuantile is like [Hedge], with the delay learned per host: the time within
// which a share q of its recent answers came. It starts after 20 answers. The
// default, 0, is off. It replaces any Hedge.
func HedgeQuantile(q float64) Option {
	if !(q >= 0 && q <= 1) { // NaN included
		return invalid(fmt.Sprintf("HedgeQuantile(%v)", q), "must be from 0 to 1")
	}
	return set(func(p policy) policy { p.hedgeAfter, p.hedgeQuantile = 0, q; return p })
}

func (p *policy) hedges() bool { return p.hedgeAfter > 0 || p.hedgeQuantile > 0 }

// sendFirst makes the first attempt, with a hedge if one is wanted.
func (c *call) sendFirst() {
	if !c.hedges() || !c.canHedge() {
		c.send()
		return
	}
	start := c.now
	host := c.t.hedger.Begin(c.host, start)
	delay := c.hedgeAfter
	if c.hedgeQuantile > 0 {
		delay = host.Quantile(c.hedgeQuantile)
	}
	if delay > 0 {
		c.race(host, delay)
	} else {
		c.send()
	}
	if c.hedgeQuantile > 0 && c.last.acceptable() {
		// If the hedge won, the first attempt would have taken at least this long.
		host.Observe(clock.Now().Sub(start))
	}
}

func (c *call) canHedge() bool {
	switch c.req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions:
		return c.maxAttempts > 1 && c.isIdempotent() && !hasBody(c.req) && !isUpgrade(c.req) && (c.scope == nil || !c.scope.racing)
	}
	return false
}

func (r *result) acceptable() bool { return r.verdict == Final && r.err == nil && !r.settled }

// The states of a race.
const (
	firstAlone int32 = iota
	bothRunning
	firstWon
	hedgeWon
)

// race is the meeting of a first attempt, which runs on the caller's goroutine,
// and its hedge, which runs on a timer's.
type race struct {
	t     *Transport
	req   *http.Request
	began clock.Time
	host  *hedge.Host
	first *watch.Watch
	state atomic.Int32

	// The rest is set before state leaves firstAlone.
	hedge *call
	extra *watch.Watch
	done  chan struct{} // closed when the hedge has its result
}

func (c *call) race(host *hedge.Host, delay time.Duration) {
	first, ctx := watch.Start(c.req.Context(), c.attemptTimeout)
	r := &race{t: c.t, req: c.req, began: c.began, host: host, first: first}
	timer := time.AfterFunc(delay, r.runHedge)
	c.sendWatched(ctx, first, true)
	timer.Stop()
	if r.state.CompareAndSwap(firstAlone, firstWon) {
		return
	}
	c.attempt++
	if c.last.acceptable() && r.state.CompareAndSwap(bothRunning, firstWon) {
		r.extra.Abandon()
		go func() {
			<-r.done
			r.hedge.last.discard()
		}()
		return
	}
	<-r.done
	c.now = clock.Now()
	// Of two failures, a response tells the caller more than an error.
	if other := r.hedge.last; r.state.Load() == hedgeWon || c.last.resp == nil && other.resp != nil {
		c.last, r.hedge.last = other, c.last
	}
	r.hedge.last.discard()
}

func (r *race) runHedge() {
	c := &call{attempt: 1}
	err := c.begin(r.t, r.req, r.req)
	c.began, r.hedge = r.began, c
	if err != nil || c.interrupt().Fired() || c.misfit(0, 0) != "" || c.t.budget.Failing(c.host) ||
		c.gate.IsSet() && !c.gate.TryPass(c.now) || !c.t.hedger.Spend(r.host) {
		return
	}
	var ctx context.Context
	r.extra, ctx = watch.Start(c.req.Context(), c.attemptTimeout)
	r.done = make(chan struct{})
	defer close(r.done)
	if !r.state.CompareAndSwap(firstAlone, bothRunning) {
		r.extra.Abandon()
		return
	}
	c.sendWatched(ctx, r.extra, true)
	c.ticket.Close()
	if c.last.acceptable() && r.state.CompareAndSwap(bothRunning, hedgeWon) {
		r.first.Abandon()
	}
}
