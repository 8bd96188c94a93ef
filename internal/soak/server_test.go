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

	"github.com/httpretry/httpretry/internal/testkit"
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

// matches reads an upload, and reports whether it was whole. Any byte that differs
// from want fails the test.
func (w *world) matches(r io.Reader, want []byte) (whole bool) {
	var err error
	buf := make([]byte, min(len(want)+1, 32<<10))
	for err == nil {
		var n int
		n, err = r.Read(buf)
		if !bytes.HasPrefix(want, buf[:n]) {
			w.t.Error("wrong bytes in an upload")
			return false
		}
		want = want[n:]
	}
	if err != io.EOF {
		return false
	}
	return assert.Empty(w.t, want[:min(len(want), 8)], "wrong bytes: an upload ended cleanly but short")
}

func (w *world) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	id, _ := strconv.Atoi(r.URL.Query().Get("id"))
	fault := rand.IntN(1000)
	assert.LessOrEqual(w.t, len(r.Header["Stamp"]), 1, "a retry inherited what middleware did to the attempt before")
	switch {
	case fault < 15:
		panic(http.ErrAbortHandler)
	case fault < 30: // early, with the upload under way
		rw.Header().Set("Retry-After-Ms", "1")
		http.Error(rw, "later", []int{429, 503}[fault%2])
		return
	case fault < 40:
		_, _ = io.CopyN(io.Discard, r.Body, rand.Int64N(int64(*size)))
		http.Error(rw, "half read", http.StatusTooEarly)
		return
	case r.Method != http.MethodGet:
		if !w.matches(r.Body, w.content(id, 0)) {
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
		rw.Header().Set("Content-Type", "application/json")
		rw.WriteHeader([]int{500, 502, 503, 408, 429}[fault%5]) // though it was applied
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
	if routeOf(id) != direct { // for the client's middleware to strip
		content = append([]byte(testkit.BOM), content...)
	}
	r.Header.Del("If-Range") // as some real servers do
	rw.Header().Set("ETag", []string{strconv.Quote(strconv.Itoa(version)), `"stuck"`, `W/"stuck"`}[id%5%3])
	rw.Header().Set("Content-Type", "application/octet-stream")
	serve := func(rw http.ResponseWriter, r *http.Request) {
		http.ServeContent(rw, r, "", time.Time{}, bytes.NewReader(content))
	}
	if id%7 == 0 {
		serve = testkit.Compress(serve)
	}
	switch {
	case fault < 73:
		serve = testkit.Cut(rand.IntN(len(content)), testkit.Stall, serve)
	case fault < 150:
		serve = testkit.Cut(rand.IntN(len(content)), testkit.Abort, serve)
	}
	serve(rw, r)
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
