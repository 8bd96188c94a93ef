package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/bench/peers"
)

// Each worker checks the status and the byte counts, so this shows that every
// contestant really does every job.
func TestEveryContestantDoesTheWork(t *testing.T) {
	for _, w := range workloads(1) {
		w.size = min(w.size, 100*kib)
		results, err := compete(w, 1, 0)
		require.NoError(t, err, w.String())
		assert.Greater(t, len(results), 3, "%v has no peer", w)
	}
}

func TestRowNamesWhatFallsShort(t *testing.T) {
	cost := func(name string, ns, bytes float64) *result {
		return &result{name: name, ns: []float64{ns}, bytes: []float64{bytes}, allocs: []float64{1}}
	}
	w := get(workload{wire: inMemory})
	base, peer := cost("bare", 100, 64), cost("peer", 200, 164)
	assert.Contains(t, row(w, []*result{base, base, cost("ours", 140, 64), peer}), "| 0.40 | 0 (0) | 100 | 0.00 | - | met |")
	assert.Contains(t, row(w, []*result{base, base, cost("ours", 160, 144), peer}), "short: time, bytes")
}

// BenchmarkOurs is for profiling one row.
func BenchmarkOurs(b *testing.B) {
	for _, w := range workloads(1) {
		b.Run(strings.ReplaceAll(w.String(), "/", ""), func(b *testing.B) {
			r, err := newRig(w)
			require.NoError(b, err)
			defer r.close()
			work := r.contestant(peers.Ours)()
			b.ReportAllocs()
			for b.Loop() {
				if err := work(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// BenchmarkClock times the one clock read that every request pays for.
func BenchmarkClock(b *testing.B) {
	start := time.Now()
	for b.Loop() {
		time.Since(start)
	}
}
