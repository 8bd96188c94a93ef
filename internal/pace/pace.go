// Package pace holds back the requests that share a rate limit until it
// resets, and then lets them go in order at a rate learned from the server.
package pace

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

const (
	// MaxHold keeps one absurd header from closing a key for good.
	MaxHold = 24 * time.Hour
	// lapseAfter with nobody made to wait, a key is no longer paced.
	lapseAfter = 10 * time.Second
	// window is how far back requests are counted on a key that is not paced.
	window = time.Second
	// catchUp is how late a timer may fire without the rate suffering.
	catchUp = 5 * time.Millisecond
)

// Pacer holds one client's limits. The zero Pacer is ready.
type Pacer struct{ limits table.Table[limit] }

// Gate is one request's handle on the limit of its key.
type Gate struct {
	pacer *Pacer
	key   table.Key
	*limit
}

// Gate returns the Gate for key.
func (p *Pacer) Gate(key string, now clock.Time) Gate {
	k := table.KeyOf(key)
	return Gate{p, k, p.limits.Obtain(k, now)}
}

// IsSet is false for the zero Gate.
func (g Gate) IsSet() bool { return g.limit != nil }

type limit struct {
	paced atomic.Bool
	// While the key is not paced, count requests have passed from since on.
	since, count atomic.Int64

	mu       sync.Mutex
	reset    clock.Time // nothing goes before this
	next     clock.Time // nor before this
	lastWait clock.Time
	meter    meter
	queue    queue
}

// TryPass reports whether a request may go at once. If not, it must Wait.
func (l *limit) TryPass(now clock.Time) bool {
	if l.paced.Load() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if len(l.queue) > 0 || now < l.opens() {
			return false
		}
		if l.paced.Load() && now.Sub(max(l.reset, l.lastWait)) < lapseAfter {
			l.grant(now)
			return true
		}
		l.paced.Store(false)
	}
	if now.Sub(clock.Time(l.since.Load())) > window {
		l.since.Store(int64(now))
		l.count.Store(0)
	}
	l.count.Add(1)
	return true
}

// Terms say when a request would rather fail than wait.
type Terms struct {
	Began   clock.Time    // of the call; earlier calls go first
	Limit   clock.Time    // it must go before this
	MaxHold time.Duration // the longest it waits for a reset
}

// Wait queues for a turn. It returns false as soon as it is plain that the
// terms cannot be met, with the time that was still to wait, or when the
// caller interrupts.
func (g Gate) Wait(terms Terms, interrupt clock.Interrupt) (ok bool, left time.Duration) {
	l, now := g.limit, clock.Now()
	w := &waiter{Terms: terms, wake: clock.NewSignal()}
	l.mu.Lock()
	defer l.mu.Unlock()
	if turn := l.queue.earliestTurn(w, max(now, l.opens()), l.meter.leastInterval(now)); turn >= terms.Limit {
		return false, turn.Sub(now)
	}
	l.queue.add(w)
	defer l.queue.leave(w)
	for l.fits(w, now) {
		l.lastWait = now
		until := terms.Limit
		if l.queue[0] == w {
			if until = l.opens(); now >= until {
				l.grant(now)
				return true, 0
			}
		}
		l.mu.Unlock()
		g.pacer.limits.Keep(g.key, now)
		waiting := interrupt.Wait(until, w.wake)
		now = clock.Now()
		l.mu.Lock()
		if !waiting {
			break
		}
	}
	return false, max(l.opens().Sub(now), 0)
}

// Hold records that the answer to a request sent at the given time closes the
// key for d. The request was either refused or the last to be accepted.
func (g Gate) Hold(sent, now clock.Time, d time.Duration, refused bool) {
	l, reset := g.limit, now.Add(min(d, MaxHold))
	g.pacer.limits.Keep(g.key, reset)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.paced.Swap(true) {
		l.meter = unpacedRun(clock.Time(l.since.Load()), now, int(l.count.Load()))
	}
	l.meter.limited(sent, refused)
	if reset <= l.reset {
		return
	}
	l.reset = reset
	for _, w := range l.queue {
		if !l.fits(w, now) {
			w.wake.Notify()
		}
	}
}

// Accepted records an answer that reported no limit.
func (l *limit) Accepted(sent clock.Time) {
	if l.paced.Load() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.meter.accepted(sent)
	}
}

// The methods below need l.mu.

func (l *limit) opens() clock.Time { return max(l.reset, l.next) }

func (l *limit) fits(w *waiter, now clock.Time) bool {
	return max(now, l.opens()) < w.Limit && l.reset.Sub(now) <= w.MaxHold
}

func (l *limit) grant(now clock.Time) {
	l.next = max(l.opens(), now.Add(-catchUp)).Add(l.meter.send(now, l.reset))
}
