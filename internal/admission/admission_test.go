package admission

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

const (
	ms       = time.Millisecond
	hostName = "api.test"
)

// virtual runs a subtest in virtual time, with a Controller of its own.
func virtual(t *testing.T, name string, f func(*testing.T, *Controller)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { f(t, new(Controller)) })
	})
}

func open(c *Controller) *Pass {
	var p Pass
	p.Open(c, hostName, table.KeyOf(hostName), true)
	return &p
}

func unlimited() Terms {
	return Terms{Began: clock.Now(), Deadline: clock.Never, Cutoff: clock.Never, MaxHold: clock.Forever}
}

// attempt makes one that must be admitted at once, and that ends as o says.
func attempt(t *testing.T, p *Pass, o Outcome, took time.Duration) News {
	t.Helper()
	o.Start = clock.Now()
	require.True(t, p.TryAdmit(o.Start))
	time.Sleep(took)
	return p.Report(&o)
}

// succeed makes a call whose first attempt succeeds.
func succeed(t *testing.T, c *Controller, took time.Duration) News {
	t.Helper()
	p := open(c)
	defer p.Close()
	return attempt(t, p, Outcome{Kind: Succeeded, Final: true}, took)
}

// failAll opens n calls, a millisecond apart, whose first attempts fail.
func failAll(t *testing.T, c *Controller, n int, kind Kind) []*Pass {
	t.Helper()
	passes := make([]*Pass, n)
	for i := range passes {
		passes[i] = open(c)
		attempt(t, passes[i], Outcome{Kind: kind}, ms)
	}
	return passes
}

// admitted counts the calls whose retry may start at once.
func admitted(passes []*Pass) (n int) {
	for _, p := range passes {
		if p.TryAdmit(clock.Now()) {
			n++
		}
	}
	return n
}

func TestAHealthySuccessTakesNoLockAndAllocatesNothing(t *testing.T) {
	c := new(Controller)
	succeed(t, c, 0)
	key := table.KeyOf(hostName)
	h := c.hosts.Get(key)
	require.NotNil(t, h)

	h.mu.Lock() // a call that needed it would never end
	defer h.mu.Unlock()
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		h.sampleAt.Store(0)
		var p Pass
		p.Open(c, hostName, key, true)
		now := clock.Now()
		p.Pace("key", now)
		if !p.TryAdmit(now) {
			t.Error("a first attempt was held back")
		}
		p.Report(&Outcome{Kind: Succeeded, Start: now, Final: true})
		p.Close()
	}))
}

func TestConcurrentCallsLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, kinds := new(Controller), []Kind{Unavailable, Succeeded, Limited, TimedOut, Erred, Inconclusive, Pending}
		var turn atomic.Int64
		var calls sync.WaitGroup
		for i := range 300 {
			calls.Go(func() {
				p := open(c)
				defer p.Close()
				if i%3 == 0 {
					p.Pace("key", clock.Now())
				}
				for range 4 {
					if !p.TryAdmit(clock.Now()) {
						if answer, _ := p.Wait(unlimited(), clock.Interrupt{}); answer != Admitted {
							return
						}
					}
					o := Outcome{Kind: kinds[int(turn.Add(1))%len(kinds)], Start: clock.Now()}
					time.Sleep(time.Duration(len(troubles(c))+i%5) * ms)
					p.Report(&o)
					if o.Kind == Succeeded {
						return
					}
				}
			})
		}
		calls.Wait()
		h := c.hosts.Get(table.KeyOf(hostName))
		assert.Zero(t, h.failing)
		assert.Zero(t, h.queued.Load())
		assert.Zero(t, h.retries.len()+h.limited.len())
		assert.Equal(t, clock.Never, h.flights.oldest())
	})
}
