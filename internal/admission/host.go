package admission

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

const (
	// A host starts with this many tokens, and holds at most that and one for each
	// request that is failing.
	bucket = 10
	// What a success earns. The first pays for all the retries of a host that fails
	// seven attempts in ten. The second keeps retries within a full server's margin.
	earning         = 2.5
	rationedEarning = 0.07
	limitedEarning  = 1.5

	// downAfter is for how long every attempt must have failed.
	downAfter = 500 * time.Millisecond
	// An attempt that is still out after twice the slowest failure and this much more
	// will not fail, so a slow host need not finish it to show that it is up.
	outlastMargin = 100 * time.Millisecond

	// The gap between probes is half the time since the host was last well, within these.
	minProbeGap  = 100 * time.Millisecond
	maxProbeGap  = time.Second
	lateProbeGap = 5 * time.Second // once nobody is likely to be saved

	// A line that successes have not cut by a quarter in standingAfter is feeding an
	// overload that the latency does not show.
	standingAfter = 3 * time.Second
	standingStep  = time.Second // the most that one success adds to that time
	spareTokens   = 3           // a short line has shrunk only if this many are left over
	// suspendFor is how long a lesson holds: that the line stands, or that a request
	// had more attempts in vain.
	suspendFor = time.Minute

	// The pressure is a running score of first attempts, which climbs only while more
	// than three in five fail. Past fullAt, failures are taken for load shedding.
	pressureUp, pressureDown = 2, 3
	fullAt, maxPressure      = 60, 120
	// From strainedAt on, slow answers are not taken for the host's usual ones.
	strainedAt = 10
	// A first attempt that follows a give-up at once counts this many times. Against a
	// full server it fails too, where after a bad item it would not.
	echoWeight = 5
)

// host is what is known of one host.
type host struct {
	calm     atomic.Bool  // a success would change nothing but the usual latency
	sampleAt atomic.Int64 // the next attempt to start from here on is a sample of it
	failedAt atomic.Int64
	queued   atomic.Int64 // calls that wait for a token or for Pace
	hedging  hedging

	mu      sync.Mutex // guards the rest; every method needs it
	name    string
	failing int // requests that have failed and not ended
	retries queue
	limited queue // retries after a rate limit, which says nothing of the host's health

	// Attempts are judged by when they were sent, since failures may be faster or
	// slower than successes.
	successSent           clock.Time // the latest
	failingSince          clock.Time // the first failure after that, or zero
	down                  bool
	lastOutage, recovered clock.Time
	timeouts              int // since failingSince
	lastEnd               clock.Time
	lastWell              clock.Time // of a success that was not rationed

	told told

	flights        flights
	slowestFailure time.Duration

	latency   latency
	timedSent clock.Time // the latest attempt to succeed or time out
	backlog   bool       // that one was slow

	markedAt    clock.Time // when the line was last seen to shrink, and how long it was
	stood       time.Duration
	markedLen   int
	standsUntil clock.Time

	pressure  int
	gaveUpAt  clock.Time // zero once a first attempt has followed it
	inVain    bool       // that request had had more attempts than usual
	noMoreFor clock.Time // no request is owed more attempts until then
}

// queue is a line and the tokens that release it.
type queue struct {
	line
	tokens float64
	probed clock.Time
}

func (h *host) rationed(now clock.Time) bool { return h.backlog || now < h.standsUntil }

// refresh forgets what is out of date, for a request that begins to fail.
func (h *host) refresh(now clock.Time) {
	if h.failing == 0 && (h.calm.Load() || now.Sub(h.lastEnd) > patience) {
		h.retries.tokens, h.limited.tokens = bucket, bucket
		h.failingSince, h.timeouts, h.slowestFailure, h.standsUntil, h.pressure = 0, 0, 0, 0, 0
		h.down, h.backlog, h.lastWell, h.lastEnd = false, false, now, now
	}
}

// succeeded records an answer. presumed says that it has already earned.
func (h *host) succeeded(sent, now clock.Time, presumed bool) {
	took := now.Sub(sent)
	if sent >= h.timedSent && (!h.down || sent >= h.failingSince) {
		h.timedSent, h.backlog = sent, h.latency.answered(took, now, h.pressure < strainedAt)
		if !h.backlog && h.retries.len() > 0 {
			h.latency.freeze(now)
		}
	}
	h.lastEnd = now
	if !presumed {
		h.earn(sent, now)
	}
	h.watchLine(sent, now)
}

func (h *host) earn(sent, now clock.Time) {
	if sent >= h.failingSince {
		if h.down {
			h.recovered = now
		}
		h.failingSince, h.timeouts, h.down = 0, 0, false
	}
	if h.down {
		return
	}
	h.successSent = max(h.successSent, sent)
	h.limited.tokens += limitedEarning
	if h.rationed(now) {
		h.retries.tokens += rationedEarning
	} else {
		h.retries.tokens += earning
		h.lastWell = now
	}
}

