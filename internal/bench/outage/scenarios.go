package outage

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/bench/peers"
)

// Figure is one measure of a run, with httpretry's target for it.
type Figure struct {
	Name    string
	Of      func(*Run) float64
	Target  float64
	AtLeast bool // else at most
}

func atLeast(name string, target float64, of func(*Run) float64) Figure {
	return Figure{Name: name, Of: of, Target: target, AtLeast: true}
}

func atMost(name string, target float64, of func(*Run) float64) Figure {
	return Figure{Name: name, Of: of, Target: target}
}

func succeed(target float64) Figure { return atLeast("succeed, %", target, (*Run).Success) }

func load(target float64) Figure { return atMost("attempts per request", target, (*Run).Load) }

func took(name string, q, target float64) Figure {
	return atMost(name+", s", target, func(r *Run) float64 { return r.Took(q) })
}

// during takes the figure over a stretch of the run.
func (f Figure) during(when string, from, to time.Duration) Figure {
	of := f.Of
	f.Name, f.Of = when+": "+f.Name, func(r *Run) float64 { return of(r.During(from, to)) }
	return f
}

// of takes the figure over the URLs that have a word in them.
func (f Figure) of(word string) Figure {
	of := f.Of
	f.Name, f.Of = word+": "+f.Name, func(r *Run) float64 {
		return of(r.Where(func(q Request) bool { return strings.Contains(q.URL, word) }))
	}
	return f
}

func flaky(percent, target float64) Scenario {
	return Scenario{
		Name: fmt.Sprintf("%v%% of attempts fail", percent), Length: 60 * sec,
		Server:  func() Server { return sometimes(percent/100, unavailable(usual), ok(usual)) },
		Figures: []Figure{succeed(target)},
	}
}

// blip is an outage from 5 s to 10 s.
func blip(name string, rate float64, before, during, after Server, saved, attempts float64) Scenario {
	return Scenario{
		Name: name, Rate: rate, Length: 15 * sec,
		Server:  func() Server { return phases(5*sec, 10*sec, before, during, after) },
		Figures: []Figure{succeed(saved).during("outage", 5*sec, 10*sec), load(attempts).during("outage", 5*sec, 10*sec)},
	}
}

func plainBlip(name string, rate float64, latency time.Duration, saved, attempts float64) Scenario {
	return blip(name, rate, always(ok(latency)), always(unavailable(latency)), always(ok(latency)), saved, attempts)
}

func overload(name string, transports int, m machine) Scenario {
	m.slowFrom, m.slowTo = 5*sec, 8*sec
	return Scenario{
		Name: name, Length: 60 * sec, Transports: transports, Server: m.start,
		Figures: []Figure{succeed(99.9).during("last 20 s", 40*sec, 60*sec)},
	}
}

func partlyDead(name, deadURL string, figures ...Figure) Scenario {
	return Scenario{
		Name: name, Length: 30 * sec, Figures: figures,
		Server: func() Server { return deadOr(sometimes(0.1, unavailable(usual), ok(usual))) },
		URL: func(rng *rand.Rand) string {
			if rng.Float64() < 0.2 {
				return deadURL + strconv.Itoa(rng.IntN(1000))
			}
			return "http://api.test/live/" + strconv.Itoa(rng.IntN(1000))
		},
	}
}

func hostOf(r *http.Request) string { return r.URL.Host }

func paced(name string, jobs, workers int, server func() Server, attempts, seconds float64) Scenario {
	return Scenario{
		Name: name, Jobs: jobs, Workers: workers, Deadline: -1, Server: server,
		Job:     peers.Job{Options: []httpretry.Option{httpretry.Pace(hostOf)}},
		Figures: []Figure{succeed(100), load(attempts), atMost("done after, s", seconds, (*Run).End)},
	}
}

func pacedBucket(rate, burst float64, latency time.Duration, jobs, workers int, attempts, slack float64) Scenario {
	name := fmt.Sprintf("Pace: %d jobs, %d workers, %v/s, burst %v, %v", jobs, workers, rate, burst, latency)
	limited := Answer{After: latency, Status: http.StatusTooManyRequests, Header: http.Header{
		"Retry-After": {strconv.Itoa(int(math.Ceil(1 / rate)))},
	}}
	return paced(name, jobs, workers, func() Server { return bucket(rate, burst, latency, limited) }, attempts, slack*float64(jobs)/rate)
}

