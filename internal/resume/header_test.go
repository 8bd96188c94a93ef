package resume

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestContentRange(t *testing.T) {
	for value, want := range map[string][3]int64{
		"bytes 0-0/1": {0, 1, 1}, "Bytes  4 - 9 / 10": {4, 10, 10}, "bytes 4-9/*": {4, 10, unknown}, "bytes */10": {0, 0, 10},
	} {
		start, end, total, ok := contentRange(value)
		assert.True(t, ok, value)
		assert.Equal(t, want, [3]int64{start, end, total}, value)
	}
	for _, junk := range []string{
		"", "bytes", "items 0-1/2", "bytes 5-4/10", "bytes 0-10/10", "bytes -1-4/10", "bytes +1-4/10", "bytes 0-4", "bytes */*",
		"bytes 0-9223372036854775807/*",
	} {
		_, _, _, ok := contentRange(junk)
		assert.False(t, ok, junk)
	}
}

func FuzzContentRange(f *testing.F) {
	for _, seed := range []string{"bytes 0-0/1", "bytes 4-9/*", "bytes */10"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		start, end, total, ok := contentRange(value)
		if !ok {
			return
		}
		assert.GreaterOrEqual(t, start, int64(0))
		assert.LessOrEqual(t, start, end)
		if total != unknown {
			assert.LessOrEqual(t, end, total)
		}
		if end > start && total != unknown {
			s, e, n, _ := contentRange(fmt.Sprintf("bytes %d-%d/%d", start, end-1, total))
			assert.Equal(t, [3]int64{start, end, total}, [3]int64{s, e, n})
		}
	})
}
