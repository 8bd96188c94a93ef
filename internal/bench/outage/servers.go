package outage

import (
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// Answer is what a Server does with an attempt.
type Answer struct {
	After  time.Duration
	Status int
	Header http.Header
	Err    error
}

// Server decides, when an attempt arrives, how it will end.
type Server func(now time.Duration, req *http.Request, rng *rand.Rand) Answer

const (
	ms    = time.Millisecond
	sec   = time.Second
	usual = 10 * ms
)

func ok(after time.Duration) Answer { return Answer{After: after, Status: http.StatusOK} }

func unavailable(after time.Duration) Answer {
	return Answer{After: after, Status: http.StatusServiceUnavailable}
}

var (
	refused = Answer{After: ms, Err: &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}}
	limited = Answer{After: usual, Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"1"}}}
	hung    = ok(time.Minute - ms)
)

func always(a Answer) Server {
	return func(time.Duration, *http.Request, *rand.Rand) Answer { return a }
}

// phases is before until from, during until to, and after from then on.
func phases(from, to time.Duration, before, during, after Server) Server {
	return func(now time.Duration, req *http.Request, rng *rand.Rand) Answer {
		switch {
		case now < from:
			return before(now, req, rng)
		case now < to:
			return during(now, req, rng)
		}
		return after(now, req, rng)
	}
}

// sometimes gives a share of attempts the rare answer.
func sometimes(share float64, rare, common Answer) Server {
	return func(_ time.Duration, _ *http.Request, rng *rand.Rand) Answer {
		if rng.Float64() < share {
			return rare
		}
		return common
	}
}

// spread multiplies a server's latency by a log-normal factor.
func spread(sigma float64, s Server) Server {
	return func(now time.Duration, req *http.Request, rng *rand.Rand) Answer {
		a := s(now, req, rng)
		a.After = time.Duration(float64(a.After) * math.Exp(sigma*rng.NormFloat64()))
		return a
	}
}

// deadOr fails every URL that has "dead" in it.
func deadOr(live Server) Server {
	return func(now time.Duration, req *http.Request, rng *rand.Rand) Answer {
		if strings.Contains(req.URL.String(), "dead") {
			return unavailable(usual)
		}
		return live(now, req, rng)
	}
}

func failsEachOnce() Server {
	seen := map[string]bool{}
	return func(_ time.Duration, req *http.Request, _ *rand.Rand) Answer {
		if seen[req.URL.Path] {
			return ok(usual)
		}
		seen[req.URL.Path] = true
		return unavailable(usual)
	}
}

// machine is a pool of workers behind a gateway, with one queue.
type machine struct {
	workers  int
	work     time.Duration
	timeout  time.Duration // after which the gateway answers 504, though the work is still done
	slowFrom time.Duration // it runs at quarter speed from here
	slowTo   time.Duration
	// If shedAfter is set, an attempt that would queue longer is rejected,
	// which takes rejectCost of a worker's time until the queue is twice as long.
	shedAfter, rejectCost time.Duration
}

func (m machine) start() Server {
	free := make([]time.Duration, m.workers)
	return func(now time.Duration, _ *http.Request, _ *rand.Rand) Answer {
		worker := slices.Index(free, slices.Min(free))
		begins := max(now, free[worker])
		work := m.work
		if m.shedAfter > 0 && begins-now > m.shedAfter {
			if begins-now < 2*m.shedAfter {
				free[worker] += m.rejectCost
			}
			return unavailable(usual)
		}
		if begins >= m.slowFrom && begins < m.slowTo {
			work *= 4
		}
		free[worker] = begins + work
		if free[worker]-now > m.timeout {
			return Answer{After: m.timeout, Status: http.StatusGatewayTimeout}
		}
		return ok(free[worker] - now)
	}
}

// slots serves n attempts at a time, and turns the rest away at once.
func slots(n int, latency time.Duration) Server {
	free, serve := make([]time.Duration, n), spread(0.5, always(ok(latency)))
	return func(now time.Duration, req *http.Request, rng *rand.Rand) Answer {
		slot := slices.Index(free, slices.Min(free))
		if free[slot] > now {
			return unavailable(usual)
		}
		a := serve(now, req, rng)
		free[slot] = now + a.After
		return a
	}
}

// bucket is a rate limit that allows a burst of ten.
func bucket(rate float64) Server {
	const burst = 10.0
	tokens, last := burst, time.Duration(0)
	return func(now time.Duration, _ *http.Request, _ *rand.Rand) Answer {
		tokens, last = min(burst, tokens+rate*(now-last).Seconds()), now
		if tokens < 1 {
			return limited
		}
		tokens--
		return ok(usual)
	}
}

// windows allows quota requests per period, and reports what remains.
func windows(quota int, period time.Duration) Server {
	used := map[time.Duration]int{}
	return func(now time.Duration, _ *http.Request, _ *rand.Rand) Answer {
		used[now/period]++
		a, left := ok(usual), quota-used[now/period]
		if left < 0 {
			a.Status = http.StatusTooManyRequests
		}
		a.Header = http.Header{
			"Ratelimit-Remaining": {strconv.Itoa(max(left, 0))},
			"Ratelimit-Reset":     {strconv.Itoa(int(math.Ceil((period - now%period).Seconds())))},
		}
		return a
	}
}
