package admission

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/clock"
)

func troubles(c *Controller) []Status { return slices.Collect(c.Troubles(clock.Now())) }

// outage fails a call every 100 ms for a second, and returns the news of them.
func outage(t *testing.T, c *Controller) (news []News) {
	t.Helper()
	for range 10 {
		p := open(c)
		if n := attempt(t, p, Outcome{Kind: Unavailable}, 100*ms); n != (News{}) {
			news = append(news, n)
		}
		p.Close()
	}
	return news
}

func TestNews(t *testing.T) {
	virtual(t, "each change is told once", func(t *testing.T, c *Controller) {
		assert.Equal(t, []News{{WentDown: true, Outage: 600 * ms}}, outage(t, c))
		assert.Equal(t, News{Recovered: true, Outage: 1010 * ms}, succeed(t, c, 10*ms))
		assert.Zero(t, succeed(t, c, 10*ms))
	})
	virtual(t, "a host that flaps is told of seldom", func(t *testing.T, c *Controller) {
		outage(t, c)
		succeed(t, c, ms)
		assert.Empty(t, outage(t, c))
		assert.Zero(t, succeed(t, c, ms))
		time.Sleep(newsGap)
		assert.Len(t, outage(t, c), 1)
	})
}

func TestTroubles(t *testing.T) {
	virtual(t, "a host is listed until it recovers", func(t *testing.T, c *Controller) {
		succeed(t, c, ms)
		assert.Empty(t, troubles(c))
		outage(t, c)
		assert.Equal(t, []Status{{Host: hostName, Down: true}}, troubles(c))
		succeed(t, c, ms)
		assert.Empty(t, troubles(c))
	})
	virtual(t, "or until it is idle", func(t *testing.T, c *Controller) {
		outage(t, c)
		time.Sleep(patience + ms)
		assert.Empty(t, troubles(c))
	})
	virtual(t, "waiters are counted", func(t *testing.T, c *Controller) {
		done := make(chan struct{})
		defer close(done)
		for _, p := range drained(t, c, Unavailable)[:3] {
			go p.Wait(unlimited(), clock.Interrupt{Done: done})
		}
		synctest.Wait()
		require.Equal(t, []Status{{Host: hostName, Queued: 3}}, troubles(c))
	})
}
