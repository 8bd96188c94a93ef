package replay

import (
	"io"
	"io/fs"
	"net/http"
	"os"
	"sync"
	"syscall"

	"github.com/httpretry/httpretry/internal/clock"
)

// file replays a regular file in place. The first attempt to read it does so through
// the file's own offset, which allows sendfile. Later ones use ReadAt, so one that is
// still sending cannot disturb them.
type file struct {
	f     *os.File
	start int64
	first fileReader

	mu       sync.Mutex
	info     fs.FileInfo // from before any of it was read
	current  *fileReader
	touched  bool // some of it may have been read
	released bool
	closed   bool
	fault    error
}

// newFile accepts only *os.File itself, or a seekable of one: a type that embeds one
// may override Read.
func newFile(body io.Reader) *file {
	if s, ok := body.(*seekable); ok {
		body = s.ReadSeeker
	}
	f, ok := body.(*os.File)
	if !ok {
		return nil
	}
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() == 0 { // files in /proc report no size
		return nil
	}
	start, err := f.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	b := &file{f: f, info: info, start: start}
	b.first.owner, b.current = b, &b.first
	return b
}

func (b *file) attach(req *http.Request, _ Attempt) {
	if b.current.rereads {
		req.Body = b.current
	} else {
		req.Body = sendable{b.current}
	}
}

// unchanged also reads the last byte, since files in /sys hold less than their size.
func (b *file) unchanged() bool {
	now, err := b.f.Stat()
	if err != nil || now.Size() != b.info.Size() || !now.ModTime().Equal(b.info.ModTime()) {
		return false
	}
	n, _ := b.f.ReadAt(make([]byte, 1), now.Size()-1)
	return n == 1
}

func (b *file) replayable() bool { return b.fault == nil && (!b.touched || b.unchanged()) }

func (b *file) canRewind() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.replayable()
}

func (b *file) rewind(clock.Interrupt) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.replayable() {
		return false
	}
	if !b.touched {
		info, err := b.f.Stat()
		if err != nil {
			return false
		}
		b.info = info
	}
	b.current.done = true
	b.current = &fileReader{owner: b, offset: b.start, rereads: b.touched}
	return true
}

func (b *file) err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.fault
}

func (b *file) Sending() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.current.done && !b.current.atEnd
}

// Unblock has nothing to do, since a regular file never waits for its writer.
func (b *file) Unblock() {}

func (b *file) release() { b.update(func() { b.released = true }) }

func (b *file) close(clock.Interrupt) { b.update(func() { b.released, b.current.done = true, true }) }

// update makes a change and closes the file if nothing needs it any more.
func (b *file) update(change func()) {
	b.mu.Lock()
	change()
	due := !b.closed && b.released && (b.current.done || b.current.atEnd)
	b.closed = b.closed || due
	b.mu.Unlock()
	if due {
		_ = b.f.Close() // nothing was written, so nothing can be lost
	}
}

// fileReader is the body of one attempt.
type fileReader struct {
	owner   *file
	offset  int64
	rereads bool
	done    bool
	atEnd   bool
}

func (r *fileReader) Read(p []byte) (n int, err error) {
	b := r.owner
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case r.done:
		return 0, errDetached
	case r.atEnd:
		return 0, io.EOF
	case r.rereads:
		n, err = r.reread(p)
	default:
		b.touched = true
		n, err = b.f.Read(p)
	}
	r.atEnd = err == io.EOF
	if err != nil && !r.atEnd {
		b.fault = err
	}
	return n, err
}

// reread withholds the last bytes of a file that has changed, so that the
// server never has a complete mixture of two versions.
func (r *fileReader) reread(p []byte) (int, error) {
	b := r.owner
	left := b.info.Size() - r.offset
	if left <= 0 {
		return 0, io.EOF
	}
	n, err := b.f.ReadAt(p[:min(int64(len(p)), left)], r.offset)
	if err == io.EOF || (int64(n) == left && !b.unchanged()) {
		return 0, errChanged
	}
	r.offset += int64(n)
	return n, err
}

func (r *fileReader) Close() error {
	r.owner.update(func() { r.done = true })
	return nil
}

// sendable has the method by which package net finds a file for sendfile.
type sendable struct{ *fileReader }

func (s sendable) SyscallConn() (syscall.RawConn, error) {
	b := s.owner
	b.mu.Lock()
	defer b.mu.Unlock()
	if s.done {
		return nil, errDetached
	}
	b.touched = true
	return b.f.SyscallConn()
}

// Offset shows how far sendfile has come.
func (s sendable) Offset() (int64, error) { return s.owner.f.Seek(0, io.SeekCurrent) }
