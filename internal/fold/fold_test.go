package fold

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAFloodIsFoldedAndNothingIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log Log
		written := make(chan int, 100)
		flood := func(topic string, n int) (counts []int) {
			for range n {
				log.Write(topic, func(count int) { written <- count })
			}
			time.Sleep(interval)
			synctest.Wait()
			for len(written) > 0 {
				counts = append(counts, <-written)
			}
			return counts
		}
		singles := slices.Repeat([]int{1}, burst)
		assert.Equal(t, append(singles, 90), flood("a", 100))
		assert.Equal(t, []int{100}, flood("a", 100))
		assert.Equal(t, singles, flood("b", burst), "another topic is unaffected")
		time.Sleep(burst * interval)
		assert.Equal(t, singles, flood("a", burst), "after a quiet time")
	})
}
