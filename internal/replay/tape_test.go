package replay

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestADiskThatFillsMidwayLosesNoByte(t *testing.T) {
	text := strings.Repeat("0123456789", 3*chunkSize)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodPut, "", io.NopCloser(strings.NewReader(text)))
	require.NoError(t, err)
	var quota Quota
	failures := 0
	s := newStream(req, Limits{Memory: 100, Quota: &quota, Disk: &Disk{Limit: 1 << 30, Dir: t.TempDir(), OnError: func(error) { failures++ }}})
	s.attach(req, nil)

	start := make([]byte, 2*chunkSize)
	_, err = io.ReadFull(req.Body, start)
	require.NoError(t, err)
	require.True(t, s.canRewind())
	require.NoError(t, s.tape.file.Close()) // every later write fails

	end, err := io.ReadAll(req.Body)
	require.NoError(t, err)
	assert.Equal(t, text, string(start)+string(end))
	assert.False(t, s.canRewind())
	assert.Equal(t, 1, failures)
	assert.Zero(t, quota.used.Load())
}
