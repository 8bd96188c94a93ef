package budget

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

const (
	// full is the bucket's size. A larger one lets a quiet client spend all
	// of its requests' attempts before the queue engages.
	full = 20
	// reserve is the level at or below which retries queue.
	reserve = full / 2
	// reward is earned by a success: five pay for one retry that fails.
	reward = 0.2
	// refund is earned besides by a retry that succeeds. It offsets one that
	// fails, so retries keep flowing while about half of them work.
	refund = 1
	// There is no refund while more than this share of first attempts fail:
	// the host may be full, and then a retry that succeeds has only taken
	// another request's place. The share is a mean over about shareMemory of them.
	maxFailing  = 0.62
	shareMemory = 32
	// Below this share, it is not worth a lock on each success to lower it further.
	fewFailing = 0.2

	// A failed first attempt adds a strike and a prompt success removes two,
	// so a host is down only while most of its answers are failures. A count
	// of failures in a row would be reset by any straggling success.
	downAt     = 5
	maxStrikes = 10
	pardon     = 2
	// A failed retry is a strike too once this many requests are failing and
	// none has succeeded for dryFor. A quiet client would otherwise use up
	// their attempts before enough new requests came to show the outage.
	witnesses = 3
	dryFor    = 200 * time.Millisecond

	// With no tokens, one retry goes this often to a host that is up, so that
	// a dead path cannot starve the others.
	upTrickle = 100 * time.Millisecond
	// A host that is down is probed by a retry only after this long without
	// news, so the probes of many clients cannot keep it overloaded.
	// After a slow failure, which suggests overload, it is twice as long.
	downSilence = time.Second
	// forgetAfter without any request, the record of a host is out of date.
	forgetAfter = 10 * time.Second
)

// host is the budget of one host.
type host struct {
	calm  atomic.Bool // a success would change nothing but the usual latency
	ample atomic.Bool // tokens are above the reserve
	usual latency

	mu       sync.Mutex // guards the rest; every method needs it
	tokens   float64    // while retries queue, also the size of their window
	strikes  int
	failing  float64 // share of recent first attempts
	inFlight int     // retries released from the queue
	tickets  int
	queue    queue
	timer    *time.Timer // runs only while the queue waits for the floor

	lastEnd, lastSuccess, lastDown, lastRelease clock.Time
	lastFailureSlow                             bool
}

func (h *host) down() bool { return h.strikes >= downAt }

func (h *host) open(now clock.Time) {
	if h.tickets == 0 && now.Sub(h.lastEnd) > forgetAfter {
		h.tokens, h.strikes, h.failing, h.lastEnd, h.lastSuccess = full, 0, 0, now, now
		h.ample.Store(true)
	}
	if h.calm.Load() {
		h.lastSuccess = now // they went unrecorded
	}
	h.tickets++
}

// failed reports whether the failure was slow, which suggests overload.
func (h *host) failed(took time.Duration, now clock.Time, retry, timedOut bool) (slow bool) {
	slow = timedOut && h.usual.timedOut(took) || h.usual.slow(took)
	if !retry || h.tickets >= witnesses && now.Sub(h.lastSuccess) > dryFor {
		h.strikes = min(h.strikes+1, maxStrikes)
	}
	switch {
	case !retry:
		h.failing += (1 - h.failing) / shareMemory
	case h.down():
		h.tokens = 0
	default:
		h.tokens = max(h.tokens-1, 0)
	}
	if h.down() {
		h.lastDown = max(h.lastDown, now) // attempts do not get the lock in the order in which they ended
	}
	h.lastEnd, h.lastFailureSlow = now, slow
	return slow
}

func (h *host) succeeded(start, now clock.Time, retry bool) {
	took := now.Sub(start)
	// A host that comes back from refusing work, rather than from drowning
	// in it, may simply be slower now.
	if h.down() && !h.lastFailureSlow && now.Sub(h.lastSuccess) > downSilence {
		h.usual.raise(took)
	}
	h.lastEnd, h.lastSuccess = now, now
	if !retry {
		h.failing -= h.failing / shareMemory
	}
	if h.usual.slow(took) {
		// The host has a backlog: it earns nothing, and a wide window narrows.
		if h.queue.len > 0 && h.tokens > reserve {
			h.tokens -= reward
		}
	} else {
		h.strikes = max(h.strikes-pardon, 0)
		if h.tokens += reward; retry && h.failing <= maxFailing && h.tokens < full {
			h.tokens += refund
		}
	}
	// While the queue is being released, any slowness is of its making.
	if h.inFlight <= 1 {
		h.usual.observe(start)
	}
}

// unlock acts on whatever has changed, and unlocks.
func (h *host) unlock(now clock.Time) {
	h.release(now)
	set(&h.calm, h.strikes == 0 && h.tokens >= full && h.failing < fewFailing && h.queue.len == 0)
	set(&h.ample, h.tokens > reserve)
	h.mu.Unlock()
}

// set writes only on a change, so that cores share the cache line.
func set(flag *atomic.Bool, to bool) {
	if flag.Load() != to {
		flag.Store(to)
	}
}

// release admits waiters while the window has room. The window may outgrow the
// bucket while anyone waits, so that a long queue drains quickly.
func (h *host) release(now clock.Time) {
	for h.queue.len > 0 && float64(h.inFlight+1) <= max(h.tokens, 1) {
		w := h.queue.front()
		// A request's last chance is not spent on the heels of another retry,
		// which may have taken all that a struggling host had to give.
		if h.tokens < 1 || w.lastChance && h.tokens <= reserve {
			if wait := h.floorAt().Sub(now); wait > 0 {
				h.wakeIn(wait)
				return
			}
			h.tokens = max(h.tokens, 1)
		}
		h.queue.remove(w)
		h.inFlight, h.lastRelease, w.admitted = h.inFlight+1, now, true
		w.wake.Notify()
	}
	if h.queue.len == 0 {
		h.tokens = min(h.tokens, full)
	}
	if h.timer != nil {
		h.timer.Stop()
		h.timer = nil
	}
}

// floorAt is when one retry may go even if no token has been earned.
func (h *host) floorAt() clock.Time {
	switch lastNews := max(h.lastEnd, h.lastRelease); {
	case h.down() && h.lastFailureSlow:
		return lastNews.Add(2 * downSilence)
	case h.down():
		return lastNews.Add(downSilence)
	}
	return h.lastRelease.Add(upTrickle)
}

func (h *host) wakeIn(d time.Duration) {
	if h.timer == nil {
		h.timer = time.AfterFunc(d, h.tick)
	} else {
		h.timer.Reset(d)
	}
}

func (h *host) tick() {
	h.mu.Lock()
	h.unlock(clock.Now())
}
