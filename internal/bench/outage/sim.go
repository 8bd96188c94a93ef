// Package outage simulates failing servers under real retrying transports, in
// the virtual time of testing/synctest. Its tests assert httpretry's targets, and
// with -report print every library's figures and draw the chart.
package outage

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/bench/peers"
)

// Scenario is a server, a load on it and the figures to take.
type Scenario struct {
	Name   string
	Server func() Server
	Job    peers.Job

	Length     time.Duration // of the arrivals
	Rate       float64       // Poisson arrivals a second; default 200
	Jobs       int           // if set, this many requests instead, from Workers
	Workers    int
	Transports int           // default 1
	Deadline   time.Duration // default 10 s; negative for none
	URL        func(rng *rand.Rand) string

	Figures []Figure
}

// Request is the record of one call.
type Request struct {
	URL        string
	Start, End time.Duration
	OK         bool
}

// Run is the record of one scenario under one library.
type Run struct {
	Requests []Request
	Attempts []time.Duration // when each reached the server
}

// world is the state of a run. Its lock also covers the Server.
type world struct {
	mu     sync.Mutex
	rng    *rand.Rand
	began  time.Time
	server Server
	run    Run
}

// Simulate must be called in a synctest bubble. It returns nil if the library
// cannot do the scenario's job. The seed fixes the load and the server's dice,
// but not the libraries' jitter.
func (s Scenario) Simulate(lib peers.Library, seed uint64) *Run {
	w := &world{rng: rand.New(rand.NewPCG(seed, 1)), began: time.Now(), server: s.Server()}
	transports := make([]http.RoundTripper, max(s.Transports, 1))
	for i := range transports {
		transports[i] = lib.New(w, s.Job)
		if transports[i] == nil {
			return nil
		}
	}
	load := rand.New(rand.NewPCG(seed, 2))
	var calls sync.WaitGroup
	var taken atomic.Int64
	for worker := range s.Workers {
		calls.Go(func() {
			for job := int(taken.Add(1)); job <= s.Jobs; job = int(taken.Add(1)) {
				w.call(transports[worker%len(transports)], "http://api.test/jobs/"+strconv.Itoa(job), s.Deadline)
			}
		})
	}
	for n := 0; s.Jobs == 0; n++ {
		time.Sleep(seconds(load.ExpFloat64() / cmp.Or(s.Rate, 200)))
		if time.Since(w.began) >= s.Length {
			break
		}
		url := "http://api.test/items/" + strconv.Itoa(n)
		if s.URL != nil {
			url = s.URL(load)
		}
		rt := transports[load.IntN(len(transports))]
		calls.Go(func() { w.call(rt, url, s.Deadline) })
	}
	calls.Wait()
	time.Sleep(time.Hour) // for abandoned attempts to end
	return &w.run
}

func (w *world) call(rt http.RoundTripper, url string, deadline time.Duration) {
	ctx := context.Background()
	if deadline >= 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cmp.Or(deadline, 10*time.Second))
		defer cancel()
	}
	r := Request{URL: url, Start: time.Since(w.began)}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		panic(err)
	}
	if resp, err := rt.RoundTrip(req); err == nil {
		r.OK = resp.StatusCode == http.StatusOK
		_ = resp.Body.Close()
	}
	r.End = time.Since(w.began)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.run.Requests = append(w.run.Requests, r)
}

// RoundTrip plays the server.
func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	w.mu.Lock()
	now := time.Since(w.began)
	w.run.Attempts = append(w.run.Attempts, now)
	a := w.server(now, req, w.rng)
	w.mu.Unlock()
	select {
	case <-req.Context().Done():
		return nil, context.Cause(req.Context())
	case <-time.After(a.After):
	}
	if a.Err != nil {
		return nil, a.Err
	}
	return &http.Response{StatusCode: a.Status, Header: a.Header, Body: http.NoBody, Request: req}, nil
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

// Where returns the run with only the requests that keep accepts.
func (r *Run) Where(keep func(Request) bool) *Run {
	return &Run{Requests: slices.DeleteFunc(slices.Clone(r.Requests), func(q Request) bool { return !keep(q) }), Attempts: r.Attempts}
}

// During returns the requests that began, and the attempts made, in [from, to).
func (r *Run) During(from, to time.Duration) *Run {
	part := r.Where(func(q Request) bool { return q.Start >= from && q.Start < to })
	first, _ := slices.BinarySearch(r.Attempts, from)
	end, _ := slices.BinarySearch(r.Attempts, to)
	part.Attempts = r.Attempts[first:end]
	return part
}

// Success is the percentage of requests that succeeded.
func (r *Run) Success() float64 {
	return 100 * float64(len(r.Where(func(q Request) bool { return q.OK }).Requests)) / float64(len(r.Requests))
}

// Load is the number of attempts per request.
func (r *Run) Load() float64 { return float64(len(r.Attempts)) / float64(len(r.Requests)) }

// Took is the q quantile of the requests' durations, in seconds.
func (r *Run) Took(q float64) float64 {
	took := make([]float64, len(r.Requests))
	for i, req := range r.Requests {
		took[i] = (req.End - req.Start).Seconds()
	}
	slices.Sort(took)
	return took[int(q*float64(len(took)-1))]
}

// End is when the last request ended, in seconds.
func (r *Run) End() (end float64) {
	for _, req := range r.Requests {
		end = max(end, req.End.Seconds())
	}
	return end
}
