package budget

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry/internal/clock"
)

// The algorithm as a whole is tested by the simulation in internal/bench.

func TestRoutes(t *testing.T) {
	assert.Equal(t, "//users//posts", routeOf("/v2/users/a1b/posts"))

	var q queue
	names := map[*waiter]string{}
	push := func(name, route string, retryFailed bool) {
		w := new(waiter)
		names[w] = name
		q.push(w, route, retryFailed)
	}
	push("a1", "a", false)
	push("b1", "b", false)
	push("a2", "a", false)
	push("c1", "c", false)
	push("d1", "d", true)
	q.demote("c")
	var order []string
	for q.len > 0 {
		order = append(order, names[q.front()])
		q.remove(q.front())
	}
	assert.Equal(t, []string{"b1", "a1", "a2", "d1", "c1"}, order)
	assert.Nil(t, q.routes)
}

func TestTheTimerRunsOnlyWhileSomeoneWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b Budget
		ticket := b.Open(1, "/", clock.Now())
		defer ticket.Close()
		h := ticket.host
		for h.tokens > 0 {
			ticket.Failed(clock.Now(), clock.Now(), false)
			ticket.retrying = h.down()
		}
		assert.Nil(t, h.timer)

		began := clock.Now()
		assert.False(t, ticket.Wait(Terms{Limit: began.Add(time.Millisecond)}, clock.Interrupt{}))
		assert.Nil(t, h.timer)
		assert.True(t, ticket.Wait(Terms{Limit: clock.Never}, clock.Interrupt{}))
		assert.Equal(t, downSilence, clock.Now().Sub(began))
		assert.Nil(t, h.timer)
	})
}

func TestASuccessOnAHealthyHostTakesNoLock(t *testing.T) {
	var b Budget
	ticket := b.Open(1, "/", clock.Now())
	ticket.Failed(clock.Now(), clock.Now(), false)
	h := ticket.host
	ticket.Close()
	assert.True(t, b.Failing(1))
	b.Succeeded(1, clock.Now())

	h.mu.Lock() // the calls below would deadlock
	defer h.mu.Unlock()
	assert.False(t, b.Failing(1))
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		b.Succeeded(1, clock.Now())
		b.Succeeded(2, clock.Now())
	}))
}

func TestAFailureInTheAftermathOfAnOutageGetsTheLongPatience(t *testing.T) {
	var b Budget
	now := clock.Now()
	for i := range maxStrikes {
		ticket := b.Open(1, "/", now)
		ticket.Failed(now, now.Add(-time.Duration(i)*time.Second/4), false) // recorded out of order
		ticket.Close()
	}
	h := b.hosts.Get(1)
	h.strikes = 0
	for delay, want := range map[time.Duration]time.Duration{0: longPatience, time.Millisecond: shortPatience} {
		ticket := b.Open(1, "/", now.Add(delay))
		assert.Equal(t, want, ticket.patience(false))
	}
}
