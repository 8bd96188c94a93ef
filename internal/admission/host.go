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
	limitedEarning  = 1.75 // in the line of retries after a rate limit

	// downAfter is for how long every attempt must have failed.
	downAfter = 500 * time.Millisecond
	// An attempt that is still out after twice the slowest failure and this much more
	// will not fail, so a slow host need not finish it to show that it is up.
	outlastMargin = 100 * time.Millisecond

	// It takes this many timeouts in one outage to doubt the usual latency.
	tellingTimeouts = 4

	// The gap between probes is half the time since the host was last well, within these.
	minProbeGap  = 100 * time.Millisecond
	maxProbeGap  = time.Second
	lateProbeGap = 5 * time.Second // once nobody is likely to be saved
	// A lone request has no other news of a rationed host, so it probes as often as the
	// default delay would let it.
	loneProbeGap = 3 * time.Second

	// A line that successes have not cut by a quarter in standingAfter is feeding an
	// overload that the latency does not show.
	standingAfter = 2 * time.Second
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

	// An echo is the failure of the first attempt that follows a give-up. A worker that a
	// full server has turned away meets the same with its next job, where after a bad item
	// it would not. The score goes up by one for an echo and down by three for a success,
	// and shows load shedding that the other workers' successes hide from the pressure.
	echoesFullAt, maxEchoes = 16, 24
)

// host is what is known of one host.
type host struct {
	calm     atomic.Bool  // a success would change nothing but the usual latency
	sampleAt atomic.Int64 // the next attempt to start from here on is a sample of it
	failedAt atomic.Int64 // when an attempt last failed
	queued   atomic.Int64 // calls that wait for a token or for Pace
	hedging  hedging

	mu      sync.Mutex // guards the rest; a method needs it unless it says otherwise
	name    string
	failing int // requests that have failed and not ended
	retries queue
	limited queue // retries after a rate limit, which says nothing of the host's health

	// Attempts are judged by when they were sent, since failures may be faster or
	// slower than successes.
	successSent  clock.Time // the latest
	failingSince clock.Time // the first failure to be reported of those sent later, or zero
	timeouts     int        // since failingSince
	down         bool
	lastOutage   clock.Time // when the host last began to be down
	recovered    clock.Time // when it last stopped
	lastEnd      clock.Time // of any attempt
	lastWell     clock.Time // the end of a success that was not rationed
	told         told

	flights        flights
	slowestFailure time.Duration // of those sent since lastOutage

	latency   latency
	timedSent clock.Time // the latest attempt to succeed or time out
	backlog   bool       // that one was slow

	progress    progress   // of the line of retries
	standsUntil clock.Time // the host is rationed until then, because that line stood

	pressure, echoes int        // the two scores of first attempts
	gaveUp           giveUp     // that no first attempt has followed yet
	inVainUntil      clock.Time // until then only the pressure makes a request owed more attempts
}

// progress follows a line from when it was last seen to shrink.
type progress struct {
	longest int           // it has been since
	stood   time.Duration // while the host was answering
	counted clock.Time    // up to when; zero while there are tokens to spare
}

// giveUp is how a request ended that the host would not serve.
type giveUp uint8

const (
	noGiveUp giveUp = iota
	atCount         // it had its policy's count of attempts
	inVain          // it had more than that, and was still owed some
)

// queue is a line and the tokens that release it.
type queue struct {
	line
	tokens float64
	probed clock.Time // when a retry last went without a token
}

// rationed reports whether the host looks overloaded.
func (h *host) rationed(now clock.Time) bool { return h.backlog || now < h.standsUntil }

