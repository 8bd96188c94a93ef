// Package hedge decides when a second attempt may race a slow one.
package hedge

import (
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

// Credit is counted in thousandths of a hedge.
const (
	cost = 1000
	// Each request earns 7.5% of a hedge. That leaves room under 10% for the
	// credit that a client starts with or has saved.
	earning = 75
	// initial lets a new client hedge at all.
	initial = 3 * cost
	// maxCredit absorbs the chance clusters of slow answers.
	maxCredit = 10 * cost
)

// Hedger holds the state of one client's hosts. The zero Hedger is ready.
type Hedger struct {
	hosts table.Table[Host]
	all   allowance // so that many hosts cannot each spend their initial credit
}

// Host is the state of one host.
type Host struct {
	allowance allowance
	latencies atomic.Pointer[histogram] // made when a quantile is first asked for
}

// Begin counts a request that could be hedged, and returns its host.
func (h *Hedger) Begin(key table.Key, now clock.Time) *Host {
	host := h.hosts.Obtain(key, now)
	host.allowance.add(earning)
	h.all.add(earning)
	return host
}

// Spend reports whether a hedge may be sent to host, and if so counts it.
func (h *Hedger) Spend(host *Host) bool {
	if !host.allowance.add(-cost) {
		return false
	}
	if !h.all.add(-cost) {
		host.allowance.add(cost)
		return false
	}
	return true
}

// Quantile returns the latency that a share q of the host's answers stay under,
// or 0 until there have been enough.
func (h *Host) Quantile(q float64) time.Duration {
	if h.latencies.Load() == nil {
		h.latencies.CompareAndSwap(nil, new(histogram))
	}
	return h.latencies.Load().quantile(q)
}

// Observe records how long an answer took, if Quantile is in use.
func (h *Host) Observe(took time.Duration) {
	if l := h.latencies.Load(); l != nil {
		l.add(took)
	}
}

// allowance holds credit, less the initial amount so that its zero is ready.
type allowance struct{ balance atomic.Int64 }

// add returns false, and changes nothing, if the credit would be overdrawn.
func (a *allowance) add(amount int64) bool {
	for {
		old := a.balance.Load()
		balance := min(old+amount, maxCredit-initial)
		if balance < -initial {
			return false
		}
		if balance == old || a.balance.CompareAndSwap(old, balance) {
			return true
		}
	}
}
