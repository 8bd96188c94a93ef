package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/bench/peers"
)

// rig holds what the contestants in one workload share.
type rig struct {
	workload
	base    http.RoundTripper
	urls    []*url.URL
	payload []byte
	content []byte // of the response
	header  http.Header
	file    string
	close   func()
}

func newRig(w workload) (*rig, error) {
	r := &rig{workload: w, payload: bytes.Repeat([]byte{'x'}, w.size), content: bytes.Repeat([]byte{'y'}, w.reply), close: func() {}}
	r.header = http.Header{
		"Content-Type": {"application/octet-stream"}, "Content-Length": {strconv.Itoa(w.reply)},
		"Date": {time.Now().UTC().Format(http.TimeFormat)}, "Server": {"bench"},
	}
	if w.resumable {
		r.header.Set("ETag", `"v1"`)
		r.header.Set("Last-Modified", time.Unix(1e9, 0).UTC().Format(http.TimeFormat))
	}
	r.base, r.urls = r, []*url.URL{{Scheme: "http", Host: "api.test", Path: "/items"}}
	for i := 1; i < w.hosts; i++ {
		r.urls = append(r.urls, &url.URL{Scheme: "http", Host: fmt.Sprintf("host%d.test", i), Path: "/items"})
	}
	if w.wire != inMemory {
		r.listen()
	}
	if w.body != fileBody {
		return r, nil
	}
	f, err := os.CreateTemp("", "overhead-")
	if err != nil {
		return nil, err
	}
	r.file = f.Name()
	stop := r.close
	r.close = func() { stop(); _ = os.Remove(r.file) }
	_, err = f.Write(r.payload)
	return r, errors.Join(err, f.Close())
}

func (r *rig) listen() {
	s := httptest.NewUnstartedServer(r)
	if s.EnableHTTP2 = r.wire == http2; s.EnableHTTP2 {
		s.StartTLS()
	} else {
		s.Start()
	}
	t := s.Client().Transport.(*http.Transport)
	t.MaxIdleConnsPerHost = 64
	r.base, r.close = t, s.Close
	if r.urls[0].Host = s.Listener.Addr().String(); s.TLS != nil {
		r.urls[0].Scheme = "https"
	}
}

func (r *rig) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if n, err := consume(req.Body); err != nil || n != r.size {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	for name, values := range r.header {
		w.Header()[name] = values
	}
	_, _ = w.Write(r.content)
}

// turnHeader carries a worker's state to the in-memory base: its one value is
// flipped by each attempt.
const turnHeader = "Turn"

type response struct {
	http.Response
	reader bytes.Reader
}

// RoundTrip is the in-memory base. Like a real one, it reads and closes the body.
func (r *rig) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		if n, err := consume(req.Body); err != nil || n != r.size {
			return nil, fmt.Errorf("read %d of %d bytes: %w", n, r.size, err)
		}
	}
	resp := &response{Response: http.Response{StatusCode: http.StatusOK, Header: r.header, Body: http.NoBody, Request: req}}
	if r.retried {
		turn := req.Header[turnHeader]
		if turn[0] == "fail" {
			resp.StatusCode = http.StatusServiceUnavailable
		}
		turn[0] = ""
	}
	if r.reply > 0 {
		resp.reader.Reset(r.content)
		resp.Body, resp.ContentLength = opaque{&resp.reader}, int64(r.reply)
	}
	return &resp.Response, nil
}

var buffers = sync.Pool{New: func() any { return new([32 * kib]byte) }}

func consume(body io.ReadCloser) (total int, err error) {
	if body == http.NoBody {
		return 0, nil
	}
	buf := buffers.Get().(*[32 * kib]byte)
	defer buffers.Put(buf)
	for err == nil {
		var n int
		n, err = body.Read(buf[:])
		total += n
	}
	if err == io.EOF {
		err = nil
	}
	return total, errors.Join(err, body.Close())
}

// opaque is a body of which nothing can be told.
type opaque struct{ r *bytes.Reader }

func (o opaque) Read(p []byte) (int, error) { return o.r.Read(p) }
func (o opaque) Close() error               { return nil }

// bare stands for no library. It makes a retried workload's second request by hand.
var bare = peers.Library{Name: "bare", New: func(base http.RoundTripper, _ peers.Job) http.RoundTripper { return base }}

// contestant returns a maker of workers for lib, or nil if lib cannot do the job.
// A worker does one request per call.
func (r *rig) contestant(lib peers.Library) func() func() error {
	rt := lib.New(r.base, r.job)
	if rt == nil {
		return nil
	}
	do := rt.RoundTrip
	if r.client {
		do = (&http.Client{Transport: rt}).Do
	}
	return func() func() error {
		w := r.newWorker()
		return func() error {
			if r.retried && lib.Name == bare.Name {
				if err := w.do(r.base.RoundTrip, "fail", http.StatusServiceUnavailable); err != nil {
					return err
				}
				return w.do(do, "", http.StatusOK)
			}
			if r.context != nil && lib.Name == peers.Ours.Name {
				*w.req = *w.req.WithContext(r.context(context.Background()))
			}
			return w.do(do, "fail", http.StatusOK)
		}
	}
}

// worker reuses one request, so that little but the library is measured.
type worker struct {
	*rig
	req    *http.Request
	reader bytes.Reader
	source io.ReadCloser
	turn   []string
	next   int
}

func (r *rig) newWorker() *worker {
	w := &worker{rig: r, turn: []string{""}}
	w.reader.Reset(r.payload)
	var body io.Reader
	switch r.body {
	case bytesBody:
		body = &w.reader
	case streamBody:
		body = opaque{&w.reader}
	}
	w.req, _ = http.NewRequestWithContext(context.Background(), r.method, "", body) // the URL is set per call
	w.req.Header = http.Header{"Accept": {"*/*"}, "User-Agent": {"bench"}, turnHeader: w.turn}
	w.source = w.req.Body
	return w
}

func (w *worker) do(send func(*http.Request) (*http.Response, error), turn string, want int) (err error) {
	if w.next++; w.next == len(w.urls) {
		w.next = 0
	}
	if w.wire != inMemory { // net/http may still be reading the last request
		w = w.newWorker()
	}
	w.req.URL, w.req.Body, w.turn[0] = w.urls[w.next], w.source, turn
	w.reader.Reset(w.payload)
	if w.body == fileBody {
		if w.req.Body, err = os.Open(w.file); err != nil {
			return err
		}
		w.req.ContentLength = int64(w.size)
		defer func(f io.Closer) { _ = f.Close() }(w.req.Body) // two of the peers leave it open
	}
	resp, err := send(w.req)
	if err != nil {
		return err
	}
	if n, err := consume(resp.Body); err != nil || n != w.reply || resp.StatusCode != want {
		return fmt.Errorf("status %d with %d bytes: %w", resp.StatusCode, n, err)
	}
	return nil
}
