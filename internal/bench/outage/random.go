package outage

import (
	"fmt"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"net/http"
	"time"
)

// dice draw the parts of a random scenario.
type dice struct{ *rand.Rand }

func newDice(seed, family uint64) dice { return dice{rand.New(rand.NewPCG(seed, family))} }

func (d dice) between(lo, hi float64) float64 { return lo + d.Float64()*(hi-lo) }

// scale is as likely to fall in any decade from lo to hi.
func (d dice) scale(lo, hi float64) float64 { return math.Exp(d.between(math.Log(lo), math.Log(hi))) }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) clients() int {
	if d.oneIn(2) {
		return 1
	}
	return int(d.scale(2, 51))
}

// host is a server whose failures do not depend on its load.
type host struct {
	latency        time.Duration
	shape          string
	errors, poison float64 // shares of the attempts and of the items
	slowErrors     bool
	failure        Answer
	from, to       time.Duration // an outage
	luck           uint64        // seeds the fates of the items
}

func (d dice) host(maxErrors float64) host {
	h := host{
		latency: seconds(d.scale(0.001, 20)), shape: []string{"even", "log-normal", "bimodal"}[d.IntN(3)],
		errors: d.between(0, maxErrors), slowErrors: d.oneIn(2),
		failure: []Answer{{Status: 500}, {Status: 502}, {Status: 503}, {Status: 529}, refused}[d.IntN(5)],
	}
	if d.oneIn(4) {
		h.errors = 0
	}
	h.luck = d.Uint64()
	return h
}

// start gives each attempt of each item a fate of its own, so that two policies meet
// the same luck.
func (h host) start() Server {
	attempts := map[string]uint64{}
	return func(now time.Duration, req *http.Request, _ *rand.Rand) Answer {
		attempts[req.URL.Path]++
		id := h.luck + uint64(crc32.ChecksumIEEE([]byte(req.URL.Path)))
		item, attempt := rand.New(rand.NewPCG(id, 0)), rand.New(rand.NewPCG(id, attempts[req.URL.Path]))
		poisoned, quick := item.Float64() < h.poison, item.Float64() < 0.5
		took := h.latency
		if h.shape == "log-normal" {
			took = time.Duration(float64(took) * math.Exp(attempt.NormFloat64()))
		} else if h.shape == "bimodal" && quick {
			took = max(took/100, ms)
		}
		failure := h.failure
		failure.After = min(took, usual)
		switch {
		case now >= h.from && now < h.to:
			if failure.Status == http.StatusInternalServerError { // which a host that is away does not send
				failure.Status = http.StatusServiceUnavailable
			}
		case !poisoned && attempt.Float64() >= h.errors:
			return ok(took)
		case h.slowErrors:
			failure.After = took
		}
		return failure
	}
}

// maxRequests keeps a random scenario quick.
const maxRequests = 4000

// load draws open or closed arrivals that last about as long as is given.
func (d dice) load(s *Scenario, latency, length time.Duration) {
	s.Transports, s.Deadline = d.clients(), -1
	if d.oneIn(2) {
		s.Rate, s.Length = d.scale(0.2, 1000), length
		return
	}
	s.Workers = int(d.scale(1, 201))
	s.Jobs = min(s.Workers*int(1+length/latency), maxRequests)
}

// RandomErrors is a host that fails some attempts, and perhaps some items always.
func RandomErrors(seed uint64) Scenario {
	d := newDice(seed, 1)
	h := d.host(0.6)
	if d.oneIn(3) {
		h.poison = d.between(0, 0.2)
	}
	s := Scenario{Server: h.start}
	d.load(&s, h.latency, 30*sec+10*h.latency)
	if s.Rate > 0 {
		s.Length = min(max(s.Length, seconds(300/s.Rate)), seconds(maxRequests/s.Rate))
	}
	s.Name = describe(s, h)
	return s
}

// RandomOutage is a host that is away for a while, which it returns too.
func RandomOutage(seed uint64) (s Scenario, from, to time.Duration) {
	d := newDice(seed, 2)
	h := d.host(0.1)
	h.from = seconds(d.between(0, 3)) + 2*h.latency
	h.to = h.from + seconds(d.between(0.5, 12))
	d.load(&s, h.latency, h.to+3*sec)
	if s.Workers > 0 { // it must not finish before the outage
		h.from = min(h.from, h.latency*time.Duration(s.Jobs/s.Workers)/4)
		h.to = min(h.to, h.from+12*sec)
	}
	s.Server, s.Name = h.start, describe(s, h)
	return s, h.from, h.to
}

// RandomOverload is a machine with some room to spare, which for a while runs slowly or is away.
func RandomOverload(seed uint64) Scenario {
	d := newDice(seed, 3)
	rate, busy := d.scale(5, 1000), d.between(0.5, 0.9)
	m := machine{workers: int(d.scale(1, 65))}
	m.work = seconds(busy * float64(m.workers) / rate)
	m.timeout = max(seconds(d.scale(0.5, 5)), 10*m.work)
	if d.oneIn(2) {
		m.shedAfter = min(max(time.Duration(d.scale(10, 100))*m.work/time.Duration(m.workers), m.work/4), m.timeout/2)
		m.rejectCost = time.Duration(d.between(0, 0.5) * float64(m.work))
	}
	from, length := seconds(d.between(0, 30))+2*m.work, seconds(d.between(1, 8))
	s := Scenario{Rate: rate, Transports: d.clients(), Deadline: []time.Duration{-1, max(10*sec, 5*m.timeout)}[d.IntN(2)]}
	// Working off the backlog takes longer the less room there is.
	s.Length = from + length + time.Duration(float64(length+m.timeout)/(1-busy)) + 90*sec + 20*m.work
	away := d.oneIn(3)
	if away {
		s.Server = func() Server { return phases(from, from+length, m.start(), down, m.start()) }
	} else {
		m.slowFrom, m.slowTo = from, from+length
		s.Server = m.start
	}
	s.Name = describe(s, fmt.Sprintf("%+v, %.0f%% busy, away %v for %v from %v", m, 100*busy, away, length, from))
	return s
}

func describe[S host | string](s Scenario, server S) string {
	return fmt.Sprintf("%.3g/s, %d jobs on %d workers, %d clients, deadline %v: %+v", s.Rate, s.Jobs, s.Workers, s.Transports, s.Deadline, server)
}
