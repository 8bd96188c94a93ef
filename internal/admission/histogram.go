package admission

import (
	"math"
	"sync"
	"time"
)

const (
	// Buckets are 9% wide and reach from 16 µs to over four minutes.
	shortest  = 16 * time.Microsecond
	perOctave = 8
	buckets   = 24 * perOctave

	// minSamples are needed before a quantile means anything.
	minSamples = 20
	// At maxSamples every count is halved, so old answers fade.
	maxSamples = 1024
	// refreshEvery this many samples, the quantile is worked out again.
	refreshEvery = 16
)

// histogram holds recent latencies.
type histogram struct {
	mu     sync.Mutex
	counts [buckets]uint16
	total  int

	q      float64       // the quantile that was last asked for
	cached time.Duration // its value
	stale  int           // samples since then
}

func (h *histogram) add(took time.Duration) {
	i := int(perOctave * math.Log2(float64(max(took, shortest))/float64(shortest)))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.counts[min(i, buckets-1)]++
	h.stale++
	if h.total++; h.total < maxSamples {
		return
	}
	h.total = 0
	for i := range h.counts {
		h.counts[i] /= 2
		h.total += int(h.counts[i])
	}
}

// quantile rounds up to the end of a bucket, which errs towards fewer hedges.
func (h *histogram) quantile(q float64) time.Duration {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.total < minSamples {
		return 0
	}
	if q != h.q || h.stale >= refreshEvery {
		end := 0
		for seen := 0; float64(seen) < q*float64(h.total); end++ {
			seen += int(h.counts[end])
		}
		h.q, h.stale = q, 0
		h.cached = time.Duration(float64(shortest) * math.Exp2(float64(end)/perOctave))
	}
	return h.cached
}
