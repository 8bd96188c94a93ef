package main

import (
	"context"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/bench/peers"
)

const (
	replicas   = 3
	outageStep = 700 * time.Millisecond
)

// fault is one row of the table of faults.
type fault struct {
	name   string
	via    protocol
	rate   float64       // requests a second, sent whether or not earlier ones have ended; 0 for one in all
	outage bool          // all replicas are sick for a while, instead of one for good
	delay  time.Duration // how late a sick replica answers; with 0 it sends a 503
	job    peers.Job

	lengths  []time.Duration // of the trials
	deadline time.Duration   // of each request
}

// faultRows have no TLS over HTTP/1.1, where the handshakes of one library would slow the others.
func faultRows() []fault {
	rows := []fault{
		{name: "p99, one replica of three sends 503", via: plain, rate: 200},
		{name: "p99, one replica of three sends 503", via: http2, rate: 200},
		{name: "p99, one replica of three hangs, AttemptTimeout of 500 ms", via: http2, rate: 200, delay: time.Hour, job: peers.Job{AttemptTimeout: 500 * time.Millisecond}},
		{name: "p99, one replica of three takes 800 ms, Hedge at 100 ms", via: http2, rate: 200, delay: 800 * time.Millisecond, job: peers.Job{Hedge: 100 * time.Millisecond}},
		{name: "Finish after an outage, one request", via: plain, outage: true},
		{name: "Finish after an outage, 20 requests a second", via: plain, rate: 20, outage: true},
	}
	// Outages have many lengths, since any one would suit some library's schedule.
	var outages []time.Duration
	for length := outageStep; length <= 8*outageStep; length += outageStep {
		outages = append(outages, length)
	}
	for i := range rows {
		f := &rows[i]
		f.deadline, f.lengths = 8*time.Second, slices.Repeat([]time.Duration{2 * time.Second}, 3)
		switch {
		case f.outage:
			f.lengths = outages
		case f.job.Hedge > 0: // the first 100 ms, in which few may be hedged, must be under 1% of a trial
			f.lengths = slices.Repeat([]time.Duration{15 * time.Second}, 3)
		}
	}
	return rows
}

func (f fault) String() string { return f.name + ", " + string(f.via) }

// outcome is the mean of the trials. Its time counts failed requests too.
type outcome struct {
	success, attempts float64 // a request
	time              time.Duration
}

// outcomes has the bare transport with no fault and with it, httpretry twice to show
// the noise, and the peers, of which those that cannot do the job are nil.
type outcomes struct {
	healthy, unaided, ours, again *outcome
	peers                         []*outcome
}

func faultColumns() []string {
	names := []string{"No fault", "No retries", peers.Ours.Name, peers.Ours.Name + " again"}
	for _, lib := range peers.All[1:] {
		names = append(names, lib.Name)
	}
	return names
}

// run has the libraries go side by side, with a new client and server for each trial.
func (f fault) run() outcomes {
	libs := slices.Concat([]peers.Library{bare, bare, peers.Ours}, peers.All)
	all := make([]*outcome, len(libs))
	trials := len(f.lengths)
	var running sync.WaitGroup
	var mu sync.Mutex
	for i, lib := range libs {
		if lib.New(nil, f.job) == nil {
			continue
		}
		all[i] = new(outcome)
		for number := range trials {
			running.Go(func() {
				t := &trial{fault: f, number: number, healthy: i == 0}
				o := t.run(&http.Client{Transport: lib.New(nil, f.job)})
				mu.Lock()
				defer mu.Unlock()
				all[i].success += o.success / float64(trials)
				all[i].attempts += o.attempts / float64(trials)
				all[i].time += o.time / time.Duration(trials)
			})
		}
	}
	running.Wait()
	return outcomes{healthy: all[0], unaided: all[1], ours: all[2], again: all[3], peers: all[4:]}
}

// trial is one client against one server, which stands for a balancer and its replicas.
type trial struct {
	fault
	number  int
	healthy bool

	end      time.Time // of the requests' starts, and of an outage
	attempts atomic.Int64
}

type sickKey struct{}

// balance gives the first connection to the sick replica, and others to a random one.
// Each library meets the same sequence.
func (t *trial) balance() func(context.Context, net.Conn) context.Context {
	random, sick := rand.New(rand.NewPCG(uint64(t.number), 0)), true
	return func(ctx context.Context, _ net.Conn) context.Context {
		ctx = context.WithValue(ctx, sickKey{}, sick)
		sick = random.IntN(replicas) == 0
		return ctx
	}
}

func (t *trial) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	t.attempts.Add(1)
	sick := r.Context().Value(sickKey{}).(bool)
	if t.outage {
		sick = time.Now().Before(t.end)
	}
	switch {
	case t.healthy || !sick:
	case t.delay == 0:
		w.WriteHeader(http.StatusServiceUnavailable)
	default:
		select {
		case <-time.After(t.delay):
		case <-r.Context().Done():
		}
	}
}

func (t *trial) run(client *http.Client) outcome {
	s := httptest.NewUnstartedServer(t)
	s.Config.ConnContext = t.balance()
	length := t.lengths[t.number]
	began := time.Now().Add(rand.N(length / 4)) // trials in step would queue for the processors
	if !t.outage {                              // and at these rates, they would overload them
		began = began.Add(time.Duration(t.number) * length)
	}
	t.end = began.Add(length)
	start(s, t.via)
	defer s.Close()
	defer s.CloseClientConnections()

	n := max(1, int(t.rate*length.Seconds()))
	latencies, ends := make([]time.Duration, n), make([]time.Duration, n)
	var succeeded atomic.Int64
	var calls sync.WaitGroup
	for i := range n {
		due := began.Add(length * time.Duration(i) / time.Duration(n))
		time.Sleep(time.Until(due))
		calls.Go(func() {
			if succeeds(client, s.URL, t.deadline) {
				succeeded.Add(1)
			}
			latencies[i], ends[i] = time.Since(due), time.Since(t.end)
		})
	}
	calls.Wait()
	slices.Sort(latencies)
	o := outcome{success: float64(succeeded.Load()) / float64(n), attempts: float64(t.attempts.Load()) / float64(n), time: latencies[(n-1)*99/100]}
	if t.outage {
		o.time = max(slices.Max(ends), 0)
	}
	return o
}

func succeeds(client *http.Client, url string, timeout time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	check(err)
	resp, err := client.Do(req)
	if err != nil {
		return false
	}
	_, err = consume(resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}
