package httpretry

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/httpretry/httpretry/internal/clock"
)

// Stats is what a [Transport] has done since it was made, and what troubles it now.
type Stats struct {
	// Retries, Hedges and Resumes count the attempts of each kind that were sent.
	Retries, Hedges, Resumes uint64
	// GiveUps counts the events that [OnGiveUp] sees.
	GiveUps uint64
	// Hosts are those that are failing or have requests waiting, in order of name.
	Hosts []HostStats
}

// HostStats is the state of one host.
type HostStats struct {
	// Host is as in the URL.
	Host string
	// Down is set once every attempt for half a second has failed or, for a member of
	// a [Failover] group, two in a row.
	Down bool
	// Queued counts the requests that wait for the [Budget] or are held by [Pace].
	Queued int
}

// Stats is safe to call at any time, as often as metrics are collected. Transports that
// wrap one another directly have the same Stats.
func (t *Transport) Stats() Stats {
	t.ready()
	now, hosts := clock.Now(), map[string]HostStats{}
	add := func(name string, down bool, queued int) {
		hosts[name] = HostStats{Host: name, Down: down || hosts[name].Down, Queued: queued + hosts[name].Queued}
	}
	for s := range t.core.admission.Troubles(now) {
		add(s.Host, s.Down, s.Queued)
	}
	for name := range t.core.members.Down(now) {
		add(name, true, 0)
	}
	c := &t.core.counts
	return Stats{
		Retries: c.retries.Load(), Hedges: c.hedges.Load(), Resumes: c.resumes.Load(), GiveUps: c.giveUps.Load(),
		Hosts: slices.SortedFunc(maps.Values(hosts), func(a, b HostStats) int { return strings.Compare(a.Host, b.Host) }),
	}
}

// counts are the totals in Stats. A first attempt touches none of them.
type counts struct{ retries, hedges, resumes, giveUps atomic.Uint64 }

// add counts an attempt that is being sent.
func (c *counts) add(a *attempt, resuming bool) {
	switch {
	case resuming:
		c.resumes.Add(1)
	case a.hedge:
		c.hedges.Add(1)
	case a.number > 1:
		c.retries.Add(1)
	}
}
