package admission

import (
	"iter"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

// newsGap is the least time between two outages that are told of, so that a host that
// flaps cannot fill a log.
const newsGap = 10 * time.Second

// News is a change in a host's health. Each is given to one call. The zero News is none.
type News struct {
	WentDown, Recovered bool
	Outage              time.Duration // how long it has been failing
}

// told is what was last said of a host.
type told struct {
	down  bool
	since clock.Time // the start of that outage
	next  clock.Time // the earliest that another may be told of
}

// news returns what is still to be told, after an outcome of the given kind.
func (h *host) news(kind Kind, now clock.Time) News {
	switch {
	case h.down && !h.told.down && now >= h.told.next:
		h.told = told{down: true, since: h.failingSince, next: now.Add(newsGap)}
		return News{WentDown: true, Outage: now.Sub(h.told.since)}
	case !h.down && h.told.down && kind == Succeeded:
		h.told.down = false
		return News{Recovered: true, Outage: now.Sub(h.told.since)}
	}
	return News{}
}

// Status is the state of a host.
type Status struct {
	Host   string
	Down   bool
	Queued int // calls that wait for a token or for Pace
}

// Troubles yields the hosts that are failing or have calls waiting.
func (c *Controller) Troubles(now clock.Time) iter.Seq[Status] {
	return func(yield func(Status) bool) {
		for h := range c.hosts.All() {
			if s, troubled := h.status(now); troubled && !yield(s) {
				return
			}
		}
	}
}

// status takes the host's lock itself.
func (h *host) status(now clock.Time) (s Status, troubled bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	current := h.failing > 0 || now.Sub(h.lastEnd) <= patience
	s = Status{Host: h.name, Down: h.down && current, Queued: int(h.queued.Load())}
	return s, s.Queued > 0 || h.failing > 0 || h.failingSince != 0 && current
}
