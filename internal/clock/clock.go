// Package clock reads monotonic time cheaply and waits on it.
package clock

import (
	"math"
	"time"
)

// Time is a monotonic instant. The zero Time is long past.
type Time int64

const (
	// Never is later than every other Time.
	Never Time = math.MaxInt64
	// Forever is the longest Duration, at which arithmetic saturates.
	Forever time.Duration = math.MaxInt64

	// offset keeps readings positive in a testing/synctest bubble, whose
	// clock starts decades before origin.
	offset = Time(100 * 365 * 24 * time.Hour)
)

var origin = time.Now()

// Now costs one clock read, where time.Now costs two.
func Now() Time { return offset + Time(time.Since(origin)) }

// Add returns t+d, saturating at Never.
func (t Time) Add(d time.Duration) Time {
	if d > Never.Sub(t) {
		return Never
	}
	return t + Time(d)
}

// Sub returns t-u.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Scale returns n times unit for n >= 0, saturating at Forever.
func Scale(n float64, unit time.Duration) time.Duration {
	if d := n * float64(unit); d < float64(Forever) {
		return time.Duration(math.Round(d))
	}
	return Forever
}

// Interrupt holds the two channels on which a caller can end a wait. Either
// may be nil.
type Interrupt struct {
	Done, Cancel <-chan struct{}
}

// Fired reports whether either channel is closed.
func (i Interrupt) Fired() bool { return closed(i.Done) || closed(i.Cancel) }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Wait blocks until the given time or a signal on wake, which may be nil. It
// returns false if it was interrupted.
func (i Interrupt) Wait(until Time, wake Signal) bool {
	var expired <-chan time.Time
	if until != Never {
		timer := time.NewTimer(until.Sub(Now()))
		defer timer.Stop()
		expired = timer.C
	}
	select {
	case <-expired:
	case <-wake:
	case <-i.Done:
	case <-i.Cancel:
	}
	return !i.Fired()
}

// Signal wakes one goroutine, which then looks at what has changed.
type Signal chan struct{}

// NewSignal returns a Signal that remembers one notice.
func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks, and does nothing on a nil Signal.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}
