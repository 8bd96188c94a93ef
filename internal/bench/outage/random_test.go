package outage

import (
	"flag"
	"math"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/bench/peers"
)

var (
	// The rules were tuned on seeds below 10,000.
	firstSeed = flag.Uint64("first", 1_000_000, "the first seed of the random scenarios")
	draws     = flag.Uint64("draws", 200, "how many random scenarios of each kind")
	largest   = flag.Float64("largest", 10_000, "skip random overloads of more requests than this, which are slow and the easiest")
	library   = flag.Int("library", 0, "the library that meets them, as an index of peers.All")
)

// property counts the scenarios in which something held.
type property struct {
	name string
	goal float64 // the share in which it should; 0 if it is only reported

	mu          sync.Mutex
	held, tried int
}

func (p *property) check(t *testing.T, held bool, s Scenario, seed uint64, figures ...float64) {
	t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.tried++
	if held {
		p.held++
	} else if p.goal > 0 {
		t.Logf("not so on seed %d, with %.4g: %s", seed, figures, s.Name)
	}
}

// onRandomScenarios runs try on each seed. A goal may then be missed by as much as chance
// would miss it once in a thousand runs.
func onRandomScenarios(t *testing.T, try func(t *testing.T, seed uint64), properties ...*property) {
	t.Helper()
	t.Run("seeds", func(t *testing.T) {
		for half := range uint64(2) {
			t.Run([]string{"even", "odd"}[half], func(t *testing.T) {
				t.Parallel()
				for i := half; i < *draws; i += 2 {
					try(t, *firstSeed+i)
				}
			})
		}
	})
	for _, p := range properties {
		n := float64(p.tried)
		t.Logf("%s: in %d of %d, %.1f%%", p.name, p.held, p.tried, 100*float64(p.held)/n)
		if p.goal > 0 {
			assert.Greater(t, p.tried, int(*draws/4), p.name)
			assert.GreaterOrEqual(t, float64(p.held), n*p.goal-3.1*math.Sqrt(n*p.goal*(1-p.goal))-1, p.name)
		}
	}
}

func TestRandomOverloads(t *testing.T) {
	ends := &property{name: "the overload ends", goal: 0.99}
	noRetries := peers.Library{New: func(base http.RoundTripper, _ peers.Job) http.RoundTripper { return base }}
	onRandomScenarios(t, func(t *testing.T, seed uint64) {
		s := RandomOverload(seed)
		if s.Rate*s.Length.Seconds() > *largest {
			return
		}
		tail := func(lib peers.Library) *Run { return simulate(t, s, lib, seed).During(s.Length-20*sec, s.Length) }
		ours := tail(peers.All[*library])
		ended := ours.Success() >= 99 && ours.Load() <= 1.25
		// A machine that fails some requests of a client that never retries has nothing to come back to.
		if ended || tail(noRetries).Success() >= 99 {
			ends.check(t, ended, s, seed, ours.Success(), ours.Load())
		}
	}, ends)
}

func TestRandomErrors(t *testing.T) {
	harmless := &property{name: "success is within 0.5 points of Budget(false)", goal: 0.99}
	prompt := &property{name: "a batch takes at most 1.5 times as long as under Budget(false)"}
	onRandomScenarios(t, func(t *testing.T, seed uint64) {
		s := RandomErrors(seed)
		ours := simulate(t, s, peers.All[*library], seed)
		s.Job.Options = []httpretry.Option{httpretry.Budget(false)}
		plain := simulate(t, s, peers.Ours, seed)
		harmless.check(t, ours.Success() >= plain.Success()-0.5, s, seed, ours.Success(), plain.Success())
		if s.Workers > 0 {
			prompt.check(t, ours.End() <= 1.5*plain.End(), s, seed)
		}
	}, harmless, prompt)
}

func TestRandomOutages(t *testing.T) {
	saved := &property{name: "the outage loses at most 1% of its requests", goal: 0.95}
	gentle := &property{name: "a client with 50 requests a second sends at most 1.15 attempts for each"}
	onRandomScenarios(t, func(t *testing.T, seed uint64) {
		s, from, to := RandomOutage(seed)
		outage := simulate(t, s, peers.All[*library], seed).During(from, to)
		if len(outage.Requests) == 0 {
			return
		}
		saved.check(t, outage.Success() >= 99, s, seed, outage.Success())
		if s.Rate >= 50*float64(s.Transports) && to-from >= 2*time.Second {
			gentle.check(t, outage.Load() <= 1.15, s, seed)
		}
	}, saved, gentle)
}
