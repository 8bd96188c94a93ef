package admission

import (
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

const (
	// patience is how long a request waits for a host. It covers a restart or a failover.
	patience = 15 * time.Second
	// limitedPatience covers a limit that is counted by the minute.
	limitedPatience = time.Minute
	// handlerPatience is the age from which an outage no longer holds up a server's
	// handlers, which it needs for its other work.
	handlerPatience = 10 * time.Second
	// afterRecovery is the time that a request gets to finish once its host is back.
	afterRecovery = 6 * time.Second
	// However short its waits, a request makes at most this many attempts in one patience.
	mostAttempts, mostLimitedAttempts = 14, 32
	// moreAttempts are owed each time that a failure seems to be the host's.
	moreAttempts = 3
	// troubledFor is how long a failure is remembered for Troubled.
	troubledFor = 30 * time.Second
	// maxWaiting is the length of a line beyond which a request gets no patience.
	maxWaiting = 20_000
)

// Pass follows one call. It is for one goroutine, and must be closed.
type Pass struct {
	controller *Controller
	name       string
	key        table.Key
	host       *host // nil while the host has no record
	budgeted   bool
	gate       gate   // unset without Pace
	flight     flight // the attempt under way, if the host was not calm
	follows    giveUp // that the first attempt was the next to start after
	sampled    bool   // the attempt under way is a sample of the host's latency

	// The rest is set from the first failure on.
	failing          bool       // the host counts the call
	firstSent, first clock.Time // of that attempt, and its end
	last             Kind       // of the latest attempt
	failures         int
	inAttempts       time.Duration // what the failures took
	waited           bool          // in line, before the last attempt
	owed             int           // attempts, whatever the policy's count
	extended         bool          // it has had an attempt that it was owed
	spent            bool          // its last failure used up the policy's count
}

// Open readies the zero Pass for a call to a host. Hosts that are given the same key
// count as one. If budgeted is unset, the call's retries never wait for the host.
func (p *Pass) Open(c *Controller, host string, key table.Key, budgeted bool) {
	p.controller, p.name, p.key, p.host, p.budgeted = c, host, key, c.hosts.Get(key), budgeted
}

// Troubled reports whether the host has failed in the last half minute.
func (p *Pass) Troubled(now clock.Time) bool {
	return p.host != nil && now.Sub(clock.Time(p.host.failedAt.Load())) < troubledFor
}

// TryAdmit reports whether an attempt may start at once. If not, the call must Wait.
func (p *Pass) TryAdmit(now clock.Time) bool {
	if p.gate.isSet() && (p.needsToken() || !p.gate.tryPass(now)) {
		return false
	}
	h := p.host
	if h == nil {
		p.sampled = claim(&p.controller.enrolAt, now, enrolEvery)
		return true
	}
	p.sampled = claim(&h.sampleAt, now, sampleEvery)
	if !p.failing && h.calm.Load() {
		return true
	}
	h.mu.Lock()
	defer h.unlock(now)
	if p.needsToken() && !p.takeToken(now) {
		return false
	}
	p.launch(now)
	return true
}

// launch tells the host that an attempt starts. It needs the host's lock.
func (p *Pass) launch(now clock.Time) {
	h := p.host
	p.flight = h.flights.add(now)
	if !p.failing {
		p.follows, h.gaveUp = h.gaveUp, noGiveUp
	}
}

// needsToken reports whether the next attempt is a retry that the budget decides.
func (p *Pass) needsToken() bool {
	return p.failing && p.budgeted && p.last != Inconclusive && (p.last != Limited || !p.gate.isSet())
}

func (p *Pass) queue() *queue {
	if p.last == Limited {
		return &p.host.limited
	}
	return &p.host.retries
}

// takeToken needs the host's lock. A few requests cannot make a storm, so they need no
// token: a lone one, or up to a bucketful whose errors may be their own.
func (p *Pass) takeToken(now clock.Time) bool {
	h, q := p.host, p.queue()
	few := h.failing == 1 || h.failing <= bucket && (p.last == Erred || p.last == Pending)
	return few && !h.rationed(now) || q.len() == 0 && h.take(q, now)
}

// Wait blocks until an attempt may start, the terms run out or the caller interrupts.
// With LimitClosed comes the time that was still to wait.
func (p *Pass) Wait(terms Terms, interrupt clock.Interrupt) (Answer, time.Duration) {
	if !p.failing {
		p.enrol(clock.Now())
	}
	p.host.queued.Add(1)
	defer p.host.queued.Add(-1)
	if p.needsToken() && !p.awaitToken(terms, interrupt) {
		return HostFailing, 0
	}
	if p.gate.isSet() && !p.gate.tryPass(clock.Now()) {
		if ok, left := p.gate.wait(terms, interrupt); !ok {
			return LimitClosed, left
		}
	}
	h, now := p.host, clock.Now()
	h.mu.Lock()
	defer h.unlock(now)
	p.launch(now)
	return Admitted, 0
}

// awaitToken waits in line, and reports whether the retry may go.
func (p *Pass) awaitToken(terms Terms, interrupt clock.Interrupt) bool {
	h, q, now := p.host, p.queue(), clock.Now()
	h.mu.Lock()
	defer func() { h.unlock(now) }()
	if p.takeToken(now) {
		return true
	}
	limit := terms.Cutoff - 1
	if terms.Deadline != clock.Never { // leave time for the attempt, or to read the last response
		limit = min(limit, terms.Deadline-(terms.Deadline-now)/10)
	}
	rank, crowded := now, q.len() >= maxWaiting
	if p.last == Limited {
		rank = terms.Began
	}
	w := q.join(rank, terms)
	p.waited = true
	for !w.left() {
		end := terms.Began.Add(p.inAttempts).Add(terms.Schedule)
		if !crowded {
			end = max(end, p.horizon(terms, now).Add(p.inAttempts))
		}
		w.until = min(end, limit)
		if now >= w.until {
			q.leave(w)
			return !crowded && p.goesAnyway(now)
		}
		p.controller.hosts.Keep(p.key, w.until)
		if q.head() == w {
			w.until = min(w.until, h.nextRelease(q, now))
		}
		until := w.until
		h.mu.Unlock()
		waiting := interrupt.Wait(until, w.wake)
		now = clock.Now()
		h.mu.Lock()
		if !waiting && !w.left() {
			q.leave(w)
			return false
		}
		h.release(now)
	}
	return true
}

// goesAnyway reports whether a retry that has waited all it can is better sent than lost.
// It needs the host's lock.
func (p *Pass) goesAnyway(now clock.Time) bool {
	h := p.host
	return p.last != Limited && (!h.down && !h.rationed(now) || h.failing == 1)
}

// horizon is when the call stops waiting for its host. It needs the host's lock.
func (p *Pass) horizon(terms Terms, now clock.Time) clock.Time {
	h, usual := p.host, p.first.Add(patience)
	switch {
	case terms.UntilCutoff:
		return terms.Cutoff
	case p.last == Limited:
		return p.first.Add(limitedPatience)
	case terms.InHandler && h.failingSince != 0:
		return min(h.failingSince, p.firstSent).Add(handlerPatience)
	case h.recovered > p.first && !h.down && !h.rationed(now):
		return max(usual, min(usual, h.recovered).Add(afterRecovery).Add(p.inAttempts))
	}
	return usual
}

// Extension returns the time until which the call may make an attempt beyond its
// policy's count. It is zero if none is owed.
func (p *Pass) Extension(terms Terms) clock.Time {
	most, period := mostAttempts, patience
	if p.last == Limited {
		most, period = mostLimitedAttempts, limitedPatience
	}
	if terms.UntilCutoff {
		most *= 1 + int(min(terms.Cutoff.Sub(terms.Began)/period, 1<<20))
	}
	if p.owed <= 0 || p.failures >= most {
		return 0
	}
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	return p.horizon(terms, clock.Now())
}

// Report records how the attempt that was admitted last has ended.
func (p *Pass) Report(o *Outcome) News {
	if p.gate.isSet() {
		p.gate.report(o)
	}
	failed := o.Kind > Succeeded && !o.Final
	h := p.host
	if !failed && p.flight == 0 && (h == nil || h.calm.Load()) {
		if o.Kind == Succeeded && p.sampled {
			p.sample(o.Start)
		}
		return News{}
	}
	now := o.End
	if now == 0 {
		now = clock.Now()
	}
	if failed && !p.failing {
		h = p.enrol(now)
	}
	h.mu.Lock()
	defer h.unlock(now)
	first := !p.failing
	if failed && first {
		h.refresh(now)
		h.failing++
		p.failing, p.firstSent, p.first = true, o.Start, now
	}
	presumed := h.flights.end(p.flight)
	p.flight, p.last, p.extended = 0, o.Kind, p.spent
	switch {
	case o.Kind == Succeeded:
		h.succeeded(o.Start, now, presumed)
		if p.sampled && (h.pressure < strainedAt || h.latency.samples == 0) {
			h.latency.sample(now.Sub(o.Start), now)
		}
	case !failed:
		p.last = Inconclusive
	case o.Kind != Limited && o.Kind != Pending:
		h.failed(o.Kind, o.Start, now)
	}
	if first && (o.Kind == Succeeded || o.Kind == Unavailable || o.Kind == TimedOut) {
		h.firstAttempt(p.follows, now, failed)
	}
	if failed {
		h.failedAt.Store(int64(now))
		p.reckon(o, now)
	}
	return h.news(o.Kind, now)
}

// reckon works out how many more attempts the call is owed. It needs the host's lock.
func (p *Pass) reckon(o *Outcome, now clock.Time) {
	h := p.host
	allFail := h.successSent <= p.firstSent && h.failingSince != 0 && (h.down || o.Last)
	hostsFault := p.waited || allFail || h.echoes >= echoesFullAt
	switch {
	case o.Kind == Limited, o.Kind == Pending:
		p.owed = 1
	case o.Kind != Erred && (hostsFault && now >= h.inVainUntil || h.pressure >= fullAt):
		p.owed = moreAttempts
	default:
		p.owed--
	}
	p.failures++
	p.inAttempts += now.Sub(o.Start)
	p.waited, p.spent = false, o.Last
}

// claim reports whether the turn that is due has come, and if so takes it.
func claim(due *atomic.Int64, now clock.Time, every time.Duration) bool {
	at := due.Load()
	return int64(now) >= at && due.CompareAndSwap(at, int64(now.Add(every)))
}

// sample learns the usual latency of a healthy host, unless that would mean a wait.
func (p *Pass) sample(sent clock.Time) {
	now := clock.Now()
	if h := p.enrol(now); h.mu.TryLock() {
		h.latency.sample(now.Sub(sent), now)
		h.mu.Unlock()
	}
}

// enrol gives the host a record, or renews the one that it has.
func (p *Pass) enrol(now clock.Time) *host {
	if p.flight == 0 && !p.failing {
		p.host = p.controller.hosts.Obtain(p.key, now, func(h *host) {
			h.name = p.name
			h.calm.Store(true)
		})
	} else {
		p.controller.hosts.Keep(p.key, now)
	}
	return p.host
}

// Close ends the call. Closing twice, or the zero Pass, does nothing.
func (p *Pass) Close() {
	if !p.failing && p.flight == 0 {
		return
	}
	h, now := p.host, clock.Now()
	h.mu.Lock()
	defer h.unlock(now)
	h.flights.end(p.flight)
	if p.failing {
		h.failing--
	}
	if p.spent && (p.last == Unavailable || p.last == TimedOut) {
		h.gaveUp = max(h.gaveUp, atCount)
		if p.extended && p.owed > 0 {
			h.gaveUp = inVain
		}
	}
	p.failing, p.flight = false, 0
}
