package main

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/bench/peers"
	"github.com/httpretry/httpretry/internal/testkit"
)

func TestEveryContestantDoesTheWork(t *testing.T) {
	for _, w := range slices.Concat(loopbackRows(), memoryRows()) {
		t.Run(testName(w), func(t *testing.T) {
			w.size, w.reply = min(w.size, 100*kib), min(w.reply, 100*kib)
			w.fanOut, w.pool = min(w.fanOut, 4), min(w.pool, 4)
			c, err := compete(w, 0, 0, 1) // which checks statuses, bytes and attempts
			require.NoError(t, err)
			assert.NotEmpty(t, c.peers)
		})
	}
}

func TestTheRigCatchesACheat(t *testing.T) {
	type next = http.RoundTripper
	for name, tc := range map[string]struct {
		w     workload
		cheat func(next, *http.Request) (*http.Response, error)
		want  string
	}{
		"no upload": {put(inMemory, fromBytes, kib), func(base next, req *http.Request) (*http.Response, error) {
			req.Body = http.NoBody
			return base.RoundTrip(req)
		}, "status 400"},
		"no download": {workload{reply: kib}, func(base next, req *http.Request) (*http.Response, error) {
			resp, err := base.RoundTrip(req)
			resp.Body = http.NoBody
			return resp, err
		}, "with 0 bytes"},
		"no retry": {workload{retried: true}, next.RoundTrip, "status 503"},
		"no attempt": {workload{}, func(next, *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: http.StatusOK}, nil
		}, "0 attempts instead of 1"},
	} {
		t.Run(name, func(t *testing.T) {
			r, err := newRig(tc.w)
			require.NoError(t, err)
			defer r.close()
			request := r.client(peers.Library{Name: "cheat", New: func(base next, _ peers.Job) next {
				return testkit.RoundTripper(func(req *http.Request) (*http.Response, error) { return tc.cheat(base, req) })
			}})
			_, err = r.turn(&contestant{request: request}, 1)
			assert.ErrorContains(t, err, tc.want)
		})
	}
}

func TestEveryFaultHurts(t *testing.T) {
	for _, f := range faultRows() {
		t.Run(testName(f), func(t *testing.T) {
			t.Parallel()
			f.rate, f.lengths, f.deadline = 0, []time.Duration{2 * time.Second}, 4*time.Second
			o := f.run()
			assert.Equal(t, outcome{success: 1, attempts: 1, time: o.healthy.time}, *o.healthy)
			assert.InDelta(t, 1, o.unaided.attempts, 0)
			if f.delay == 0 {
				assert.Zero(t, o.unaided.success)
				assert.Greater(t, o.ours.attempts, 1.0)
			} else {
				assert.GreaterOrEqual(t, o.unaided.time, min(f.delay, f.deadline))
			}
		})
	}
}

// took makes a contestant that has had one turn, against a limit of 100 ns and 64 bytes.
func took(name string, ns, bytes float64) *contestant {
	return &contestant{name: name, turns: []pair{{own: cost{ns: ns, bytes: bytes}, limit: cost{ns: 100, bytes: 64}}}}
}

func TestLoopbackGoals(t *testing.T) {
	wide := workload{via: overTLS, fanOut: 40}
	for want, tc := range map[string]struct {
		w                   workload
		control, ours, peer float64
	}{
		"met":                          {wide, 100, 102, 600},
		"missed: fan-out":              {wide, 100, 102, 400},
		"missed: limit":                {workload{}, 100, 105, 110},
		"within noise: limit":          {workload{}, 103, 105, 110},
		"within noise: limit, fan-out": {wide, 120, 100, 510},
		"missed: peer":                 {workload{}, 100, 102, 100},
	} {
		t.Run(want, func(t *testing.T) {
			c := &contest{took("", 100, 0), took("", tc.control, 0), took("", tc.ours, 0), []*contestant{took("", 999, 0), took("", tc.peer, 0)}}
			assert.Contains(t, loopbackRow(tc.w, c), line(want))
		})
	}
}

func TestMemoryGoalsLeaveRehttpOut(t *testing.T) {
	rivals := []*contestant{took(peers.Retryablehttp.Name, 200, 964), took(peers.Failsafe.Name, 900, 164), took(peers.Rehttp.Name, 101, 64)}
	for want, ours := range map[string]*contestant{"met": took("", 150, 114), "missed: time, bytes": took("", 151, 115)} {
		t.Run(want, func(t *testing.T) {
			assert.Contains(t, memoryRow(workload{}, &contest{took("", 100, 64), took("", 100, 64), ours, rivals}), line(want))
		})
	}
}

func TestFaultGoalsIgnoreAPeerThatFails(t *testing.T) {
	rivals := []*outcome{{success: 1, time: 10}, {success: 0.5, time: 1}, nil}
	for want, ours := range map[string]*outcome{
		"met":                      {success: 1, time: 5},
		"missed: success":          {success: 0.9, time: 5},
		"missed: go-retryablehttp": {success: 1, time: 20},
	} {
		t.Run(want, func(t *testing.T) {
			assert.Contains(t, faultRow(fault{}, outcomes{healthy: &outcome{success: 1}, ours: ours, again: ours, peers: rivals}), line(want))
		})
	}
}

func TestChart(t *testing.T) {
	image, err := chart([]bar{{"a row", 97, 13}})
	require.NoError(t, err)
	for _, text := range []string{">a row<", ">97<", ">13<"} {
		assert.Contains(t, string(image), text)
	}
}

func testName(row interface{ String() string }) string {
	return strings.ReplaceAll(row.String(), "/", "")
}

// BenchmarkOurs is for profiling one row.
func BenchmarkOurs(b *testing.B) {
	for _, w := range slices.Concat(loopbackRows(), memoryRows()) {
		b.Run(testName(w), func(b *testing.B) {
			r, err := newRig(w)
			require.NoError(b, err)
			defer r.close()
			request := r.client(peers.Ours)
			b.ReportAllocs()
			b.ResetTimer()
			_, err = r.load(request, b.N)
			require.NoError(b, err)
		})
	}
}
