package failover

import (
	"net/url"
	"slices"
	"time"

	"github.com/httpretry/httpretry/internal/admission"
	"github.com/httpretry/httpretry/internal/clock"
)

// Route follows one call through a Group. It is for one goroutine, and may be copied.
// The zero Route leaves every attempt where the request says.
type Route struct {
	health *Health
	group  *Group
	write  bool // the request must not be repeated once it may have taken effect

	named, preferred int
	at               int  // the member of the latest attempt
	stays            bool // its answer was no reason to leave it
	pinned           bool // no answer is
	tried            set
	// heldUntil is when the wait that each member asked for ends. It is nil until one asks,
	// and copies of the Route never change it in place.
	heldUntil []clock.Time
}

type set uint64

func (s set) has(i int) bool { return s&(1<<i) != 0 }

// Route returns the Route of a request for u. It is the zero Route unless u is at a
// member of g.
func (h *Health) Route(g *Group, u *url.URL, write bool) Route {
	named := g.index(u)
	if named < 0 {
		return Route{}
	}
	return Route{health: h, group: g, write: write, named: named, preferred: named}
}

// Prefer puts the member with that host first, in place of the one that the request names.
func (r *Route) Prefer(host string) {
	if r.group == nil {
		return
	}
	if i := slices.IndexFunc(r.group.origins, func(o origin) bool { return o.host == host }); i >= 0 {
		r.preferred = i
	}
}

// Pin sends every attempt to the preferred member, whatever its health.
func (r *Route) Pin() { r.at, r.stays, r.pinned = r.preferred, true, true }

// Next chooses the member for an attempt. It returns its host, or "" for the one that
// the request names.
func (r *Route) Next(now clock.Time) string {
	if r.group == nil {
		return ""
	}
	if !r.stays {
		r.at = r.choose(now)
	}
	r.tried, r.stays = r.tried|1<<r.at, r.pinned
	if r.at == r.named {
		return ""
	}
	return r.group.origins[r.at].host
}

func (r *Route) choose(now clock.Time) int {
	first := r.tried == 0
	// A request that has failed once is not spent on a probe while there is a better way.
	if i := r.untried((*member).up); !first && i >= 0 {
		return i
	}
	if i := r.untried(func(m *member) bool { return m.up() || m.takeProbe(now, r.write) }); i >= 0 {
		return i
	}
	if first {
		return r.longestRested()
	}
	return r.inTurn(now)
}

// untried returns the first member that the call has not tried and that suits, or -1.
func (r *Route) untried(suits func(*member) bool) int {
	if !r.tried.has(r.preferred) && suits(r.member(r.preferred)) {
		return r.preferred
	}
	for i := range r.group.origins {
		if i != r.preferred && !r.tried.has(i) && suits(r.member(i)) {
			return i
		}
	}
	return -1
}

// longestRested returns the member that failed longest ago. With all of them down,
// first attempts then go round, and soon find the first to recover.
func (r *Route) longestRested() int {
	best := r.preferred
	for i := range r.group.origins {
		if r.member(i).failedAt() < r.member(best).failedAt() {
			best = i
		}
	}
	return best
}

// inTurn returns the next member in the round that is up, or else just the next. It
// passes over those whose wait has not ended.
func (r *Route) inTurn(now clock.Time) int {
	n := len(r.group.origins)
	for _, mustBeUp := range [...]bool{true, false} {
		for step := 1; step <= n; step++ {
			i := (r.at + step) % n
			if (r.heldUntil == nil || now >= r.heldUntil[i]) && (!mustBeUp || r.member(i).up()) {
				return i
			}
		}
	}
	return r.at
}

func (r *Route) member(i int) *member { return r.health.members.Get(r.group.origins[i].key) }

// MovesOn reports whether the next attempt goes to a fresh member, and so need not wait.
func (r *Route) MovesOn(now clock.Time) bool {
	return r.tried != 0 && !r.stays && r.untried(func(m *member) bool { return m.up() || m.due(now, r.write) }) >= 0
}

// LongestWait returns how long the next attempt need wait at most, whatever the member
// of the latest has asked for: another member may be ready sooner.
func (r *Route) LongestWait(now clock.Time) time.Duration {
	if r.stays || r.heldUntil == nil || r.heldUntil[r.at] <= max(now, slices.Min(r.heldUntil)) {
		return clock.Forever
	}
	return max(slices.Min(r.heldUntil).Sub(now), 0)
}

// Answered records that the member of the latest attempt is at work, whatever it said.
func (r *Route) Answered() admission.News {
	if r.tried == 0 {
		return admission.News{}
	}
	r.stays = true
	return r.member(r.at).answered()
}

// Failed records that the member of the latest attempt failed, and the wait that it
// asked for. harmless says that the attempt is sure to have taken no effect.
func (r *Route) Failed(now clock.Time, asked time.Duration, harmless bool) admission.News {
	if r.tried == 0 {
		return admission.News{}
	}
	if asked > 0 {
		r.hold(r.at, now.Add(asked))
	}
	o := &r.group.origins[r.at]
	return r.health.members.Obtain(o.key, now, func(m *member) { m.host = o.host }).failed(now, harmless)
}

func (r *Route) hold(i int, until clock.Time) {
	held := make([]clock.Time, len(r.group.origins))
	copy(held, r.heldUntil)
	held[i] = max(held[i], until)
	r.heldUntil = held
}

// Merge adds what a copy of the Route has learned.
func (r *Route) Merge(other *Route) {
	r.tried |= other.tried
	for i, until := range other.heldUntil {
		r.hold(i, until)
	}
}
