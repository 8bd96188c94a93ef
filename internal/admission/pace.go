package admission

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

const (
	// maxHold keeps one absurd header from closing a key for good.
	maxHold = 24 * time.Hour
	// lapseAfter with nobody made to wait, a key is no longer paced.
	lapseAfter = 10 * time.Second
	// window is how far back requests are counted on a key that is not paced.
	window = time.Second
	// catchUp is how late a timer may fire without the rate suffering.
	catchUp = 5 * time.Millisecond

	// A refusal with a wait of at most strayWait may be a stray: noise, or the doing of
	// another client. It leaves the key open if enough requests have been accepted
	// since the last few. Credit for strays is counted in thousandths of one.
	strayWait      = 2 * time.Second
	strayCost      = 1000
	maxStrayCredit = 4 * strayCost
)

// gate is one call's handle on the limit of its key.
type gate struct {
	limits *table.Table[limit]
	key    table.Key
	*limit
	held bool // the call's last attempt was refused, and closed the key
}

// Pace makes the call share a rate limit with the others of that key.
func (p *Pass) Pace(key string, now clock.Time) {
	limits, k := &p.controller.limits, table.KeyOf(key)
	p.gate = gate{limits: limits, key: k, limit: limits.Obtain(k, now, nil)}
}

// Paced reports whether Pace has been called.
func (p *Pass) Paced() bool { return p.gate.isSet() }

// Holds reports whether Wait will see to a wait of d that the server asked for.
func (p *Pass) Holds(d time.Duration) bool { return p.gate.held && d <= maxHold }

func (g *gate) isSet() bool { return g.limit != nil }

// limit is the state of one key.
type limit struct {
	paced atomic.Bool // the key has been closed, and calls have had to wait since
	// While the key is not paced, count requests have passed from since on.
	since, count atomic.Int64
	strayCredit  atomic.Int64 // earned by accepted requests

	mu       sync.Mutex // guards the rest
	reset    clock.Time // nothing goes before this
	next     clock.Time // nor before this
	lastWait clock.Time // when a call last waited
	meter    meter
	line     line
}

// tryPass reports whether a request may go at once. If not, it must wait.
func (l *limit) tryPass(now clock.Time) bool {
	if l.paced.Load() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.line.len() > 0 || now < l.opens() {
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

// wait queues for a turn, oldest call first, so that a retry keeps its place. It
// returns false as soon as it is plain that the terms cannot be met, with the time
// that was still to wait, or when the caller interrupts.
func (g *gate) wait(terms Terms, interrupt clock.Interrupt) (ok bool, left time.Duration) {
	l, now, limit := g.limit, clock.Now(), min(terms.Deadline, terms.Cutoff)
	l.mu.Lock()
	defer l.mu.Unlock()
	if turn := l.earliestTurn(terms.Began, now); turn >= limit {
		return false, turn.Sub(now)
	}
	w := l.line.join(terms.Began, terms)
	defer func() {
		l.line.leave(w)
		l.line.wakeBy(0)
	}()
	for l.fits(w, now) {
		l.lastWait, w.until = now, limit
		if l.line.head() == w {
			w.until = l.opens()
			if now >= w.until {
				l.grant(now)
				return true, 0
			}
		}
		until := w.until
		l.mu.Unlock()
		g.limits.Keep(g.key, now)
		waiting := interrupt.Wait(until, w.wake)
		now = clock.Now()
		l.mu.Lock()
		if !waiting {
			break
		}
	}
	return false, max(l.opens().Sub(now), 0)
}

// report tells the key how an attempt ended.
func (g *gate) report(o *Outcome) {
	refused := o.Kind == Limited
	g.held = false
	switch {
	case refused && !o.Exhausted && o.Hold <= strayWait && g.spendStrayCredit():
		g.stray(o.Start)
	case refused || o.Hold > 0:
		g.hold(o.Start, min(o.Hold, maxHold), refused)
		g.held = refused
	case o.Kind == Succeeded:
		g.accepted(o.Start)
	}
}

func (l *limit) spendStrayCredit() bool {
	if l.strayCredit.Add(-strayCost) >= 0 {
		return true
	}
	l.strayCredit.Add(strayCost)
	return false
}

func (l *limit) stray(sent clock.Time) {
	if l.paced.Load() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.meter.stray(sent)
	}
}

// hold records that the answer to a request sent at the given time asks to close the
// key for d. The request was either refused or the last to be accepted.
func (g *gate) hold(sent clock.Time, d time.Duration, refused bool) {
	l, now := g.limit, clock.Now()
	reset := now.Add(d)
	g.limits.Keep(g.key, reset)
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.paced.Swap(true) {
		l.meter = unpacedRun(clock.Time(l.since.Load()), now, int(l.count.Load()))
	}
	l.meter.limited(sent, refused)
	if reset > l.reset {
		l.reset = reset
		for _, w := range l.line.waiters {
			if !l.fits(w, now) {
				w.wake.Notify()
			}
		}
	}
}

// accepted records an answer that reported no limit.
func (l *limit) accepted(sent clock.Time) {
	tolerance := searchTolerance
	if l.paced.Load() {
		l.mu.Lock()
		defer l.mu.Unlock()
		tolerance = l.meter.accepted(sent)
	}
	if l.strayCredit.Load() < maxStrayCredit {
		l.strayCredit.Add(int64(tolerance * strayCost))
	}
}

// The methods below need l.mu.

func (l *limit) opens() clock.Time { return max(l.reset, l.next) }

// earliestTurn is the soonest that a call could go. Only a new one is known to be last.
func (l *limit) earliestTurn(began, now clock.Time) clock.Time {
	opens, waiting := max(now, l.opens()), l.line.len()
	if waiting == 0 || began < l.line.waiters[waiting-1].rank {
		return opens
	}
	return opens.Add(clock.Scale(float64(waiting), l.meter.leastInterval(now)))
}

func (l *limit) fits(w *waiter, now clock.Time) bool {
	return max(now, l.opens()) < min(w.terms.Deadline, w.terms.Cutoff) && l.reset.Sub(now) <= w.terms.MaxHold
}

func (l *limit) grant(now clock.Time) {
	l.next = max(l.opens(), now.Add(-catchUp)).Add(l.meter.send(now, l.reset))
}