func hedged(name string, job peers.Job, server Server, figures ...Figure) Scenario {
	return Scenario{Name: name, Length: 30 * sec, Job: job, Server: func() Server { return server }, Figures: figures}
}

func (s Scenario) with(change func(*Scenario)) Scenario {
	change(&s)
	return s
}

var (
	oneProcessor = machine{timeout: sec, workers: 1, work: 4 * ms}
	healthy      = always(ok(usual))
	down         = always(unavailable(usual))
	// longTail makes 2% of answers 50 times slower.
	longTail = spread(0.2, sometimes(0.02, ok(50*usual), ok(usual)))

	// Outage is the first scenario of the chart.
	Outage = plainBlip("5 s outage", 200, usual, 99.5, 1.1).with(func(s *Scenario) {
		s.Figures = append(s.Figures, atMost("outage: done after recovery, s", 1,
			func(r *Run) float64 { return r.During(5*sec, 10*sec).End() - 10 }))
	})
	// Overload is the second.
	Overload = overload("Overload", 1, oneProcessor)

	// Unhedged is what Hedged is measured against.
	Unhedged = hedged("Long tail, not hedged", peers.Job{}, longTail, took("p99", 0.99, 0.6))
	// Hedged has the same tail.
	Hedged = hedged("Long tail, hedged at p95", peers.Job{HedgeQuantile: 0.95}, longTail, took("p99", 0.99, 0.05), load(1.06))
)

