package replay

import (
	"fmt"
	"os"
	"sync"
	"sync/atomic"
)

const (
	// chunkSize is the size in which net/http copies a body.
	chunkSize = 32 << 10
	// sharedLimit caps the memory of all the recordings that share a Quota.
	sharedLimit = 256 << 20
)

type chunk [chunkSize]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// Quota counts the memory that one transport's recordings hold.
type Quota struct{ used atomic.Int64 }

// Limits say where and how much of a stream may be recorded.
type Limits struct {
	Memory int64
	Quota  *Quota

	Disk        int64 // the longest stream that may go to a file
	Dir         string
	OnDiskError func(error) // needed if Disk is set
}

// forLength rules out each place that a stream of known length will not fit.
func (l Limits) forLength(n int64) Limits {
	if n > l.Memory {
		l.Memory = 0
	}
	if n > l.Disk {
		l.Disk = 0
	}
	return l
}

func (l *Limits) none() bool { return l.Memory == 0 && l.Disk == 0 }

// tape is a recording. Bytes [0, base) are in the file and [base, size) in
// chunks. The newest bytes always land in a chunk, so that when a limit or the
// disk fails them, the attempt under way still gets them.
type tape struct {
	limits     Limits
	chunks     []*chunk
	few        [2]*chunk // backs chunks for a short stream
	base, size int64
	crowded    bool // the shared quota ran out

	file    *os.File
	written int64
	linked  bool // the file still has a name
}

// room returns up to n bytes of space at the end of the tape.
func (t *tape) room(n int) []byte {
	if t.file != nil && t.written == t.size {
		t.dropChunks()
		t.base = t.size
	}
	held := t.size - t.base
	if held == int64(len(t.chunks))*chunkSize {
		if t.chunks == nil {
			t.chunks = t.few[:0]
		}
		t.chunks = append(t.chunks, chunks.Get().(*chunk))
		t.crowded = t.limits.Quota.used.Add(chunkSize)-chunkSize >= max(sharedLimit, t.limits.Memory)
	}
	room := t.chunks[len(t.chunks)-1][held%chunkSize:]
	return room[:min(n, len(room))]
}

// commit adds n bytes that were read into room, and reports whether the tape
// is still within its limits. It goes to disk only if the recording is wanted.
func (t *tape) commit(n int, wanted bool) (kept bool, diskErr error) {
	t.size += int64(n)
	switch {
	case n == 0, t.file == nil && t.size <= t.limits.Memory && !t.crowded:
		return true, nil
	case !wanted || t.size > t.limits.Disk:
		return false, nil
	}
	diskErr = t.spill()
	return diskErr == nil, diskErr
}

func (t *tape) spill() (err error) {
	if t.file == nil {
		if t.file, err = os.CreateTemp(t.limits.Dir, "httpretry-"); err != nil {
			return err
		}
		// Without a name the file cannot outlive even a crash. Windows
		// refuses this while the file is open.
		t.linked = os.Remove(t.file.Name()) != nil
	}
	for t.written < t.size {
		n, err := t.file.Write(t.held(t.written))
		if err != nil {
			return err
		}
		t.written += int64(n)
	}
	return nil
}

// held returns the bytes in memory from offset to the end of their chunk.
func (t *tape) held(offset int64) []byte {
	at := offset - t.base
	b := t.chunks[at/chunkSize][at%chunkSize:]
	return b[:min(int64(len(b)), t.size-offset)]
}

func (t *tape) readAt(p []byte, offset int64) (int, error) {
	if offset >= t.base {
		return copy(p, t.held(offset)), nil
	}
	n, err := t.file.ReadAt(p[:min(int64(len(p)), t.base-offset)], offset)
	if err != nil {
		return 0, fmt.Errorf("httpretry: reading back the request body: %w", err)
	}
	return n, nil
}

func (t *tape) dropChunks() {
	if len(t.chunks) == 0 {
		return
	}
	t.limits.Quota.used.Add(-int64(len(t.chunks)) * chunkSize)
	for _, c := range t.chunks {
		chunks.Put(c)
	}
	t.chunks = nil
	clear(t.few[:])
}

// free gives up the memory and the file. The size stays.
func (t *tape) free() {
	t.dropChunks()
	if t.file == nil {
		return
	}
	_ = t.file.Close() // its contents are no longer wanted
	if t.linked {
		_ = os.Remove(t.file.Name())
	}
	t.file = nil
}
