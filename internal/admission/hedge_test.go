package admission

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/table"
)

func hedges(p *Pass) bool {
	p.EarnHedge(clock.Now())
	fork := p.Fork()
	return fork.TryHedge(clock.Now())
}

func TestHedgeCredit(t *testing.T) {
	for name, hosts := range map[string]int{"one host": 1, "a new host each time": 400} {
		virtual(t, name, func(t *testing.T, c *Controller) {
			sent := 0
			for i := range 400 {
				host := strconv.Itoa(i % hosts)
				var p Pass
				p.Open(c, host, table.KeyOf(host), true)
				if hedges(&p) {
					sent++
				}
			}
			assert.InDelta(t, 3+30, sent, 1)
		})
	}
	virtual(t, "none goes to a failing host", func(t *testing.T, c *Controller) {
		failAll(t, c, 1, Unavailable)[0].Close()
		assert.False(t, hedges(open(c)))
		succeed(t, c, ms)
		assert.True(t, hedges(open(c)))
	})
}

func TestQuantile(t *testing.T) {
	p := open(new(Controller))
	p.EarnHedge(clock.Now())
	assert.Zero(t, p.Quantile(0.9))
	for i := range 100 {
		p.Observe(time.Duration(i+1) * ms)
	}
	assert.InDelta(t, 95*ms, p.Quantile(0.9), float64(5*ms))

	for range 4 * maxSamples {
		p.Observe(ms)
	}
	assert.Less(t, p.Quantile(0.99), 2*ms, "old answers fade")
}
