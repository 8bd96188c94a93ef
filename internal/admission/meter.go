package admission

import (
	"slices"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

const (
	// A search starts no slower than this, in requests a second: after a
	// long hold the quota is usually whole again.
	minSearchRate = 2
	// Each accepted request speeds a search up by searchStep requests a
	// second, which doubles the rate every third of a second, but by no more
	// than searchGrowth, or a slow limit would be overshot in one step.
	searchStep   = 2
	searchGrowth = 0.25

	// margin is the share of the measured rate at which cruising starts.
	margin = 0.97
	// Cruising speeds up with the fourth power of time and doubles after this
	// many holds: it stays near the limit for long, since each refusal costs a
	// hold, yet soon finds a limit that has been raised.
	doubleAfter = 18

	// Each accepted request pays for this share of a stray refusal.
	searchTolerance = 0.1
	cruiseTolerance = 0.03

	// The end of a run is kept as marks, markGap apart.
	maxMarks = 64
	markGap  = 50 * time.Millisecond
	// minSample is the fewest requests from which a short-term rate is trusted.
	minSample = 16
	// A hold longer than this is a quota for a period, and tells no rate.
	longHold = time.Minute
)

// Cruises that keep ending at once mean that others use up the limit, so that going
// slower will not stop the refusals. Each such cruise raises the noise by a level, and
// each long one lowers it.
var noiseLevels = [...]struct {
	tolerance float64 // the least that an accepted request pays for
	kept      float64 // the share of the rate that outlives a hold
}{{0, 0}, {0.125, 0.5}, {0.25, 0.9}, {0.5, 0.9}, {1, 0.9}}

type phase uint8

const (
	unpaced   phase = iota // the run that first meets the limit shows its burst
	searching              // the rate climbs until the limit is met again, which shows the refill rate
	cruising               // just below that rate
)

// meter learns the rate that a server accepts. It takes the server for a token
// bucket, which accepts at most burst + rate*t requests in any time t. A run is
// the requests between two holds.
type meter struct {
	phase phase
	rate  float64       // requests a second, at the start of a cruise
	burst int           // what the run before the last search got through
	noise int           // an index of noiseLevels
	hold  time.Duration // the one before this run

	marks         []mark     // the first is the start of the run
	last          clock.Time // when its latest request was sent
	sent, refused int
	ended         bool // it has met the limit, so the next request starts another
}

// mark says how many requests of the run were sent before a time.
type mark struct {
	at   clock.Time
	sent int
}

func unpacedRun(start, end clock.Time, sent int) meter {
	return meter{marks: []mark{{at: start}}, last: end, sent: sent}
}

// limited ends the run, unless the answer is a straggler from an earlier one.
func (m *meter) limited(sent clock.Time, refused bool) {
	if m.phase != unpaced && sent < m.marks[0].at {
		return
	}
	m.ended = true
	if refused {
		m.refused++
	}
}

// stray counts a refusal that does not end the run.
func (m *meter) stray(sent clock.Time) {
	if sent >= m.marks[0].at {
		m.refused++
	}
}

// accepted counts an answer that reported no limit, and returns how much of a stray it pays for.
func (m *meter) accepted(sent clock.Time) float64 {
	if m.phase == searching && !m.ended && sent >= m.marks[0].at {
		m.rate += min(searchStep, m.rate*searchGrowth)
	}
	if m.phase == cruising {
		return max(noiseLevels[m.noise].tolerance, cruiseTolerance)
	}
	return max(noiseLevels[m.noise].tolerance, searchTolerance)
}

// send counts a request and returns the gap to leave after it.
func (m *meter) send(now, reset clock.Time) time.Duration {
	if m.ended {
		m.startRun(now, max(reset.Sub(m.last), time.Millisecond))
	}
	if now.Sub(m.marks[len(m.marks)-1].at) >= markGap {
		if len(m.marks) == maxMarks {
			m.marks = slices.Delete(m.marks, 1, 2)
		}
		m.marks = append(m.marks, mark{now, m.sent})
	}
	m.sent, m.last = m.sent+1, now
	return m.interval(now)
}

func (m *meter) interval(now clock.Time) time.Duration {
	rate := m.rate
	if m.phase == cruising {
		age := now.Sub(m.marks[0].at).Seconds() / max(m.hold, time.Second).Seconds() / doubleAfter
		rate *= 1 + age*age*age*age
	}
	return clock.Scale(1/rate, time.Second)
}

// leastInterval is a hopeful gap between turns, by which to refuse a request
// that is too far back in the queue. It allows for the rate to double.
func (m *meter) leastInterval(now clock.Time) time.Duration {
	if m.phase != cruising || m.ended {
		return 0
	}
	return m.interval(now) / 2
}

func (m *meter) startRun(now clock.Time, hold time.Duration) {
	accepted, length := max(m.sent-m.refused, 0), m.last.Sub(m.marks[0].at)
	least := m.rate * noiseLevels[m.noise].kept
	// A cruise that ended at once was far too fast, and so was only a burst.
	tooFast := m.phase == cruising && length < hold && accepted >= minSample
	if m.phase == cruising && accepted > 0 && accepted < minSample && hold <= 2*strayWait {
		m.noise = min(m.noise+1, len(noiseLevels)-1)
	} else if m.phase == cruising && accepted > 4*minSample {
		m.noise = max(m.noise-1, 0)
	}
	if m.phase == unpaced || tooFast || accepted == 0 || hold > longHold || m.showsDemand(length, hold) {
		m.phase, m.burst = searching, accepted
		m.rate = max(float64(accepted)/(length+hold).Seconds(), minSearchRate, least)
	} else {
		m.phase, m.rate = cruising, max(margin*m.shown(hold), least)
	}
	m.hold, m.marks = hold, append(m.marks[:0], mark{at: now})
	m.sent, m.refused, m.ended = 0, 0, false
}

// showsDemand reports whether a run was slow for want of requests, and so tells nothing
// of the limit: it went far slower than it might have, or than the hold would explain.
func (m *meter) showsDemand(length, hold time.Duration) bool {
	rate := float64(m.sent) / length.Seconds()
	return rate < min(m.rate, minSearchRate)/2 || rate <= minSearchRate && rate*hold.Seconds() < 0.1
}

// shown is the highest rate that any final stretch of the run proves: its
// average with the hold counted in, or what it took beyond the burst.
func (m *meter) shown(hold time.Duration) (rate float64) {
	for _, from := range m.marks {
		n, length := m.sent-m.refused-from.sent, m.last.Sub(from.at)
		rate = max(rate, float64(n)/(length+hold).Seconds())
		if n >= minSample && length > 0 {
			// The burst is an upper bound, far too high if the first run was long.
			rate = max(rate, float64(n-min(m.burst, n/2))/length.Seconds())
		}
	}
	return rate
}
