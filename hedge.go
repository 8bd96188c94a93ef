package httpretry

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/paths"
	"github.com/httpretry/httpretry/internal/relay"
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
	return nonNegative("Hedge", after, func(s settings) settings { s.hedgeAfter, s.hedgeQuantile = after, 0; return s })
}

// HedgeQuantile is like [Hedge], with the delay learned per host: the time within
// which a share q of its recent answers came. It starts after 20 answers. The
// default, 0, is off. It replaces any Hedge.
func HedgeQuantile(q float64) Option {
	if !(q >= 0 && q <= 1) { // NaN included
		return invalid(fmt.Sprintf("HedgeQuantile(%v)", q), "must be from 0 to 1")
	}
	return set(func(s settings) settings { s.hedgeAfter, s.hedgeQuantile = 0, q; return s })
}

// mayHedge reports whether a may get a hedge.
func mayHedge(p *policy, x *exchange, a *attempt) bool {
	if p.hedgeAfter == 0 && p.hedgeQuantile == 0 || a.number > 1 {
		return false
	}
	switch x.saved.Method() {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		return p.maxAttempts > 1 && x.idempotent && !x.saved.HasBody() && !isUpgrade(x) && (x.scope == nil || !x.scope.racing)
	}
	return false
}

// sendHedged makes the first attempt of c, and a hedge if that is slow. It leaves the
// better result, judged, in last.
func sendHedged(c *call, first *attempt, last *result) {
	p, x := &c.policy, &c.exchange
	c.pass.EarnHedge(first.start)
	delay := p.hedgeAfter
	if p.hedgeQuantile > 0 {
		delay = c.pass.Quantile(p.hedgeQuantile)
	}
	first.racing = delay > 0
	first.prepare(p, x)
	if first.racing {
		r := &race{call: call{policy: *p, exchange: *x, pass: c.pass.Fork()}, first: first.watch, firstTrip: first.trip}
		r.run(c, first, delay, last)
	} else {
		c.try(first, last)
	}
	if p.hedgeQuantile > 0 && last.acceptable() {
		// If the hedge won, the first attempt would have taken at least this long.
		c.pass.Observe(clock.Now().Sub(first.start))
	}
}

// race is the meeting of a first attempt, which runs on the caller's goroutine,
// and its hedge, which runs on a timer's.
//
// The hedge may outlast the call, if the base is slow to heed its context. So it has
// a request of its own, and it runs the caller's code only while judging is held.
type race struct {
	call      call // the hedge's
	first     *watch.Watch
	firstTrip paths.Trip
	judging   sync.WaitGroup

	mu       sync.Mutex
	over     bool    // the hedge is no longer wanted
	hedge    *runner // nil until it starts
	hedgeWon bool
}

// runner is a hedge that has started.
type runner struct {
	attempt attempt
	done    chan struct{}
	// These belong to the hedge's goroutine until it has set finished, under the race's lock.
	result   result
	panicked *relay.Panic
	finished bool
}

func (r *race) run(c *call, first *attempt, delay time.Duration, last *result) {
	p, x := &c.policy, &c.exchange
	timer := time.AfterFunc(delay, r.runHedge)
	defer r.end()
	first.send(p, x, last)
	timer.Stop()
	if r.won() { // rules do not see the loser's cancellation
		observeHealth(p, x, hostOf(x, last), x.route.Failed(clock.Now(), 0, false))
	} else {
		c.judge(last)
	}
	hedge := r.settle(last.acceptable())
	observeAttempt(p, x, last)
	if hedge == nil {
		return
	}
	await := r.won()
	if !await && !last.acceptable() {
		// A failure that keeps its connection could keep the hedge from getting one.
		await = drain(last.resp, clock.Forever, x.interrupt())
	}
	if await {
		<-hedge.done
		x.route.Merge(&r.call.exchange.route)
	}
	observeAttempt(p, x, r.resultOf(hedge))
	// Of two failures, a response tells the caller more than an error.
	if await && (r.won() || last.resp == nil && hedge.result.resp != nil) {
		*last, hedge.result = hedge.result, *last
	}
	last.number = hedge.attempt.number
}

// resultOf returns what came of the hedge. If it is still out, it is about to be cancelled.
func (r *race) resultOf(hedge *runner) *result {
	r.mu.Lock()
	defer r.mu.Unlock()
	if hedge.finished {
		return &hedge.result
	}
	return &result{attempt: hedge.attempt, err: context.Canceled}
}

// won reports whether the hedge has won.
func (r *race) won() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.hedgeWon
}

// settle records that the first attempt has ended, and returns the hedge if there is one.
func (r *race) settle(acceptable bool) *runner {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.over = r.hedge == nil || acceptable && !r.hedgeWon
	return r.hedge
}

// end disposes of the loser, or leaves that to its goroutine, and raises its panic.
func (r *race) end() {
	r.mu.Lock()
	r.over = true
	hedge := r.hedge
	finished := hedge != nil && hedge.finished
	r.mu.Unlock()
	switch {
	case finished:
		hedge.result.discard()
		hedge.panicked.Raise()
	case hedge != nil:
		hedge.attempt.watch.Abandon()
		r.judging.Wait()
	}
}

func (r *race) runHedge() {
	hedge := r.startHedge()
	if hedge == nil {
		return
	}
	c := &r.call
	defer r.finish(hedge)
	hedge.panicked = relay.Catch(func() {
		hedge.attempt.send(&c.policy, &c.exchange, &hedge.result)
		if !r.startJudging() {
			return
		}
		defer r.judging.Done()
		c.judge(&hedge.result)
		if !hedge.result.acceptable() {
			drain(hedge.result.resp, clock.Forever, c.exchange.interrupt())
		}
	})
}

func (r *race) startHedge() *runner {
	r.mu.Lock()
	defer r.mu.Unlock()
	p, x, now := &r.call.policy, &r.call.exchange, clock.Now()
	if r.over || x.interrupt().Fired() {
		return nil
	}
	x.paths.Report(&r.firstTrip, paths.Overdue)
	if now >= limitsOf(p, x).first() || !r.call.pass.TryHedge(now) {
		return nil
	}
	r.hedge = &runner{attempt: attempt{number: 2, start: now, member: x.route.Next(now), hedge: true, racing: true}, done: make(chan struct{})}
	r.hedge.attempt.prepare(p, x)
	return r.hedge
}

func (r *race) startJudging() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.over {
		r.judging.Add(1)
	}
	return !r.over
}

// finish hands the hedge's result, or its panic, to the call if that still wants it.
func (r *race) finish(hedge *runner) {
	defer close(hedge.done)
	r.call.pass.Close()
	r.mu.Lock()
	wanted := !r.over
	hedge.finished = wanted
	r.hedgeWon = wanted && (hedge.result.acceptable() || hedge.panicked != nil)
	won := r.hedgeWon
	r.mu.Unlock()
	switch {
	case won:
		r.first.Abandon()
	case !wanted:
		hedge.panicked.Log()
		relay.Catch(hedge.result.discard).Log()
	}
}
