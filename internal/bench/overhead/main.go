// Command overhead prints the time and memory that httpretry and its peers add
// to a bare transport, as ratios within one run.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"regexp"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/bench/peers"
)

func main() {
	match := flag.String("rows", "", "run only the rows that match this regular expression")
	rounds := flag.Int("rounds", 31, "turns per contestant")
	turn := flag.Duration("turn", 15*time.Millisecond, "length of one turn")
	scale := flag.Float64("scale", 1, "multiply every request body's size")
	flag.Parse()
	rows, err := regexp.Compile(*match)
	if err != nil {
		log.Fatal(err)
	}

	fmt.Println("| Workload | Bare | Ours adds | Best peer adds | Time ratio | Our bytes (allocations) | Best peer's bytes | Bytes ratio | Throughput vs bare | Goal |")
	fmt.Println("| --- | --- | --- | --- | --- | --- | --- | --- | --- | --- |")
	for _, w := range workloads(*scale) {
		if !rows.MatchString(w.String()) {
			continue
		}
		results, err := compete(w, *rounds, *turn)
		if err != nil {
			log.Fatalf("%v: %v", w, err)
		}
		fmt.Println(row(w, results))
	}
}

// result has one contestant's cost per request in each round.
type result struct {
	name              string
	ns, bytes, allocs []float64

	workers []func() error
	n       int // requests per worker and turn
}

// compete gives the contestants short turns in shuffled order, so that the
// machine's moods fall on all alike. The first two are both the bare transport,
// whose difference is the noise; the third is ours.
func compete(w workload, rounds int, turn time.Duration) ([]*result, error) {
	r, err := newRig(w)
	if err != nil {
		return nil, err
	}
	defer r.close()
	var results []*result
	for _, lib := range slices.Concat([]peers.Library{bare, bare}, peers.All) {
		if newWorker := r.contestant(lib); newWorker != nil {
			res := &result{name: lib.Name, n: 1, workers: []func() error{newWorker()}}
			for w.parallel && len(res.workers) < 4*runtime.GOMAXPROCS(0) {
				res.workers = append(res.workers, newWorker())
			}
			results = append(results, res)
		}
	}
	if w.size > 32*mib {
		rounds = min(rounds, 5)
	} else if w.wire != inMemory {
		rounds *= 3
	}
	for _, res := range results {
		if err := res.calibrate(turn); err != nil {
			return nil, err
		}
	}
	for range rounds {
		for _, i := range rand.Perm(len(results)) {
			if _, err := results[i].takeTurn(); err != nil {
				return nil, err
			}
		}
	}
	return results, nil
}

func (r *result) calibrate(turn time.Duration) error {
	for {
		took, err := r.takeTurn()
		if err != nil || took >= turn*2/3 {
			r.ns, r.bytes, r.allocs = nil, nil, nil
			return err
		}
		r.n *= 2
	}
}

func (r *result) takeTurn() (time.Duration, error) {
	var before, after runtime.MemStats
	var wg sync.WaitGroup
	errs := make([]error, len(r.workers))
	runtime.ReadMemStats(&before)
	start := time.Now()
	for i, work := range r.workers {
		wg.Go(func() {
			for range r.n {
				if err := work(); err != nil {
					errs[i] = fmt.Errorf("%s: %w", r.name, err)
					return
				}
			}
		})
	}
	wg.Wait()
	took := time.Since(start)
	runtime.ReadMemStats(&after)
	n := float64(r.n * len(r.workers))
	r.ns = append(r.ns, float64(took)/n)
	r.bytes = append(r.bytes, float64(after.TotalAlloc-before.TotalAlloc)/n)
	r.allocs = append(r.allocs, float64(after.Mallocs-before.Mallocs)/n)
	return took, errors.Join(errs...)
}
