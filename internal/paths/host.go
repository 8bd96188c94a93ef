package paths

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

const (
	// grace is the time that other attempts have to lift a doubt, before a first attempt
	// acts on it. A retry has had its backoff.
	grace = 100 * time.Millisecond
	// certainStreak failures in a row need no grace.
	certainStreak = 8
	// maxRecords bounds the records of a host. Nothing tells when a connection closes.
	maxRecords = 256
)

// host is the evidence about the paths to one host.
type host struct {
	until atomic.Int64         // attempts are traced until then
	pool  atomic.Pointer[pool] // where the host has moved; nil for the base

	mu        sync.Mutex
	spare     *pool
	nextTrial clock.Time // when another attempt may try the spare
	tokens    tokens
	episode
}

// episode is what is forgotten once a host has been well for a while.
type episode struct {
	era       int        // how often the user's pool has been left
	streak    int        // failures in a row
	worked    clock.Time // the last success
	passed    clock.Time // the last success on a connection that had just failed
	doubt     doubt
	records   map[table.Key]record
	addresses addresses

	staleBefore clock.Time // connections that have been idle since before are skipped
	closeNext   bool       // a condemned connection is in use by requests that cannot skip it
}

// doubt is the case against the pool that a host uses. It is zero if there is none.
type doubt struct {
	since  clock.Time
	lost   bool // an attempt got no answer, so idle connections may be dead
	shared bool // the connection may be one of HTTP/2, which only Close retires
}

// record is kept of a connection whose last attempt failed.
type record struct {
	strikes   int
	condemned bool
}

func (h *host) troubled(now clock.Time) bool { return now < clock.Time(h.until.Load()) }

// choosePool returns the pool for an attempt, when the base is ours. Most attempts stay
// where they are, since they may lift the doubt, and since each that waits for the spare's
// first connection dials. But no retry returns to connections that may be dead.
func (h *host) choosePool(a Attempt, open func() *pool) *pool {
	h.mu.Lock()
	defer h.mu.Unlock()
	trial := h.doubt.since != 0 && a.Start >= h.nextTrial || h.doubt.lost && a.Retry
	if !trial && !a.Hedge {
		return h.pool.Load().ifOpen()
	}
	if h.spare.ifOpen() == nil {
		if !h.tokens.available(a.Start) {
			return h.pool.Load().ifOpen()
		}
		h.tokens.spend(a.Start)
		h.spare = open()
	}
	h.nextTrial = a.Start.Add(grace)
	return h.spare
}

// plan is what an attempt does, besides skipping connections.
type plan struct {
	era       int
	close     bool // it carries Request.Close
	closeIdle bool // it first closes the base's idle connections
}

func (h *host) plan(a Attempt, usersPool bool) plan {
	h.mu.Lock()
	defer h.mu.Unlock()
	p := plan{era: h.era}
	if h.closeNext && !a.Resendable {
		p.close, h.closeNext = true, false
	}
	d := h.doubt
	ripe := a.Retry || a.Hedge || a.Start.Sub(d.since) >= grace || h.streak >= certainStreak
	if !usersPool || d.since == 0 || !ripe || !h.tokens.available(a.Start) {
		return p
	}
	h.tokens.spend(a.Start)
	h.era, h.doubt, h.staleBefore = h.era+1, doubt{}, clock.Now()
	p.close = p.close || d.shared || !a.Resendable && !d.lost
	p.closeIdle = !a.Resendable && d.lost
	if !p.close { // with Close, it is the last on the old connection
		p.era = h.era
	}
	return p
}

// shuns reports whether a connection is to be skipped. It needs the lock.
func (h *host) shuns(c connection) bool {
	return c.reused && (h.records[c.key].condemned || c.idleSince != 0 && c.idleSince < h.staleBefore)
}

// current reports whether t took the path that the host still uses. It needs the lock.
func (h *host) current(t *Trip) bool {
	if t.pool != h.pool.Load().ifOpen() {
		return false
	}
	if t.trace == nil {
		return h.era == 0 || t.stalled
	}
	return t.trace.plan.era == h.era
}

func (h *host) onSpare(t *Trip) bool { return t.pool != nil && t.pool == h.spare }

func (h *host) succeed(t *Trip, now clock.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if t.trace != nil {
		if t.trace.overdue {
			return
		}
		h.addresses.clear(t.trace.address)
		if h.records[t.trace.conn.key].strikes > 0 {
			h.passed = now
			delete(h.records, t.trace.conn.key)
		}
	}
	h.tokens.speedUp(now)
	if h.onSpare(t) && h.doubt.since != 0 {
		h.pool.Swap(h.spare).retire()
		h.spare, h.nextTrial = nil, 0
	}
	if h.current(t) {
		h.streak, h.worked, h.doubt = 0, now, doubt{}
	}
}

func (h *host) fail(t *Trip, o Outcome, now clock.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	first := !h.troubled(now)
	if first {
		h.episode = episode{}
	}
	h.until.Store(int64(now.Add(memory)))
	if t.trace != nil {
		t.trace.overdue = o == Overdue
		h.addresses.blame(t.trace.address, now)
	} else if first || t.stalled {
		h.addresses.blameLast = true
	}
	switch {
	case h.onSpare(t):
		h.dropSpare()
	case !h.current(t), t.trace != nil && t.trace.conn.key == 0:
		// The path has been left already, or the attempt had no connection to blame.
	case o.lost():
		h.lose(t, o, now)
	default:
		h.streak++
		h.strike(t.trace, o, now)
	}
}

// lose weighs an attempt that got no answer. If others have had one since it began, it
// was only a slow call.
func (h *host) lose(t *Trip, o Outcome, now clock.Time) {
	http1 := t.trace != nil && t.trace.http1
	if h.worked < t.start && (!http1 || t.trace.conn.reused) {
		if h.doubt.since == 0 {
			h.dropSpare() // it has been idle too
		}
		h.streak++
		h.raise(doubt{now, true, !http1 && o == Silent})
	}
	if t.trace != nil && !http1 { // HTTP/1 has closed the connection
		h.strike(t.trace, o, now)
	}
}

// strike counts a failure against a connection that is still open. t is nil if the
// attempt was not traced.
func (h *host) strike(t *trace, o Outcome, now clock.Time) {
	limit := 2
	if now.Sub(h.passed) < memory { // this host's failures pass by themselves
		limit = 3
	}
	var r record
	if t != nil {
		r = h.records[t.conn.key]
		r.strikes++
	}
	switch {
	case max(r.strikes, h.streak) < limit && o != Misdirected:
	case t == nil || !t.http1:
		h.raise(doubt{since: now, shared: true})
	case h.streak > limit: // more is wrong than one connection
		h.raise(doubt{since: now})
	case r.condemned: // by an earlier attempt
	case r.strikes > max(limit, h.streak) && now.Sub(h.passed) > time.Second:
		// It always fails while others work, so this is neither an outage nor overload.
		r.condemned = true
	case h.tokens.available(now):
		h.tokens.spend(now)
		r.condemned = true
	}
	if t == nil {
		return
	}
	h.closeNext = h.closeNext || r.condemned && !t.resendable
	if h.records == nil || len(h.records) >= maxRecords {
		h.records = map[table.Key]record{}
	}
	h.records[t.conn.key] = r
}

// raise adds d to the doubt.
func (h *host) raise(d doubt) {
	if h.doubt.since != 0 {
		d = doubt{h.doubt.since, d.lost || h.doubt.lost, d.shared || h.doubt.shared}
	}
	h.doubt = d
}

func (h *host) dropSpare() {
	h.spare.retire()
	h.spare, h.nextTrial = nil, 0
}