// refresh forgets what is out of date, for a request that begins to fail.
func (h *host) refresh(now clock.Time) {
	if h.failing == 0 && (h.calm.Load() || now.Sub(h.lastEnd) > patience) {
		h.retries.tokens, h.limited.tokens = bucket, bucket
		h.down, h.failingSince, h.timeouts, h.slowestFailure = false, 0, 0, 0
		h.backlog, h.standsUntil, h.progress = false, 0, progress{}
		h.pressure, h.echoes = 0, 0
		h.lastWell, h.lastEnd = now, now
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

// earn pays for an attempt that has succeeded, or is presumed to.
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
	p, waiting := &h.progress, h.retries.len()
	p.longest = max(p.longest, waiting)
	shrunk := 4*waiting <= 3*p.longest && (p.longest >= bucket || h.retries.tokens >= spareTokens)
	switch {
	case h.retries.tokens >= bucket:
		p.counted, h.standsUntil = 0, 0
	case p.counted == 0 || shrunk:
		*p = progress{longest: waiting, counted: now}
	case sent > p.counted:
		p.stood += min(sent.Sub(p.counted), standingStep)
		p.counted = sent
		if p.stood > standingAfter && now >= h.standsUntil {
			h.standsUntil = now.Add(suspendFor)
		}
	}
}

// failed records a failure that speaks of the host's health.
func (h *host) failed(kind Kind, sent, now clock.Time) {
	took := now.Sub(sent)
	h.lastEnd = now
	if sent > h.lastOutage { // an older one says nothing of how the host fails now
		h.slowestFailure = max(h.slowestFailure, took)
	}
	if sent >= h.successSent {
		if h.failingSince == 0 {
			h.failingSince = sent
		}
		if !h.down && sent.Sub(h.failingSince) >= downAfter {
			h.down, h.lastOutage = true, h.failingSince
			h.retries.tokens = min(h.retries.tokens, bucket)
			h.slowestFailure = min(h.slowestFailure, now.Sub(h.failingSince))
		}
	}
	if kind == TimedOut && sent >= h.timedSent {
		h.timedOut(sent, now)
	}
}

// timedOut records that the latest-sent attempt to end had no answer in time.
func (h *host) timedOut(sent, now clock.Time) {
	took := now.Sub(sent)
	h.timeouts++
	if h.down && (h.timeouts >= tellingTimeouts || h.latency.slow(took) || h.latency.samples < meanSamples) {
		h.latency.timedOut(took, now)
	}
	h.timedSent, h.backlog = sent, h.latency.slow(took)
	if h.backlog {
		h.retries.tokens = 0
	}
}

// firstAttempt learns from a request's first attempt whether failures come of the
// host's state or of the requests themselves.
func (h *host) firstAttempt(follows giveUp, now clock.Time, failed bool) {
	if failed {
		h.pressure = min(h.pressure+pressureUp, maxPressure)
	} else {
		h.pressure = max(h.pressure-pressureDown, 0)
	}
	switch {
	case follows == noGiveUp:
	case failed:
		h.echoes = min(h.echoes+1, maxEchoes)
	default:
		h.echoes = max(h.echoes-3, 0)
		if follows == inVain {
			h.inVainUntil = now.Add(suspendFor)
		}
	}
}

// outlastsAfter is the age at which an attempt is presumed to succeed.
func (h *host) outlastsAfter() time.Duration { return 2*h.slowestFailure + outlastMargin }

// probeAt is when one retry of q may go without a token.
func (h *host) probeAt(q *queue, now clock.Time) clock.Time {
	from, longest := max(q.probed, h.lastWell), maxProbeGap
	if q == &h.retries && h.rationed(now) {
		// Other attempts bring the news, and the probes of many clients add up.
		from, longest = max(from, h.lastEnd), lateProbeGap
		if h.failing == 1 {
			longest = loneProbeGap
		}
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

// nextRelease is when time alone may admit the head of q.
func (h *host) nextRelease(q *queue, now clock.Time) clock.Time {
	return min(h.probeAt(q, now), h.flights.oldest().Add(h.outlastsAfter()))
}

// unlock acts on whatever has changed, and unlocks.
func (h *host) unlock(now clock.Time) {
	h.release(now)
	well := h.failing == 0 && h.failingSince == 0 && !h.told.down && !h.rationed(now)
	calm := well && h.pressure == 0 && h.gaveUp == noGiveUp && min(h.retries.tokens, h.limited.tokens) >= bucket
	if h.calm.Load() != calm { // written only on a change, so that cores share the cache line
		h.calm.Store(calm)
	}
	h.mu.Unlock()
}
