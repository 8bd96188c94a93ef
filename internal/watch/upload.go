package watch

import (
	"io"
	"net/http"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/httpretry/httpretry/internal/batch"
	"github.com/httpretry/httpretry/internal/clock"
)

const (
	// offsetMoves is whether a file's offset moves while sendfile runs. Elsewhere Go
	// moves it only at the end, so a file that is metered has to be read.
	offsetMoves = runtime.GOOS == "linux" || runtime.GOOS == "android"

	// periods is how often in one timeout a file's offset is looked at, and the
	// measure of an upload's speed starts afresh.
	periods = 4

	// minRead is the size in which HTTP/1 reads a body.
	minRead = 32 << 10
)

// file is a request body that package net may send with sendfile, and so without a Read.
type file interface {
	syscall.Conn
	// Offset is safe to call while the file is being sent.
	Offset() (int64, error)
}

// Meter makes the timeout, which is not zero, start again whenever the base takes
// more of req's body, or of a copy from its GetBody. It changes req.
func (w *Watch) Meter(req *http.Request) {
	p := &progress{timeout: w.timeout, began: clock.Now()}
	if f, ok := req.Body.(file); ok && offsetMoves {
		p.file = f
		req.Body = fileMeter{p.meter(req.Body)}
	} else {
		req.Body = p.meter(req.Body)
	}
	if get := req.GetBody; get != nil {
		req.GetBody = func() (io.ReadCloser, error) {
			body, err := get()
			if err != nil || body == nil || body == http.NoBody {
				return body, err
			}
			return p.meter(body), nil
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.progress = p
	if p.file != nil && w.cause == nil {
		w.timer.Reset(p.timeout / periods)
	}
}

// progress is how one attempt's upload is getting on.
type progress struct {
	timeout time.Duration
	began   clock.Time
	file    file // nil if every byte passes through a Read

	mu       sync.Mutex
	last     clock.Time // when the base last took bytes; zero if it has taken none
	since    clock.Time // when this period began
	lately   int64      // the bytes read in this period
	sendfile bool       // it is running
	offset   int64      // how far it had come when last seen
}

// read notes that the base has read n bytes, and returns how many it may read next.
//
// HTTP/2 asks for up to 512 KiB at once, and then for nothing until it has sent them
// all, which on a slow link would pass for a stuck upload. So a Read gives only a
// quarter of what has lately gone out.
func (p *progress) read(n int) (next int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.last, p.sendfile = clock.Now(), false
	if p.last.Sub(p.since) > p.timeout/periods {
		p.since, p.lately = p.last, 0
	}
	p.lately += int64(n)
	return max(minRead, p.lately/4)
}

// followSendfile counts any move of the file's offset since the last look as progress.
func (p *progress) followSendfile() {
	offset, err := p.file.Offset()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sendfile && err == nil && offset != p.offset {
		p.last, p.offset = clock.Now(), offset
	}
}

// wait returns how long the timer is to wait before it asks again. That is not
// positive if there has been no progress for a whole timeout.
func (p *progress) wait() time.Duration {
	longest := p.timeout
	if p.file != nil {
		p.followSendfile()
		longest /= periods
	}
	return min(longest, p.timeout-clock.Now().Sub(max(p.began, p.lastMade())))
}

func (p *progress) lastMade() clock.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.last
}

func (p *progress) meter(body io.ReadCloser) *meter {
	return &meter{ReadCloser: body, progress: p, size: minRead}
}

// meter is a request body whose Reads count as progress.
type meter struct {
	io.ReadCloser
	progress *progress
	size     int64 // the most that the next Read gives
	ended    bool
}

// Read counts the end of the body too: the base asks for it when it has sent the rest.
func (m *meter) Read(p []byte) (int, error) {
	n, err := m.ReadCloser.Read(p[:min(int64(len(p)), m.size)])
	if n > 0 || err == io.EOF && !m.ended {
		m.size, m.ended = m.progress.read(n), err == io.EOF
	}
	return n, err
}

func (m *meter) WriteTo(w io.Writer) (int64, error) { return batch.Copy(w, m) }

// fileMeter has the method that package net calls just before sendfile.
type fileMeter struct{ *meter }

func (m fileMeter) SyscallConn() (syscall.RawConn, error) {
	p := m.progress
	offset, err := p.file.Offset()
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	p.sendfile, p.offset = true, offset
	p.mu.Unlock()
	return p.file.SyscallConn()
}
