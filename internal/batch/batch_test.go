package batch

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/testkit"
)

type writer func([]byte) (int, error)

func (f writer) Write(p []byte) (int, error) { return f(p) }

func TestTheBufferFollowsTheSource(t *testing.T) {
	var offered, written []int
	ready := []int{10, 0, 1 << 20, 1 << 20, 10, 10}
	source := testkit.Reader(func(p []byte) (int, error) {
		if len(offered) == len(ready) {
			return 0, io.EOF
		}
		offered = append(offered, len(p))
		return min(len(p), ready[len(offered)-1]), nil
	})
	total, err := Copy(writer(func(p []byte) (int, error) {
		written = append(written, len(p))
		return len(p), nil
	}), source)
	require.NoError(t, err)
	assert.Equal(t, []int{small, small, small, large, large, small}, offered)
	assert.Equal(t, []int{10, small, large, 10, 10}, written)
	assert.EqualValues(t, small+large+30, total)
}

func TestBytesThatComeWithAnErrorAreWritten(t *testing.T) {
	failure := errors.New("the source failed")
	text := strings.Repeat("0123456789", large)
	for name, c := range map[string]struct{ end, want error }{
		"the end":   {io.EOF, nil},
		"a failure": {failure, failure},
	} {
		t.Run(name, func(t *testing.T) {
			var got bytes.Buffer
			last := iotest.DataErrReader(io.MultiReader(strings.NewReader("!"), iotest.ErrReader(c.end)))
			_, err := Copy(&got, io.MultiReader(strings.NewReader(text), last))
			require.ErrorIs(t, err, c.want)
			assert.Zero(t, strings.Compare(text+"!", got.String()), "wrong bytes")
		})
	}
}

func TestAWriteThatFallsShortEndsTheCopy(t *testing.T) {
	for name, c := range map[string]struct{ given, want error }{
		"silently": {nil, io.ErrShortWrite},
		"with EOF": {io.EOF, io.EOF},
	} {
		t.Run(name, func(t *testing.T) {
			total, err := Copy(writer(func([]byte) (int, error) { return 1, c.given }), strings.NewReader("abc"))
			require.ErrorIs(t, err, c.want)
			assert.EqualValues(t, 1, total)
		})
	}
}