// Scenarios are GETs with a deadline of 10 s, answered in 10 ms, unless they say otherwise.
var Scenarios = []Scenario{
	flaky(10, 99.9),
	flaky(30, 98.7),
	flaky(50, 90),
	{
		Name: "10% fail, and latency rises tenfold for good", Length: 90 * sec,
		Server: func() Server {
			slower := sometimes(0.1, unavailable(10*usual), ok(10*usual))
			return phases(10*sec, time.Hour, sometimes(0.1, unavailable(usual), ok(usual)), slower, slower)
		},
		Figures: []Figure{succeed(99), succeed(99.9).during("last 20 s", 70*sec, 90*sec)},
	},
	Outage,
	plainBlip("5 s outage, 200 ms latency", 200, 200*ms, 99, 1.1),
	plainBlip("5 s outage, 200 ms latency, 1,000/s", 1000, 200*ms, 99, 1.1),
	plainBlip("5 s outage, 30/s", 30, usual, 99, 1.2),
	plainBlip("5 s outage, 5/s", 5, usual, 85, 1.6),
	blip("5 s outage, connections refused", 200, healthy, always(refused), healthy, 99.5, 1.1),
	blip("5 s outage, widely spread latency", 200, spread(1, healthy), spread(1, down), spread(1, healthy), 99, 1.1),
	blip("5 s outage, ten times slower afterwards", 200, healthy, down, always(ok(10*usual)), 99, 1.1),
	blip("5 s hang, 500 ms attempt timeout", 200, healthy, always(hung), healthy, 99, 1.1).
		with(func(s *Scenario) { s.Job.AttemptTimeout = 500 * ms }),
	blip("5 s hang, 200 ms latency, 500 ms attempt timeout", 200, always(ok(200*ms)), always(hung), always(ok(200*ms)), 99, 1.1).
		with(func(s *Scenario) { s.Job.AttemptTimeout = 500 * ms }),
	{
		Name: "5% hang, 200 ms latency, 500 ms attempt timeout", Length: 60 * sec, Job: peers.Job{AttemptTimeout: 500 * ms},
		Server:  func() Server { return spread(0.2, sometimes(0.05, ok(30*sec), ok(200*ms))) },
		Figures: []Figure{succeed(99.9)},
	},
	{
		Name: "60 s outage, no deadline", Length: 65 * sec, Deadline: -1,
		Server:  func() Server { return phases(5*sec, time.Hour, healthy, down, healthy) },
		Figures: []Figure{load(1.05).during("outage", 5*sec, 65*sec), took("slowest failure", 1, 12)},
	},
	{
		Name: "60 s outage, Background()", Length: 70 * sec, Rate: 50, Deadline: -1,
		Job:     peers.Job{Options: []httpretry.Option{httpretry.Background()}},
		Server:  func() Server { return phases(5*sec, 65*sec, healthy, down, healthy) },
		Figures: []Figure{succeed(100), load(1.1).during("outage", 5*sec, 65*sec)},
	},
	Overload,
	overload("Overload, 20 transports", 20, oneProcessor),
	overload("Overload, 100 transports", 100, oneProcessor),
	overload("Overload, 16 workers", 1, machine{timeout: sec, workers: 16, work: 64 * ms}),
	overload("Overload, rejections cost capacity", 1, machine{timeout: sec, workers: 1, work: 4 * ms, shedAfter: 100 * ms, rejectCost: 2 * ms}),
	{
		Name: "Twice the capacity, shed by the server", Length: 30 * sec,
		Server:  machine{timeout: sec, workers: 1, work: 10 * ms, shedAfter: 20 * ms}.start,
		Figures: []Figure{succeed(48).during("steady", 5*sec, 20*sec), load(1.5).during("steady", 5*sec, 20*sec)},
	},
	{
		Name: "Restart with an empty queue", Length: 60 * sec,
		Server:  func() Server { return phases(5*sec, 8*sec, oneProcessor.start(), down, oneProcessor.start()) },
		Figures: []Figure{succeed(98)},
	},
	{
		Name: "One request, 0.5 s outage", Jobs: 1, Workers: 1,
		Server:  func() Server { return phases(0, 500*ms, healthy, down, healthy) },
		Figures: []Figure{succeed(99)},
	},
	{
		Name: "500 at once, each failing once", Jobs: 500, Workers: 500, Server: failsEachOnce,
		Figures: []Figure{succeed(100), took("p99", 0.99, 0.25)},
	},
	{
		Name: "50 at once, limited to 20/s by bare 503s", Jobs: 50, Workers: 50, Figures: []Figure{succeed(99)},
		Server: func() Server { return bucket(20, 6, ms, unavailable(ms)) },
	},
	{
		Name: "30 at once, limited to 10/s, no burst, by bare 503s", Jobs: 30, Workers: 30, Figures: []Figure{succeed(75)},
		Server: func() Server { return bucket(10, 1, ms, unavailable(ms)) },
	},
	partlyDead("A dead path, 20% of traffic", "http://api.test/dead/", succeed(99.8).of("live"), took("median", 0.5, 1.2).of("dead")),
	partlyDead("A dead host, 20% of traffic", "http://dead.test/items/", succeed(99.8).of("live")),

	pacedBucket(100, 10, usual, 2000, 50, 1.1, 1.25),
	pacedBucket(100, 100, usual, 2000, 50, 1.1, 1.25),
	pacedBucket(100, 10, 0, 2000, 50, 1.1, 1.25),
	pacedBucket(100, 100, 0, 2000, 50, 1.1, 1.25),
	pacedBucket(100, 10, 100*ms, 2000, 50, 1.1, 1.3),
	pacedBucket(100, 1, usual, 2000, 50, 1.1, 1.5),
	pacedBucket(700, 30, 20*ms, 20000, 200, 1.1, 1.35),
	pacedBucket(7, 3, 50*ms, 500, 10, 1.1, 1.3),
	pacedBucket(0.5, 1, usual, 100, 5, 1.25, 1.5),
	paced("Pace: 1,000 jobs, 20 workers, 100 per 5 s window", 1000, 20, func() Server { return windows(100, 5*sec) }, 1.1, 60),

	Unhedged,
	Hedged,
	hedged("Long tail, hedged after 20 ms", peers.Job{Hedge: 20 * ms}, longTail, took("p99", 0.99, 0.05), load(1.03)),
	hedged("Every answer turns slow, hedged after 20 ms", peers.Job{Hedge: 20 * ms},
		phases(5*sec, time.Hour, healthy, always(ok(20*usual)), healthy), load(1.1).during("slow", 5*sec, 30*sec)),
}
