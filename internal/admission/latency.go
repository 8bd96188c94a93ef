package admission

import (
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

const (
	// An answer is slow past slowFactor times the usual latency plus slowMargin, which
	// covers the noise of scheduling.
	slowFactor = 2.5
	slowMargin = 20 * time.Millisecond

	// The usual latency is learned by time and not by request, so that a burst cannot
	// move it. It is the mean of the first few samples, and then a running upper quartile
	// that at most doubles in 5 s.
	sampleEvery      = 100 * time.Millisecond
	meanSamples      = 10
	stepUp, stepDown = 1.015, 1.005

	// A host whose answers have all been slow for this long is simply slower now,
	// unless there is reason to suspect a backlog.
	slowerAfter = time.Second
)

// latency is a host's usual time to answer. The host's lock guards it.
type latency struct {
	usual       time.Duration
	samples     int        // counted up to meanSamples
	slowSince   clock.Time // zero after a prompt answer
	frozenUntil clock.Time // nothing is learned before this
}

func (l *latency) slow(took time.Duration) bool {
	return l.samples > 0 && took > clock.Scale(slowFactor, l.usual)+slowMargin
}

// freeze stops the learning while slow answers would be of our own making.
func (l *latency) freeze(now clock.Time) {
	l.frozenUntil = now.Add(patience)
}

func (l *latency) sample(took time.Duration, now clock.Time) {
	switch {
	case now < l.frozenUntil && l.samples > 0:
	case l.samples < meanSamples:
		l.samples++
		l.usual += (took - l.usual) / time.Duration(l.samples)
	case took > l.usual:
		l.usual = clock.Scale(stepUp, l.usual) + 1
	default:
		l.usual = clock.Scale(1/stepDown, l.usual)
	}
}

// answered reports whether the latest-sent answer was slow. If mayRise is set, a run of
// slow answers raises the usual latency.
func (l *latency) answered(took time.Duration, now clock.Time, mayRise bool) bool {
	switch {
	case !l.slow(took):
		l.slowSince = 0
	case l.slowSince == 0:
		l.slowSince = now
	case now.Sub(l.slowSince) >= slowerAfter && mayRise && now >= l.frozenUntil:
		l.usual, l.slowSince = took/2, 0
	}
	return l.slowSince != 0
}

// timedOut learns from the timeouts of a host that is down. Answers that take two
// fifths as long will then be slow, or a fifth as long if the host has never answered.
func (l *latency) timedOut(took time.Duration, now clock.Time) {
	if l.samples == 0 {
		l.usual = took / 12
	}
	l.usual, l.samples = min(l.usual, took/6), meanSamples
	l.freeze(now)
}
