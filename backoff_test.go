package httpretry_test

import (
	"cmp"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry"
)

func sequence(b httpretry.Backoff, n int) (waits []time.Duration) {
	for retry := 1; retry <= n; retry++ {
		waits = append(waits, b(retry))
	}
	return waits
}

func TestBackoffSequences(t *testing.T) {
	assert.Equal(t, []time.Duration{5, 5, 5}, sequence(httpretry.Constant(5), 3))
	assert.Equal(t, []time.Duration{3, 6, 9, 10, 10}, sequence(httpretry.Linear(3, 10), 5))
	assert.Equal(t, []time.Duration{3, 6, 12, 20, 20}, sequence(httpretry.Exponential(3, 20), 5))
	assert.Equal(t, []time.Duration{3, 6, 9}, sequence(httpretry.Linear(3, 0), 3))
	assert.Equal(t, []time.Duration{3, 6, 12}, sequence(httpretry.Exponential(3, 0), 3))
	assert.Equal(t, time.Duration(math.MaxInt64), httpretry.Exponential(time.Hour, math.MaxInt64)(64))
	assert.Equal(t, time.Duration(math.MaxInt64), httpretry.Linear(time.Hour, math.MaxInt64)(math.MaxInt))
}

func TestBackoffsStayInRange(t *testing.T) {
	bounds := []time.Duration{math.MinInt64, -1, 0, 1, 2, time.Second, math.MaxInt64}
	for _, a := range bounds {
		for _, b := range bounds {
			for _, c := range []struct {
				backoff httpretry.Backoff
				limit   time.Duration
			}{
				{httpretry.Constant(a), a},
				{httpretry.Linear(a, b), cmp.Or(b, math.MaxInt64)},
				{httpretry.Exponential(a, b), cmp.Or(b, math.MaxInt64)},
				{httpretry.Random(a, b), max(a, b)},
			} {
				for _, fraction := range []float64{0, 0.4, 1, -1, 7, math.NaN(), math.Inf(1)} {
					for _, retry := range []int{-1, 0, 1, 35, 64, 10_000, math.MaxInt} {
						d := c.backoff.Jitter(fraction)(retry)
						assert.GreaterOrEqual(t, d, time.Duration(0), "bounds %v, %v at retry %d", a, b, retry)
						assert.LessOrEqual(t, d, max(c.limit, 0), "bounds %v, %v at retry %d", a, b, retry)
					}
				}
			}
		}
	}
}

func TestRandomnessFillsItsRange(t *testing.T) {
	for _, b := range []httpretry.Backoff{httpretry.Random(6, 10), httpretry.Random(10, 6), httpretry.Constant(10).Jitter(0.4)} {
		seen := map[time.Duration]bool{}
		for _, d := range sequence(b, 1000) {
			seen[d] = true
		}
		assert.Equal(t, map[time.Duration]bool{6: true, 7: true, 8: true, 9: true, 10: true}, seen)
	}
}
