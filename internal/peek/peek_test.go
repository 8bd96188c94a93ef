package peek

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/clock"
)

func wrap(r io.Reader) *Body { return Wrap(&http.Response{Body: io.NopCloser(r)}) }

func TestAheadLeavesTheBytesInPlace(t *testing.T) {
	b := wrap(iotest.OneByteReader(strings.NewReader("abcdef")))
	assert.Equal(t, "abc", string(b.Ahead(3, time.Minute, clock.Interrupt{})))
	assert.False(t, b.Complete())
	require.NoError(t, iotest.TestReader(b, []byte("abcdef")))
}

func TestAheadGivesWhatHasComeWhenPatienceEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pr, pw := io.Pipe()
		go func() { _, _ = io.WriteString(pw, "ab") }()
		b, began := Wrap(&http.Response{Body: pr}), time.Now()
		assert.Equal(t, "ab", string(b.Ahead(10, time.Second, clock.Interrupt{})))
		assert.Equal(t, time.Second, time.Since(began))
		require.NoError(t, b.Close()) // or the goroutine that reads would outlast the bubble
	})
}

func TestLoad(t *testing.T) {
	broken := func() io.Reader {
		return io.MultiReader(strings.NewReader("abc"), iotest.ErrReader(io.ErrUnexpectedEOF))
	}
	require.ErrorIs(t, wrap(broken()).Load(3), io.ErrUnexpectedEOF)
	require.NoError(t, wrap(broken()).Load(2), "it breaks past the limit")

	b := wrap(strings.NewReader("abc"))
	require.NoError(t, b.Load(3))
	assert.True(t, b.Complete())
}

func TestNativeBodies(t *testing.T) {
	for name, http2 := range map[string]bool{"HTTP/1.1": false, "HTTP/2": true} {
		t.Run(name, func(t *testing.T) {
			s := httptest.NewUnstartedServer(http.NotFoundHandler())
			s.EnableHTTP2 = http2
			s.StartTLS()
			defer s.Close()
			for _, timeout := range []time.Duration{0, time.Minute} {
				client := http.Client{Transport: s.Client().Transport, Timeout: timeout}
				resp, err := client.Get(s.URL)
				require.NoError(t, err)
				assert.Equal(t, timeout == 0, Native(Wrap(resp)), "a Client's timer may wrap anything")
				assert.False(t, Native(io.NopCloser(resp.Body)))
				require.NoError(t, resp.Body.Close())
			}
		})
	}
}
