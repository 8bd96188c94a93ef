package budget

import (
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

const (
	// slowFactor times the usual latency is slow. Half of this is within the
	// ordinary spread of many services.
	slowFactor = 4
	// neverSlow is the latency below which scheduling noise outweighs load.
	neverSlow = 20 * time.Millisecond

	// The mean learns by time, not by request, and from clamped samples, so
	// that an overload cannot teach it that slow is usual.
	sampleEvery = 100 * time.Millisecond
	memory      = 128 // samples
	clampFactor = 2

	// A timeout bounds the usual latency, so that an answer in half its time is
	// slow. Any tighter, and under a timeout set close to the usual latency every
	// answer would be slow, and no success would count.
	timeoutFactor = 2 * slowFactor
)

// latency is a host's usual time to answer. A lost update costs one sample, so
// it needs no lock.
type latency struct {
	due     atomic.Int64 // a success that starts from here on is sampled
	mean    atomic.Int64
	samples atomic.Int64
}

func (l *latency) usual() time.Duration { return time.Duration(l.mean.Load()) }

func (l *latency) slow(took time.Duration) bool {
	return took > neverSlow && l.samples.Load() > 0 && took > slowFactor*l.usual()
}

// observe reads the clock only for a success that it samples.
func (l *latency) observe(start clock.Time) {
	if due := l.due.Load(); int64(start) >= due && l.due.CompareAndSwap(due, int64(start.Add(sampleEvery))) {
		l.sample(clock.Now().Sub(start))
	}
}

func (l *latency) sample(took time.Duration) {
	n, mean := min(l.samples.Load()+1, memory), l.usual()
	if n > 1 {
		took = min(took, max(clampFactor*mean, neverSlow))
	}
	l.set(mean+(took-mean)/time.Duration(n), n)
}

func (l *latency) set(mean time.Duration, samples int64) {
	l.mean.Store(int64(mean))
	l.samples.Store(samples)
}

// timedOut learns from a timeout and reports whether it was slow: a gateway that
// fails about as fast as it answers says nothing of the host's speed.
func (l *latency) timedOut(took time.Duration) (slow bool) {
	bound := took / timeoutFactor
	if l.samples.Load() == 0 {
		l.set(bound, 1)
	} else if l.slow(took) {
		l.set(min(l.usual(), bound), memory)
	}
	return took > max(clampFactor*l.usual(), neverSlow)
}

func (l *latency) raise(took time.Duration) { l.set(max(l.usual(), took), memory) }

// baselines learn the latency of hosts that have never failed, in fixed memory.
// A host whose two slots are taken starts learning at its first failure.
type baselines [128]struct {
	key atomic.Uint64
	latency
}

// vacantAfter is how long a slot stays with a host that gets no requests.
const vacantAfter = time.Minute

func (b *baselines) slots(key table.Key) [2]int {
	return [2]int{int(key % table.Key(len(b))), int(key >> 32 % table.Key(len(b)))}
}

func (b *baselines) find(key table.Key) *latency {
	for _, i := range b.slots(key) {
		if b[i].key.Load() == uint64(key) {
			return &b[i].latency
		}
	}
	return nil
}

func (b *baselines) observe(key table.Key, start clock.Time) {
	if l := b.find(key); l != nil {
		l.observe(start)
		return
	}
	for _, i := range b.slots(key) {
		if s := &b[i]; start.Sub(clock.Time(s.due.Load())) > vacantAfter {
			s.key.Store(uint64(key))
			s.set(0, 0)
			s.observe(start)
			return
		}
	}
}

func (b *baselines) copyTo(key table.Key, to *latency) {
	if l := b.find(key); l != nil {
		to.set(l.usual(), l.samples.Load())
	}
}
