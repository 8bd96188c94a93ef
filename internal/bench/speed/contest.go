package main

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/bench/peers"
)

const (
	shortestTurn = 4 * time.Millisecond
	minRounds    = 11
	// In a turn, each caller of a pool makes at least this many requests, or it
	// would be a fan-out.
	minPoolRequests = 8
	// A turn that allocates more than this has its garbage collected before the next.
	litter = 64 * mib
)

// contest is the outcome of one workload. The control is a second bare transport,
// so any difference between it and the limit is noise.
type contest struct {
	limit, control, ours *contestant
	peers                []*contestant
}

type contestant struct {
	name    string
	request func(lane int) error
	spent   time.Duration
	turns   []pair
}

// pair is a turn, with the limit's in the same round.
type pair struct{ own, limit cost }

// cost is that of one request, the server's share included.
type cost struct{ ns, bytes, allocs float64 }

// compete gives the contestants short, equal turns in shuffled order, so that the
// machine's moods fall on all alike.
func compete(w workload, length time.Duration, rounds int) (*contest, error) {
	r, err := newRig(w)
	if err != nil {
		return nil, err
	}
	defer r.close()
	runtime.GC() // of the row before
	var all []*contestant
	for _, lib := range slices.Concat([]peers.Library{bare, bare}, peers.All) {
		if request := r.client(lib); request != nil {
			all = append(all, &contestant{name: lib.Name, request: request})
		}
	}
	c := &contest{limit: all[0], control: all[1], ours: all[2], peers: all[3:]}
	n, err := r.warmUp(all)
	for began := time.Now(); err == nil && (len(c.limit.turns) < rounds || time.Since(began) < length); {
		err = c.round(r, n)
	}
	return c, err
}

// warmUp fills the pools, and returns how many requests each caller is to make in a turn.
func (r *rig) warmUp(all []*contestant) (n int, err error) {
	for _, c := range all {
		if _, _, err := r.turn(c, 1); err != nil {
			return 0, err
		}
	}
	for n = max(1, min(r.pool, 1)*minPoolRequests); ; n *= 2 {
		_, first, err1 := r.turn(all[0], n)
		_, second, err2 := r.turn(all[1], n)
		if err := errors.Join(err1, err2); err != nil || min(first, second) >= shortestTurn {
			return n, err
		}
	}
}

// round leaves out a peer that has used more time than the limit, so that a slow one
// does not take the samples from the close race.
func (c *contest) round(r *rig, n int) error {
	players := []*contestant{c.limit, c.control, c.ours}
	for _, peer := range c.peers {
		if peer.spent <= c.limit.spent || len(peer.turns) < 3 {
			players = append(players, peer)
		}
	}
	costs := make([]cost, len(players))
	for _, i := range rand.Perm(len(players)) {
		each, took, err := r.turn(players[i], n)
		if err != nil {
			return err
		}
		costs[i] = each
		players[i].spent += took
	}
	for i, player := range players {
		player.turns = append(player.turns, pair{own: costs[i], limit: costs[0]})
	}
	return nil
}

// turn times n requests by each caller.
func (r *rig) turn(c *contestant, n int) (cost, time.Duration, error) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	began := time.Now()
	err := r.load(c.request, n)
	took := time.Since(began)
	runtime.ReadMemStats(&after)
	if err == nil {
		err = r.audit()
	}
	if err != nil {
		return cost{}, 0, fmt.Errorf("%v: %s: %w", r.workload, c.name, err)
	}
	bytes, requests := after.TotalAlloc-before.TotalAlloc, float64(n*r.callers())
	if bytes > litter {
		runtime.GC()
	}
	return cost{float64(took) / requests, float64(bytes) / requests, float64(after.Mallocs-before.Mallocs) / requests}, took, nil
}

func (r *rig) load(request func(lane int) error, n int) error {
	waves, each := 1, n
	if r.fanOut > 0 {
		waves, each = n, 1
	}
	errs := make([]error, r.callers())
	for range waves {
		var callers sync.WaitGroup
		for lane := range errs {
			callers.Go(func() {
				for range each {
					if err := request(lane); err != nil {
						errs[lane] = err
						return
					}
				}
			})
		}
		callers.Wait()
	}
	return errors.Join(errs...)
}

// estimate is a median, with the half-width of its 95% interval by McGill's rule.
type estimate struct{ value, noise float64 }

func (c *contestant) estimate(of func(pair) float64) estimate {
	values := make([]float64, len(c.turns))
	for i, turn := range c.turns {
		values[i] = of(turn)
	}
	slices.Sort(values)
	n := len(values)
	return estimate{(values[(n-1)/2] + values[n/2]) / 2, 1.57 * (values[n*3/4] - values[n/4]) / math.Sqrt(float64(n))}
}

func ownTime(p pair) float64     { return p.own.ns }
func share(p pair) float64       { return p.limit.ns / p.own.ns }
func addedTime(p pair) float64   { return p.own.ns - p.limit.ns }
func addedBytes(p pair) float64  { return p.own.bytes - p.limit.bytes }
func addedAllocs(p pair) float64 { return p.own.allocs - p.limit.allocs }
