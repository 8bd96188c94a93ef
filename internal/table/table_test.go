package table

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/httpretry/httpretry/internal/clock"
)

// sameBucket returns the i-th of a series of keys that collide.
func sameBucket(i int) Key { return Key(i * buckets) }

func TestAFullBucketDropsItsStalestEntry(t *testing.T) {
	var table Table[int]
	now := clock.Now()
	for i := range 2 * depth {
		now = now.Add(2 * time.Second)
		*table.Obtain(sameBucket(i), now, nil) = i
		table.Keep(sameBucket(3), now)
	}
	for i := range 2 * depth {
		if v := table.Get(sameBucket(i)); i == 3 || i > depth {
			assert.Equal(t, &i, v)
		} else {
			assert.Nil(t, v, i)
		}
	}
}

func TestIdleEntriesGoUnlessKept(t *testing.T) {
	var table Table[int]
	now := clock.Now()
	table.Obtain(sameBucket(1), now, nil)
	table.Obtain(sameBucket(2), now, nil)
	table.Keep(sameBucket(2), now.Add(time.Hour))
	table.Obtain(sameBucket(3), now.Add(time.Hour), nil)
	assert.Nil(t, table.Get(sameBucket(1)))
	assert.NotNil(t, table.Get(sameBucket(2)))
}

func TestConcurrentCallersShareOneValue(t *testing.T) {
	var table Table[int]
	var got [8]*int
	var wg sync.WaitGroup
	for i := range got {
		wg.Go(func() { got[i] = table.Obtain(KeyOf("a"), clock.Now(), nil) })
	}
	wg.Wait()
	for _, v := range got {
		assert.Same(t, table.Get(KeyOf("a")), v)
	}
}
