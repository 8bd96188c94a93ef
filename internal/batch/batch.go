// Package batch copies a fast request body in fewer Writes than net/http would.
//
// HTTP/1 spends three system calls on each Write of a body of unknown length, and lets
// a body that has a WriteTo choose their size. Making fewer wins back the time that it
// takes to record the body.
package batch

import (
	"io"
	"sync"
)

const (
	small = 32 << 10 // as in net/http
	large = 128 << 10
)

var smalls, larges = poolOf(small), poolOf(large)

func poolOf(size int) *sync.Pool {
	return &sync.Pool{New: func() any {
		buf := make([]byte, size)
		return &buf
	}}
}

// Copy is io.Copy for a WriteTo method of r. It writes what each Read gives at once.
// It uses a large buffer only after a Read that would have filled a small one, so a
// stream of short messages never holds one.
func Copy(w io.Writer, r io.Reader) (total int64, err error) {
	pool := smalls
	buf := pool.Get().(*[]byte)
	defer func() { pool.Put(buf) }()
	for {
		n, readErr := r.Read(*buf)
		written, writeErr := write(w, (*buf)[:n])
		total += int64(written)
		switch {
		case writeErr != nil:
			return total, writeErr
		case readErr == io.EOF:
			return total, nil
		case readErr != nil:
			return total, readErr
		}
		if next := poolAfter(n); next != pool {
			pool.Put(buf)
			pool, buf = next, next.Get().(*[]byte)
		}
	}
}

func poolAfter(read int) *sync.Pool {
	if read >= small {
		return larges
	}
	return smalls
}

func write(w io.Writer, p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := w.Write(p)
	if err == nil && n < len(p) {
		return n, io.ErrShortWrite
	}
	return n, err
}
