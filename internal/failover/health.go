package failover

import (
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/admission"
	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

const (
	// downAt is how many failures in a row mark a member down.
	downAt = 2
	// One request probes a member that is down, after a gap that doubles within these.
	minProbeGap, maxProbeGap = time.Second, 8 * time.Second
	// writeDelay keeps a write, which could not be repeated, from being the probe as long
	// as there are other requests to do it.
	writeDelay = 10 * time.Second
	// knownFor is how long a member is reported as down with no new evidence.
	knownFor = 30 * time.Second
)

// Health is what one client knows of the members of its groups. The zero Health is ready.
type Health struct {
	members table.Table[member] // those that have ever failed
}

type member struct {
	host     string
	failures atomic.Int32 // in a row, up to downAt; written under mu

	mu           sync.Mutex
	since, last  clock.Time // the first and latest of those failures
	gap          time.Duration
	probeAt      clock.Time
	safeForWrite bool // the latest failure was sure to have taken no effect
}

// up takes a nil member for one that has never failed.
func (m *member) up() bool { return m == nil || m.failures.Load() < downAt }

// failedAt takes a nil member too, as one may be evicted at any time.
func (m *member) failedAt() clock.Time {
	if m == nil {
		return 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last
}

// dueAt needs m.mu.
func (m *member) dueAt(write bool) clock.Time {
	if write && !m.safeForWrite {
		return m.probeAt.Add(writeDelay)
	}
	return m.probeAt
}

// due reports whether a request could probe m now.
func (m *member) due(now clock.Time, write bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return now >= m.dueAt(write)
}

// takeProbe is like due, and puts off the next probe.
func (m *member) takeProbe(now clock.Time, write bool) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if now < m.dueAt(write) {
		return false
	}
	m.gap = min(2*m.gap, maxProbeGap)
	m.probeAt = now.Add(m.gap)
	return true
}

func (m *member) failed(now clock.Time, harmless bool) admission.News {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.last, m.safeForWrite = now, harmless
	if !m.up() {
		return admission.News{}
	}
	if m.failures.Load() == 0 {
		m.since = now
	}
	m.gap, m.probeAt = minProbeGap, now.Add(minProbeGap)
	m.failures.Add(1)
	return admission.News{WentDown: !m.up(), Outage: now.Sub(m.since)}
}

// answered takes a nil member too.
func (m *member) answered() admission.News {
	if m == nil || m.failures.Load() == 0 {
		return admission.News{}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	news := admission.News{Recovered: !m.up(), Outage: clock.Now().Sub(m.since)}
	m.failures.Store(0)
	return news
}

// Down yields the hosts of the members that are down.
func (h *Health) Down(now clock.Time) iter.Seq[string] {
	return func(yield func(string) bool) {
		for m := range h.members.All() {
			m.mu.Lock()
			down := !m.up() && now.Sub(m.last) <= knownFor
			m.mu.Unlock()
			if down && !yield(m.host) {
				return
			}
		}
	}
}
