//go:build proxies

package proxies

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry"
)

// cutConn ends after a number of bytes, as a broken link does.
type cutConn struct {
	net.Conn
	limited io.Reader
}

func (c cutConn) Read(p []byte) (int, error) { return c.limited.Read(p) }

// cutting returns a transport whose first connections each end after a megabyte.
func cutting(cuts int32) *http.Transport {
	var dials atomic.Int32
	return &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil || dials.Add(1) > cuts {
			return conn, err
		}
		return cutConn{conn, io.LimitReader(conn, 1<<20)}, nil
	}}
}

// store writes a file that gzip cannot shrink, so that only its checksum could show a splice.
func store(t *testing.T, name string, age time.Duration) []byte {
	t.Helper()
	content := make([]byte, 8<<20)
	_, _ = rand.Read(content)
	require.NoError(t, os.WriteFile(name, content, 0o600))
	require.NoError(t, os.Chtimes(name, time.Time{}, time.Now().Add(-age)))
	return content
}

func TestCutDownloads(t *testing.T) {
	for _, p := range []proxy{nginx, caddy} {
		_, back := backend(t, "127.0.0.1:0", answer)
		front, dir := p.start(t, back)
		for name, c := range map[string]struct {
			file, encoding string
			age            time.Duration
			cuts           int32
			replaced       bool
		}{
			"cut every megabyte":  {file: "a.bin", encoding: "identity", age: time.Hour, cuts: 100},
			"written this second": {file: "a.bin", encoding: "identity", cuts: 2},
			"gzip, decoded":       {file: "a.txt", age: time.Hour, cuts: 2},
			"gzip, as forwarded":  {file: "a.txt", encoding: "gzip", age: time.Hour, cuts: 2},
			"replaced":            {file: "a.bin", encoding: "identity", age: time.Hour, cuts: 1, replaced: true},
			"gzip, replaced":      {file: "a.txt", age: time.Hour, cuts: 1, replaced: true},
		} {
			t.Run(p.name+"/"+name, func(t *testing.T) {
				path, breaks := filepath.Join(dir, c.file), 0
				content := store(t, path, c.age)
				rt := httpretry.NewTransport(cutting(c.cuts), httpretry.OnRetry(func(httpretry.Event) {
					if breaks++; c.replaced {
						store(t, path, time.Minute)
					}
				}))
				req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+front+"/files/"+c.file, nil)
				require.NoError(t, err)
				if c.encoding != "" {
					req.Header.Set("Accept-Encoding", c.encoding)
				}
				resp, err := rt.RoundTrip(req)
				require.NoError(t, err)
				defer func() { _ = resp.Body.Close() }()
				require.Equal(t, c.encoding == "", resp.Uncompressed)
				body := io.Reader(resp.Body)
				if c.encoding == "gzip" {
					body, err = gzip.NewReader(body)
					require.NoError(t, err)
				}
				got, err := io.ReadAll(body)
				assert.True(t, bytes.HasPrefix(content, got), "wrong bytes")
				assert.Positive(t, breaks)
				if c.replaced {
					require.ErrorIs(t, err, io.ErrUnexpectedEOF)
				} else {
					require.NoError(t, err)
					assert.Equal(t, len(content), len(got)) //nolint:testifylint // Len would print it
				}
			})
		}
	}
}
