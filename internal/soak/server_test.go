package soak

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/httpretry/httpretry/internal/testkit"
)

// world is what the client and the server agree on, and their ledger.
type world struct {
	t      *testing.T
	noise  []byte
	ledger []entry // by request
	tls    *tls.Config
}

// entry is what each end saw of one request.
type entry struct {
	arrived, applied   atomic.Int32 // at the server
	attempts, answered atomic.Int32 // by OnAttempt, in the Transport nearest the wire
	post               atomic.Bool
}

func idOf(r *http.Request) int {
	id, _ := strconv.Atoi(r.URL.Query().Get("id"))
	return id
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
	id, fault := idOf(r), rand.IntN(1000)
	w.ledger[id].arrived.Add(1)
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
		if w.ledger[id].applied.Add(1) > 1 && r.Method == http.MethodPost {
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
	if route := routeOf(id); route == layered || route == stacked { // for the client's middleware to strip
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

// server speaks HTTP/1.1 and HTTP/2, and keeps its address when it restarts.
type server struct {
	*world
	scheme, addr string
	running      *http.Server
}

func (w *world) serve(scheme string) *server {
	s := &server{world: w, scheme: scheme, addr: "127.0.0.1:0"}
	s.addr = s.start()
	return s
}

func (s *server) origin() string { return s.scheme + "://" + s.addr }

func (s *server) start() (addr string) {
	l, err := net.Listen("tcp", s.addr)
	for began := time.Now(); err != nil && time.Since(began) < 2*time.Minute; { // a client may have taken the port
		time.Sleep(5 * time.Millisecond)
		l, err = net.Listen("tcp", s.addr)
	}
	require.NoError(s.t, err)
	if s.scheme == "https" {
		l = tls.NewListener(l, s.tls)
	}
	running := &http.Server{Handler: s.world, Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0), ReadHeaderTimeout: time.Minute}
	running.Protocols.SetHTTP1(true)
	running.Protocols.SetHTTP2(true)
	running.Protocols.SetUnencryptedHTTP2(true)
	go func() { _ = running.Serve(l) }()
	s.running = running
	return l.Addr().String()
}

func (s *server) stop() { _ = s.running.Close() }

func (s *server) restart() {
	s.stop()
	s.start()
}

// trustedTLS makes httptest's certificate the process's only root, by the go:debug
// line in soak_test.go, so that our own pool trusts it.
var trustedTLS = sync.OnceValue(func() *tls.Config {
	s := httptest.NewUnstartedServer(nil)
	s.EnableHTTP2 = true
	s.StartTLS()
	defer s.Close()
	roots := x509.NewCertPool()
	roots.AddCert(s.Certificate())
	x509.SetFallbackRoots(roots)
	return s.TLS
})
