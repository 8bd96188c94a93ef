package outage

import (
	"math/rand/v2"
	"net/http"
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

func doneAfter(target float64) Figure { return atMost("done after, s", target, (*Run).End) }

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

// blip is a fault from 5 s to 10 s.
func blip(name string, well, fault Server) Scenario {
	return Scenario{
		Name: name, Length: 15 * sec,
		Server:  func() Server { return phases(5*sec, 10*sec, well, fault, well) },
		Figures: []Figure{succeed(99).during("outage", 5*sec, 10*sec), load(1.1).during("outage", 5*sec, 10*sec)},
	}
}

func overload(name string, transports int, m machine) Scenario {
	m.slowFrom, m.slowTo = 5*sec, 8*sec
	return Scenario{
		Name: name, Length: 60 * sec, Transports: transports, Server: m.start,
		Figures: []Figure{succeed(75), succeed(99.5).during("last 20 s", 40*sec, 60*sec)},
	}
}

func hostOf(r *http.Request) string { return r.URL.Host }

func paced(name string, jobs, workers int, server func() Server, attempts, seconds float64) Scenario {
	return Scenario{
		Name: name, Jobs: jobs, Workers: workers, Deadline: -1, Server: server,
		Job:     peers.Job{Options: []httpretry.Option{httpretry.Pace(hostOf)}},
		Figures: []Figure{succeed(100), load(attempts), doneAfter(seconds)},
	}
}

func hundredASecond() Server { return bucket(100) }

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
	Outage = blip("5 s outage", healthy, down).with(func(s *Scenario) {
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
// Each shows one thing. The random scenarios cover the ground between them.
var Scenarios = []Scenario{
	{
		Name: "Half of all attempts fail", Length: 20 * sec,
		Server:  func() Server { return sometimes(0.5, unavailable(usual), ok(usual)) },
		Figures: []Figure{succeed(92)},
	},
	{
		Name: "A dead path, 20% of traffic", Length: 20 * sec,
		Server: func() Server { return deadOr(sometimes(0.1, unavailable(usual), ok(usual))) },
		URL: func(rng *rand.Rand) string {
			if rng.Float64() < 0.2 {
				return "http://api.test/dead"
			}
			return "http://api.test/live"
		},
		Figures: []Figure{succeed(99.8).of("live"), took("median", 0.5, 1.2).of("dead")},
	},
	{
		Name: "500 at once, each failing once", Jobs: 500, Workers: 500, Server: failsEachOnce,
		Figures: []Figure{succeed(100), took("p99", 0.99, 0.25)},
	},

	{
		Name: "One request, 12 s outage", Jobs: 1, Workers: 1, Deadline: -1,
		Server:  func() Server { return phases(0, 12*sec, healthy, down, healthy) },
		Figures: []Figure{succeed(100), load(14), doneAfter(15.5)},
	},
	Outage,
	blip("5 s outage, widely spread latency", spread(1, always(ok(200*ms))), spread(1, always(unavailable(200*ms)))),
	blip("5 s outage, 3 s answers", always(ok(3*sec)), down).with(func(s *Scenario) { s.Deadline = -1 }),
	blip("5 s hang, 500 ms attempt timeout", healthy, always(hung)).with(func(s *Scenario) { s.Job.AttemptTimeout = 500 * ms }),
	{
		Name: "60 s outage, no deadline", Length: 65 * sec, Rate: 50, Deadline: -1,
		Server:  func() Server { return phases(5*sec, time.Hour, healthy, down, healthy) },
		Figures: []Figure{load(1.05).during("outage", 5*sec, 65*sec), took("median", 0.5, 16)},
	},

	Overload,
	overload("Overload, 100 transports", 100, oneProcessor),
	overload("Overload, rejections cost capacity", 1, machine{timeout: sec, workers: 1, work: 4 * ms, shedAfter: 200 * ms, rejectCost: 2 * ms}),
	{
		Name: "Restart with an empty queue", Length: 60 * sec,
		Server:  func() Server { return phases(5*sec, 8*sec, oneProcessor.start(), down, oneProcessor.start()) },
		Figures: []Figure{succeed(95)},
	},
	{
		Name: "2,000 jobs, 50 workers, 20 slots, bare 503s", Jobs: 2000, Workers: 50, Deadline: -1,
		Server:  func() Server { return slots(20, 200*ms) },
		Figures: []Figure{succeed(95)},
	},

	{
		Name: "2,000 jobs, 50 workers, limit 100/s", Jobs: 2000, Workers: 50, Deadline: -1, Server: hundredASecond,
		Figures: []Figure{succeed(100), load(1.5), doneAfter(25)},
	},
	paced("Pace: the same", 2000, 50, hundredASecond, 1.1, 26),
	paced("Pace: 1,000 jobs, 20 workers, 100 per 5 s window", 1000, 20, func() Server { return windows(100, 5*sec) }, 1.1, 55),
	paced("Pace: 4,000 jobs, 20 workers, 10/s raised to 100/s at 20 s", 4000, 20, func() Server {
		raised := bucket(100)
		return phases(20*sec, time.Hour, bucket(10), raised, raised)
	}, 1.1, 85),
	paced("Pace: 3,000 jobs, 50 workers, 1% stray 429s", 3000, 50, func() Server { return sometimes(0.01, limited, ok(100*ms)) }, 1.05, 15),
	paced("Pace: 1,000 jobs, 20 workers, 30% stray 429s", 1000, 20, func() Server { return sometimes(0.3, limited, ok(100*ms)) }, 1.6, 240),

	Unhedged,
	Hedged,
	hedged("Every answer turns slow, hedged after 20 ms", peers.Job{Hedge: 20 * ms},
		phases(5*sec, time.Hour, healthy, always(ok(20*usual)), healthy), load(1.1).during("slow", 5*sec, 30*sec)),
}
