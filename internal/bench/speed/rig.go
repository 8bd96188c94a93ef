package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/internal/bench/peers"
)

// rig is the server of one workload, and makes its requests. Both ends check the
// bytes, so a contestant cannot gain by doing less.
type rig struct {
	workload
	content []byte      // of the request or the response
	header  http.Header // of the response
	file    string
	servers []*httptest.Server
	urls    []string
	lanes   []lane
}

// lane is the state of one caller. Requests name theirs in laneHeader.
type lane struct {
	attempts atomic.Int64 // that the server has seen
	requests int
	_        [112]byte // keeps lanes off each other's cache lines
}

const laneHeader = "Lane"

func newRig(w workload) (*rig, error) {
	r := &rig{workload: w, content: bytes.Repeat([]byte{'x'}, max(w.size, w.reply)), lanes: make([]lane, w.callers())}
	r.job.NoDelay = w.retried
	r.header = http.Header{"Content-Type": {"application/octet-stream"}, "Content-Length": {strconv.Itoa(w.reply)}}
	if w.validator {
		r.header.Set("ETag", `"v1"`)
	}
	for i := range max(w.hosts, 1) {
		r.urls = append(r.urls, r.origin(i))
	}
	if w.failover {
		r.job = only(httpretry.Failover(r.urls[0], r.origin(1)))
	}
	if w.body != fromFile {
		return r, nil
	}
	f, err := os.CreateTemp("", "speed-")
	if err != nil {
		return nil, err
	}
	r.file = f.Name()
	_, err = f.Write(r.content)
	return r, errors.Join(err, f.Sync(), f.Close())
}

// origin adds a server.
func (r *rig) origin(i int) string {
	if r.via == inMemory {
		return fmt.Sprintf("http://host%d.test", i)
	}
	s := httptest.NewUnstartedServer(r)
	start(s, r.via)
	r.servers = append(r.servers, s)
	return s.URL
}

func (r *rig) close() {
	for _, s := range r.servers {
		s.Close()
	}
	if r.file != "" {
		_ = os.Remove(r.file)
	}
}

// answer reads a request, and returns its status.
func (r *rig) answer(req *http.Request) int {
	lane, _ := strconv.Atoi(req.Header[laneHeader][0])
	attempt := r.lanes[lane].attempts.Add(1)
	n, err := consume(req.Body)
	switch {
	case err != nil, n != r.size, (req.ProtoMajor == 2) != (r.via == http2):
		return http.StatusBadRequest
	case r.retried && attempt%2 == 1:
		return http.StatusServiceUnavailable
	}
	return http.StatusOK
}

func (r *rig) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	status := r.answer(req)
	for name, values := range r.header {
		w.Header()[name] = values
	}
	w.WriteHeader(status)
	_, _ = w.Write(r.content[:r.reply]) // the client sees a failure
}

// RoundTrip is the base of the rows in memory.
func (r *rig) RoundTrip(req *http.Request) (*http.Response, error) {
	resp := &http.Response{StatusCode: r.answer(req), Header: r.header, Body: http.NoBody, ContentLength: int64(r.reply), Request: req}
	if r.reply > 0 {
		resp.Body = opaque{bytes.NewReader(r.content[:r.reply])}
	}
	return resp, nil
}

// opaque is a body of which nothing can be told.
type opaque struct{ io.Reader }

func (opaque) Close() error { return nil }

// opaqueSeeker is one that only says it can seek, as a progress meter does.
type opaqueSeeker struct{ io.ReadSeeker }

func (opaqueSeeker) Close() error { return nil }

var buffers = sync.Pool{New: func() any { return new([32 * kib]byte) }}

// consume reads body as io.Copy would, and closes it.
func consume(body io.ReadCloser) (total int, err error) {
	if body == nil || body == http.NoBody {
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

// bare stands for no library.
var bare = peers.Library{Name: "bare", New: func(base http.RoundTripper, _ peers.Job) http.RoundTripper {
	if base == nil {
		return tuned()
	}
	return base
}}

// client returns a function that makes one request through lib for the given caller, or nil
// if lib cannot do the job.
func (r *rig) client(lib peers.Library) func(lane int) error {
	var base http.RoundTripper
	switch {
	case r.via == inMemory:
		base = r
	case r.tunedPool:
		base = tuned()
	}
	transport := lib.New(base, r.job)
	if transport == nil {
		return nil
	}
	ours, send := lib.Name == peers.Ours.Name, (&http.Client{Transport: transport}).Do
	switch {
	case r.via == inMemory:
		send = transport.RoundTrip
	case r.tunedPool && ours:
		send = httpretry.WrapClient(&http.Client{Transport: base}).Do
	}
	if r.retried && lib.Name == bare.Name {
		send = r.twice(send)
	}
	return func(lane int) error {
		r.lanes[lane].requests++
		return r.exchange(send, lane, ours)
	}
}

type sender func(*http.Request) (*http.Response, error)

// twice is the least that a retry can do.
func (r *rig) twice(send sender) sender {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := send(req)
		if err != nil {
			return nil, err
		}
		if _, err := consume(resp.Body); err != nil {
			return nil, err
		}
		if r.body != noBody {
			req.Body = opaque{bytes.NewReader(r.content[:r.size])}
		}
		return send(req)
	}
}

func (r *rig) exchange(send sender, lane int, ours bool) error {
	ctx := context.Background()
	if ours && r.policy != nil {
		ctx = httpretry.WithPolicy(ctx, r.policy...)
	}
	var body io.Reader
	switch r.body {
	case fromBytes:
		body = bytes.NewReader(r.content[:r.size])
	case fromStream:
		body = opaque{bytes.NewReader(r.content[:r.size])}
	case fromSeeker:
		seeker := opaqueSeeker{bytes.NewReader(r.content[:r.size])}
		body = seeker
		if ours {
			body = httpretry.Seekable(seeker)
		}
	case fromFile:
		f, err := os.Open(r.file)
		if err != nil {
			return err
		}
		defer func() { _ = f.Close() }() // two of the peers leave it open
		body = f
	}
	req, err := http.NewRequestWithContext(ctx, r.method, r.urls[r.lanes[lane].requests%len(r.urls)], body)
	if err != nil {
		return err
	}
	req.Header["Accept"], req.Header[laneHeader] = []string{"*/*"}, []string{strconv.Itoa(lane)}
	if r.body != fromStream {
		req.ContentLength = int64(r.size)
	}
	resp, err := send(req)
	if err != nil {
		return err
	}
	n, err := consume(resp.Body)
	if err == nil && (n != r.reply || resp.StatusCode != http.StatusOK) {
		return fmt.Errorf("status %d with %d bytes", resp.StatusCode, n)
	}
	return err
}

// requests counts those that have been made.
func (r *rig) requests() (total int) {
	for i := range r.lanes {
		total += r.lanes[i].requests
	}
	return total
}

// audit checks that the server has seen the attempts that the workload calls for.
func (r *rig) audit() error {
	for i := range r.lanes {
		got, want := int(r.lanes[i].attempts.Load()), r.lanes[i].requests
		if r.retried {
			want *= 2
		}
		if got < want || got > want && r.job.HedgeQuantile == 0 {
			return fmt.Errorf("%d attempts instead of %d", got, want)
		}
	}
	return nil
}