// watchLine rations the host if its line stands in spite of successes.
func (h *host) watchLine(sent, now clock.Time) {
	waiting := h.retries.len()
	h.markedLen = max(h.markedLen, waiting)
	switch {
	case h.retries.tokens >= bucket:
		h.markedAt, h.standsUntil = 0, 0
	case h.markedAt == 0 || 4*waiting <= 3*h.markedLen && (h.markedLen >= bucket || h.retries.tokens >= spareTokens):
		h.markedAt, h.markedLen, h.stood = now, waiting, 0
	case sent > h.markedAt:
		h.stood += min(sent.Sub(h.markedAt), standingStep)
		h.markedAt = sent
		if h.stood > standingAfter && now >= h.standsUntil {
			h.standsUntil = now.Add(suspendFor)
		}
	}
}

func (h *host) failed(kind Kind, sent, now clock.Time) {
	took := now.Sub(sent)
	if h.down {
		h.slowestFailure /= 2
	}
	h.lastEnd = now
	if sent > h.lastOutage { // an older one says nothing of how the host fails now
		h.slowestFailure = max(h.slowestFailure, took)
	}
	if sent >= h.successSent {
		if h.failingSince == 0 || sent < h.failingSince {
			h.failingSince = sent
		}
		if !h.down && sent.Sub(h.failingSince) >= downAfter {
			h.down, h.lastOutage, h.retries.tokens = true, h.failingSince, min(h.retries.tokens, bucket)
		}
	}
	if kind != TimedOut || sent < h.timedSent {
		return
	}
	h.timeouts++
	if h.down && (h.timeouts >= 4 || h.latency.slow(took) || h.latency.samples < meanSamples) {
		h.latency.timedOut(took, now)
	}
	h.timedSent, h.backlog = sent, h.latency.slow(took)
	if h.backlog {
		h.retries.tokens = 0
	}
}

// firstAttempt learns from a request's first attempt whether failures come of the
// host's state or of the requests themselves.
func (h *host) firstAttempt(sent, now clock.Time, failed bool) {
	weight := 1
	if h.gaveUpAt != 0 && sent >= h.gaveUpAt {
		if h.inVain && !failed {
			h.noMoreFor = now.Add(suspendFor)
		}
		weight, h.gaveUpAt, h.inVain = echoWeight, 0, false
	}
	if failed {
		h.pressure = min(h.pressure+weight*pressureUp, maxPressure)
	} else {
		h.pressure = max(h.pressure-weight*pressureDown, 0)
	}
}

func (h *host) outlastsAfter() time.Duration { return 2*h.slowestFailure + outlastMargin }

// probeAt is when one retry of q may go without a token.
func (h *host) probeAt(q *queue, now clock.Time) clock.Time {
	from, longest := max(q.probed, h.lastWell), maxProbeGap
	if q == &h.retries && h.rationed(now) {
		// Other attempts bring the news, and the probes of many clients add up.
		from, longest = max(from, h.lastEnd), lateProbeGap
	} else if from.Sub(h.lastWell) > patience {
		longest = lateProbeGap
	}
	return from.Add(min(max(from.Sub(h.lastWell)/2, minProbeGap), longest))
}

// take spends a token of q, or its probe.
func (h *host) take(q *queue, now clock.Time) bool {
	switch {
	case q.tokens >= 1:
		q.tokens--
	case now >= h.probeAt(q, now):
		q.probed = now
	default:
		return false
	}
	return true
}

// release admits the waiters that may go now.
func (h *host) release(now clock.Time) {
	for sent := range h.flights.outlasting(now.Add(-h.outlastsAfter())) {
		h.earn(sent, now)
	}
	for _, q := range [...]*queue{&h.retries, &h.limited} {
		for q.len() > 0 && h.take(q, now) {
			w := q.head()
			q.leave(w)
			w.wake.Notify()
		}
		q.tokens = min(q.tokens, float64(bucket+h.failing))
		if q.len() > 0 {
			q.wakeBy(h.nextRelease(q, now))
		}
	}
}

func (h *host) nextRelease(q *queue, now clock.Time) clock.Time {
	return min(h.probeAt(q, now), h.flights.oldest().Add(h.outlastsAfter()))
}

// unlock acts on whatever has changed, and unlocks.
func (h *host) unlock(now clock.Time) {
	h.release(now)
	calm := h.failing == 0 && h.failingSince == 0 && h.pressure == 0 && h.gaveUpAt == 0 && !h.told.down && !h.rationed(now) &&
		min(h.retries.tokens, h.limited.tokens) >= bucket
	if h.calm.Load() != calm { // written only on a change, so that cores share the cache line
		h.calm.Store(calm)
	}
	h.mu.Unlock()
}
