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

// file replays a regular file in place. The first attempt reads through the
// file's own offset, which allows sendfile. Later ones use ReadAt, so a first
// attempt that is still sending cannot disturb them.
type file struct {
	f     *os.File
	info  fs.FileInfo
	start int64
	first fileReader

	mu       sync.Mutex
	src      source
	current  *fileReader
	released bool
	err      error
}

// newFile accepts only *os.File itself: a type that embeds one may override Read.
func newFile(body io.ReadCloser) *file {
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
	b := &file{f: f, info: info, start: start, src: source{ReadCloser: f}}
	b.first.owner, b.current = b, &b.first
	return b
}

func (b *file) Attach(req *http.Request) {
	if b.current == &b.first {
		req.Body = sendable{b.current}
	} else {
		req.Body = b.current
	}
}

func (b *file) unchanged() bool {
	now, err := b.f.Stat()
	return err == nil && now.Size() == b.info.Size() && now.ModTime().Equal(b.info.ModTime())
}

func (b *file) CanRewind() bool { return b.Err() == nil && b.unchanged() }

func (b *file) Rewind(clock.Interrupt) bool {
	if !b.CanRewind() {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.current.done = true
	b.current = &fileReader{owner: b, offset: b.start}
	return true
}

func (b *file) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err
}

func (b *file) Release() { b.update(func() { b.released = true }) }

func (b *file) Close() { b.update(func() { b.released, b.current.done = true, true }) }

// update makes a change and closes the file if nothing needs it any more.
func (b *file) update(change func()) {
	b.mu.Lock()
	change()
	closer := b.src.takeCloser(b.released && (b.current.done || b.current.atEnd))
	b.mu.Unlock()
	_ = closer.Close() // nothing was written, so nothing can be lost
}

type fileReader struct {
	owner  *file
	offset int64
	done   bool
	atEnd  bool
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
	case r == &b.first:
		n, err = b.f.Read(p)
	default:
		n, err = r.reread(p)
	}
	if r.atEnd = err == io.EOF; err != nil && !r.atEnd {
		b.err = err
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

func (s sendable) SyscallConn() (syscall.RawConn, error) { return s.owner.f.SyscallConn() }
