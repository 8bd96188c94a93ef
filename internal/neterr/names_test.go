package neterr

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNamesHoldsWhatWasAdded(t *testing.T) {
	var names Names
	added := []string{"a.test", "b.test", "c.test", ""}
	for _, name := range added {
		assert.False(t, names.Has(name), name)
		names.Add(name)
	}
	for _, name := range added {
		assert.True(t, names.Has(name), name)
	}
	assert.Zero(t, testing.AllocsPerRun(10, func() { names.Add("a.test") }))
}

func TestFullNamesTakesNewNamesAndInventsNone(t *testing.T) {
	var names Names
	for i := range 5000 {
		name := strconv.Itoa(i) + ".test"
		names.Add(name)
		assert.True(t, names.Has(name), name)
	}
	for i := range 100 {
		assert.False(t, names.Has(strconv.Itoa(i)+".typo"))
	}
}

func BenchmarkAddKnownName(b *testing.B) {
	var names Names
	for b.Loop() {
		names.Add("api.example.com")
	}
}
