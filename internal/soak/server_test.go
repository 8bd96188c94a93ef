package soak

import (
	"bytes"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// world is what the client and the server agree on, and the server's ledger.
type world struct {
	t       *testing.T
	noise   []byte
	applied []atomic.Int32 // per request
}

// content is the body of a request, or a version of the resource that it asks for.
func (w *world) content(id, version int) []byte {
	start := (id*31 + version*1009) % *size
	return w.noise[start : start+1+id*7919%*size]
}

// matches reads r, and reports how much of it there was. Any byte that differs
// from want fails the test.
func (w *world) matches(what string, r io.Reader, want []byte) (whole bool, err error) {
	buf := make([]byte, min(len(want)+1, 32<<10))
	for err == nil {
		var n int
		n, err = r.Read(buf)
		if !bytes.HasPrefix(want, buf[:n]) {
			w.t.Errorf("wrong bytes in %s", what)
			return false, io.ErrNoProgress
		}
		want = want[n:]
	}
	if err != io.EOF {
		return false, err
	}
	return assert.Empty(w.t, want[:min(len(want), 8)], "wrong bytes: %s ended cleanly but short", what), nil
}

func (w *world) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	id, _ := strconv.Atoi(r.URL.Query().Get("id"))
	fault := rand.IntN(1000)
	switch {
	case fault < 15:
		panic(http.ErrAbortHandler)
	case fault < 30: // early, with the upload under way
		rw.Header().Set("Retry-After-Ms", "1")
		http.Error(rw, "later", []int{429, 503}[fault%2])
		return
	case fault < 40:
		_, _ = io.CopyN(io.Discard, r.Body, rand.Int64N(int64(*size)))
		http.Error(rw, "half read", http.StatusRequestTimeout)
		return
	case r.Method != http.MethodGet:
		if whole, _ := w.matches("an upload", r.Body, w.content(id, 0)); !whole {
			panic(http.ErrAbortHandler)
		}
		if w.applied[id].Add(1) > 1 && r.Method == http.MethodPost {
			w.t.Error("a POST was applied twice")
		}
	}
	switch {
	case fault < 55:
		panic(http.ErrAbortHandler)
	case fault < 70:
		http.Error(rw, "applied all the same", []int{500, 502, 503}[fault%3])
	case fault < 71:
		<-r.Context().Done()
	case r.Method == http.MethodGet:
		w.serveResource(rw, r, id, fault)
	}
}

func (w *world) serveResource(rw http.ResponseWriter, r *http.Request, id, fault int) {
	version := 0
	if rand.IntN(10) == 0 {
		version = 1
	}
	content := w.content(id, version)
	r.Header.Del("If-Range") // as some real servers do
	rw.Header().Set("ETag", strconv.Quote(strconv.Itoa(version)))
	rw.Header().Set("Content-Type", "application/octet-stream")
	if fault < 150 {
		rw = &cutter{ResponseWriter: rw, left: rand.IntN(len(content)), stalls: fault < 73, request: r}
	}
	http.ServeContent(rw, r, "", time.Time{}, bytes.NewReader(content))
}

type cutter struct {
	http.ResponseWriter
	left    int
	stalls  bool
	request *http.Request
}

func (c *cutter) Write(p []byte) (int, error) {
	n, err := c.ResponseWriter.Write(p[:min(len(p), c.left)])
	if c.left -= n; n == len(p) {
		return n, err
	}
	if _ = http.NewResponseController(c.ResponseWriter).Flush(); c.stalls {
		<-c.request.Context().Done()
	}
	panic(http.ErrAbortHandler)
}

// listen serves HTTP/1.1 and HTTP/2 on addr until the server is closed.
func (w *world) listen(addr string) (*http.Server, string) {
	var l net.Listener
	require.Eventually(w.t, func() bool { // a client may hold the port for a moment
		var err error
		l, err = net.Listen("tcp", addr)
		return err == nil
	}, time.Minute, 5*time.Millisecond)
	s := &http.Server{Handler: w, Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Minute}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = s.Serve(l) }()
	return s, l.Addr().String()
}
