package admission

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/clock"
)

func paced(c *Controller, key string) *Pass {
	p := open(c)
	p.Pace(key, clock.Now())
	return p
}

func TestARefusalClosesItsKey(t *testing.T) {
	refuse := func(t *testing.T, c *Controller) {
		t.Helper()
		p := paced(c, "a")
		defer p.Close()
		attempt(t, p, Outcome{Kind: Limited, Hold: 5 * time.Second}, 0)
		require.True(t, p.Holds(5*time.Second))
		require.False(t, paced(c, "a").TryAdmit(clock.Now()))
	}
	virtual(t, "and no other", func(t *testing.T, c *Controller) {
		refuse(t, c)
		assert.True(t, paced(c, "b").TryAdmit(clock.Now()))
	})
	virtual(t, "until the reset", func(t *testing.T, c *Controller) {
		refuse(t, c)
		began := time.Now()
		answer, _ := paced(c, "a").Wait(unlimited(), clock.Interrupt{})
		assert.Equal(t, Admitted, answer)
		assert.Equal(t, 5*time.Second, time.Since(began))
	})
	virtual(t, "to a call that cannot wait so long", func(t *testing.T, c *Controller) {
		refuse(t, c)
		terms := unlimited()
		terms.MaxHold = time.Second
		answer, left := paced(c, "a").Wait(terms, clock.Interrupt{})
		assert.Equal(t, LimitClosed, answer)
		assert.Equal(t, 5*time.Second, left)
	})
}

func TestPaceLearnsTheRate(t *testing.T) {
	for name, rate := range map[string]float64{"10 a second": 10, "200 a second": 200} {
		virtual(t, name, func(t *testing.T, c *Controller) {
			const burst, length = 10, time.Minute
			tokens, count := float64(burst), map[Kind]int{}
			for began, last := clock.Now(), clock.Now(); last.Sub(began) < length; {
				p := paced(c, "a")
				if !p.TryAdmit(clock.Now()) {
					p.Wait(unlimited(), clock.Interrupt{})
				}
				o := Outcome{Kind: Limited, Start: clock.Now(), Hold: time.Second}
				tokens, last = min(tokens+rate*o.Start.Sub(last).Seconds(), burst), o.Start
				if tokens >= 1 {
					tokens, o.Kind, o.Hold = tokens-1, Succeeded, 0
				}
				count[o.Kind]++
				p.Report(&o)
				p.Close()
			}
			assert.Greater(t, float64(count[Succeeded]), 0.8*rate*length.Seconds())
			assert.Less(t, count[Limited], count[Succeeded]/20)
		})
	}
}
