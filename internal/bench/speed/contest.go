package main

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/httpretry/httpretry/internal/bench/peers"
)

const (
	minRounds = 11
	// A pool's answers come in waves, so its turn spans several.
	minPoolRequests = 4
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
func compete(w workload, length, turn time.Duration, rounds int) (*contest, error) {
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
	n, err := r.warmUp(all, turn)
	for began := time.Now(); err == nil && (len(c.limit.turns) < rounds || time.Since(began) < length); {
		err = c.round(r, n)
	}
	return c, err
}

// warmUp fills the pools, and returns how many requests each caller is to make in a turn.
func (r *rig) warmUp(all []*contestant, turn time.Duration) (n int, err error) {
	for _, c := range all {
		if _, err := r.turn(c, 1); err != nil {
			return 0, err
		}
	}
	n = 1
	if r.pool > 0 {
		n = minPoolRequests
	}
	for ; ; n *= 2 {
		first, err1 := r.turn(all[0], n)
		second, err2 := r.turn(all[1], n)
		took := time.Duration(min(first.ns, second.ns) * float64(n*r.callers()))
		if err := errors.Join(err1, err2); err != nil || took >= turn {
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
		began := time.Now()
		each, err := r.turn(players[i], n)
		if err != nil {
			return err
		}
		costs[i] = each
		players[i].spent += time.Since(began)
	}
	for i, player := range players {
		player.turns = append(player.turns, pair{own: costs[i], limit: costs[0]})
	}
	return nil
}

// turn measures n requests for each caller.
func (r *rig) turn(c *contestant, n int) (cost, error) {
	var before, after runtime.MemStats
	earlier := r.requests()
	runtime.ReadMemStats(&before)
	took, err := r.load(c.request, n)
	runtime.ReadMemStats(&after)
	if err == nil {
		err = r.audit()
	}
	if err != nil {
		return cost{}, fmt.Errorf("%v: %s: %w", r.workload, c.name, err)
	}
	bytes, timed, all := after.TotalAlloc-before.TotalAlloc, float64(n*r.callers()), float64(r.requests()-earlier)
	if bytes > litter {
		runtime.GC()
	}
	return cost{float64(took) / timed, float64(bytes) / all, float64(after.Mallocs-before.Mallocs) / all}, nil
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
