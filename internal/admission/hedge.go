package admission

import (
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

// Credit is counted in thousandths of a hedge.
const (
	hedgeCost = 1000
	// Each request earns 7.5% of a hedge. That leaves room under 10% for the
	// credit that a client starts with or has saved.
	hedgeEarning = 75
	// initialCredit lets a new client hedge at all.
	initialCredit = 3 * hedgeCost
	// maxCredit absorbs the chance clusters of slow answers.
	maxCredit = 10 * hedgeCost
)

// hedging is what a host has for hedges. It needs no lock.
type hedging struct {
	allowance allowance
	latencies atomic.Pointer[histogram] // made when a quantile is first asked for
}

// EarnHedge counts a call that could be hedged. The methods below need it first.
func (p *Pass) EarnHedge(now clock.Time) {
	p.enrol(now).hedging.allowance.add(hedgeEarning)
	p.controller.hedges.add(hedgeEarning)
}

// Quantile returns the latency that a share q of the host's answers stay under,
// or 0 until there have been enough.
func (p *Pass) Quantile(q float64) time.Duration {
	latencies := &p.host.hedging.latencies
	if latencies.Load() == nil {
		latencies.CompareAndSwap(nil, new(histogram))
	}
	return latencies.Load().quantile(q)
}

// Observe records how long an answer took, after Quantile.
func (p *Pass) Observe(took time.Duration) {
	if latencies := p.host.hedging.latencies.Load(); latencies != nil {
		latencies.add(took)
	}
}

// Fork returns a Pass for the hedge of the call's first attempt.
func (p *Pass) Fork() Pass {
	return Pass{controller: p.controller, name: p.name, key: p.key, host: p.host, gate: p.gate}
}

// TryHedge reports whether a hedge may start at once, and if so counts it.
func (p *Pass) TryHedge(now clock.Time) bool {
	if p.host.struggles(now) || p.gate.isSet() && !p.gate.tryPass(now) {
		return false
	}
	own := &p.host.hedging.allowance
	if !own.add(-hedgeCost) {
		return false
	}
	if !p.controller.hedges.add(-hedgeCost) {
		own.add(hedgeCost)
		return false
	}
	return true
}

// struggles takes the host's lock itself.
func (h *host) struggles(now clock.Time) bool {
	if h.calm.Load() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return now.Sub(h.lastEnd) <= patience && (h.failingSince != 0 || h.rationed(now) || min(h.retries.tokens, h.limited.tokens) < bucket/2)
}

// allowance holds credit, less the initial amount so that its zero is ready.
type allowance struct{ balance atomic.Int64 }

// add returns false, and changes nothing, if the credit would be overdrawn.
func (a *allowance) add(amount int64) bool {
	for {
		old := a.balance.Load()
		balance := min(old+amount, maxCredit-initialCredit)
		if balance < -initialCredit {
			return false
		}
		if balance == old || a.balance.CompareAndSwap(old, balance) {
			return true
		}
	}
}
