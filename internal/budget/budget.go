// Package budget decides when a retry may go to a failing host.
//
// Retries are not refused but queued. First attempts, which are never delayed,
// probe the host, and their successes release the queue as fast as the host
// takes it. The package knows nothing of any protocol.
package budget

import (
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

const (
	// shortPatience is how long a request may queue, in all, for a host that
	// is up. Its failure is then probably its own, and waiting will not help.
	shortPatience = 500 * time.Millisecond
	// longPatience applies once the host is down or has asked for a wait. It
	// covers a restart or a failover.
	longPatience = 10 * time.Second
	// aftermath is how long after a host was last down a failure still counts
	// as part of that outage.
	aftermath = time.Second
	// maxQueue is the length beyond which a request gets no patience, so
	// that the budget keeps a bounded number of callers waiting.
	maxQueue = 20_000
)

// Budget holds the state of one client's hosts. The zero Budget is ready.
type Budget struct {
	hosts   table.Table[host] // those that have failed
	healthy baselines         // the usual latency of the others
}

// Succeeded records a first attempt that began at start and has just succeeded.
// For a healthy host it takes no lock and does not allocate.
func (b *Budget) Succeeded(key table.Key, start clock.Time) {
	switch h := b.hosts.Get(key); {
	case h == nil:
		b.healthy.observe(key, start)
	case h.calm.Load():
		h.usual.observe(start)
	default:
		now := clock.Now()
		h.mu.Lock()
		h.succeeded(start, now, false)
		h.unlock(now)
	}
}

// Failing reports whether a host has recent failures or a depleted budget.
func (b *Budget) Failing(key table.Key) bool {
	h := b.hosts.Get(key)
	if h == nil || h.calm.Load() {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.strikes > 0 || h.tokens <= reserve || h.queue.len > 0
}

// A Ticket follows one request from its first failure. It is for one goroutine.
type Ticket struct {
	budget *Budget
	key    table.Key
	host   *host
	path   string
	opened clock.Time

	queued   time.Duration
	slow     bool // the last attempt failed slowly
	retrying bool // the attempt under way, or the one that last failed, is a retry
	hasSlot  bool // the attempt under way holds a place in the window
}

// Open starts a Ticket for a request to path on a host. It must be closed.
func (b *Budget) Open(key table.Key, path string, now clock.Time) Ticket {
	h := b.hosts.Obtain(key, now)
	h.mu.Lock()
	if h.lastEnd == 0 {
		b.healthy.copyTo(key, &h.usual)
	}
	h.open(now)
	h.mu.Unlock()
	return Ticket{budget: b, key: key, host: h, path: path, opened: now}
}

// IsOpen is false for the zero Ticket and after Close.
func (t *Ticket) IsOpen() bool { return t.host != nil }

// Failed records that the attempt that began at start has failed.
func (t *Ticket) Failed(start, now clock.Time, timedOut bool) {
	h := t.lock()
	t.slow = h.failed(now.Sub(start), now, t.retrying, timedOut)
	if t.retrying && h.queue.len > 0 {
		h.queue.demote(routeOf(t.path))
	}
	h.unlock(now)
}

// Succeeded records that the attempt that began at start has succeeded, and
// closes the Ticket.
func (t *Ticket) Succeeded(start, now clock.Time) {
	t.lock().succeeded(start, now, t.retrying)
	t.closeAndUnlock(now)
}

// Yield gives back the place in the window, if the request holds one.
func (t *Ticket) Yield() {
	if t.hasSlot {
		t.lock().unlock(clock.Now())
	}
}

// Close ends the request. Closing twice, or the zero Ticket, does nothing.
func (t *Ticket) Close() {
	if t.host != nil {
		t.lock()
		t.closeAndUnlock(clock.Now())
	}
}

func (t *Ticket) closeAndUnlock(now clock.Time) {
	t.host.tickets--
	t.host.unlock(now)
	t.host = nil
}

// lock locks the host at the end of an attempt, and frees the attempt's place.
func (t *Ticket) lock() *host {
	h := t.host
	h.mu.Lock()
	if t.hasSlot {
		t.hasSlot = false
		h.inFlight--
	}
	return h
}

// TryAdmit reports whether a retry may go at once. If not, it must Wait.
func (t *Ticket) TryAdmit() bool {
	if t.slow || !t.host.ample.Load() {
		return false
	}
	t.retrying = true
	return true
}

// Terms bound a wait in the queue.
type Terms struct {
	Invited  bool       // the server named a wait, so it expects to recover
	Last     bool       // the request has no attempt after this one
	Schedule clock.Time // when the caller's own delays would run out; outranks patience
	Limit    clock.Time // outranks everything
}

// Wait queues for a place in the window. It returns false if the terms ran out
// or the caller interrupted.
func (t *Ticket) Wait(terms Terms, interrupt clock.Interrupt) bool {
	h, began := t.host, clock.Now()
	w := &waiter{wake: clock.NewSignal(), lastChance: terms.Last && t.retrying}
	h.mu.Lock()
	crowded := h.queue.len >= maxQueue
	h.queue.push(w, routeOf(t.path), t.retrying)
	h.release(began)

	now := began
	for waiting := true; waiting && !w.admitted; {
		// Patience grows if the host goes down meanwhile.
		until := terms.Schedule
		if !crowded {
			until = max(until, began.Add(t.patience(terms.Invited)-t.queued))
		}
		if until = min(until, terms.Limit); now >= until {
			break
		}
		h.mu.Unlock()
		t.budget.hosts.Keep(t.key, until)
		waiting = interrupt.Wait(until, w.wake)
		now = clock.Now()
		h.mu.Lock()
	}
	if t.hasSlot = w.admitted; !w.admitted {
		h.queue.remove(w)
	}
	h.unlock(now)
	t.queued += now.Sub(began)
	t.retrying = true
	return t.hasSlot
}

// patience needs the host's lock.
func (t *Ticket) patience(invited bool) time.Duration {
	if invited || t.host.down() || t.opened.Sub(t.host.lastDown) <= aftermath {
		return longPatience
	}
	return shortPatience
}
