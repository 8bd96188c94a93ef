package httpretry

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

// A Backoff returns the wait before a retry; the first retry is number 1. A
// negative result means no wait.
//
// It must keep no state: one Backoff serves many requests at once, and may be
// asked about a retry that never happens. Those in this package saturate rather
// than overflow, and take a negative argument as zero.
type Backoff func(retry int) time.Duration

// Constant always waits d. Constant(0) retries at once.
func Constant(d time.Duration) Backoff {
	return func(int) time.Duration { return max(d, 0) }
}

// Linear waits step, 2×step, 3×step and so on, up to limit. A limit of 0 is no limit.
func Linear(step, limit time.Duration) Backoff {
	limit = cmp.Or(limit, clock.Forever)
	return func(retry int) time.Duration {
		n := int64(max(retry, 1))
		if step <= 0 || limit <= 0 {
			return 0
		}
		if n > int64(limit/step) {
			return limit
		}
		return time.Duration(n) * step
	}
}

// Exponential waits first, 2×first, 4×first and so on, up to limit. A limit of 0 is no limit.
func Exponential(first, limit time.Duration) Backoff {
	limit = cmp.Or(limit, clock.Forever)
	return func(retry int) time.Duration {
		doublings := max(retry, 1) - 1
		if first <= 0 || limit <= 0 {
			return 0
		}
		if first > limit>>doublings {
			return limit
		}
		return first << doublings
	}
}

// Random waits a uniformly random time between lo and hi.
func Random(lo, hi time.Duration) Backoff {
	lo, hi = max(min(lo, hi), 0), max(lo, hi, 0)
	return func(int) time.Duration { return lo + upTo(hi-lo) }
}

// Jitter shortens each wait by a random share of up to fraction, so that clients
// that failed together do not retry together and b's limit still holds. A
// fraction of 1 is full jitter; one outside 0 to 1 is taken as the nearer of them.
func (b Backoff) Jitter(fraction float64) Backoff {
	if b == nil || !(fraction > 0) { // NaN included
		return b
	}
	return func(retry int) time.Duration {
		d := max(b(retry), 0)
		return d - upTo(min(clock.Scale(fraction, d), d))
	}
}

// upTo returns a random duration from 0 to d, which is not negative.
func upTo(d time.Duration) time.Duration { return time.Duration(rand.Uint64N(uint64(d) + 1)) }

var (
	defaultDelay = Exponential(125*time.Millisecond, 3*time.Second).Jitter(0.4)
	// limitedDelay replaces it for a 429 that names no wait: limits are seldom
	// counted over less than a second.
	limitedDelay = Exponential(time.Second, 3*time.Second).Jitter(0.4)
)
