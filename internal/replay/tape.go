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
	Disk   *Disk // nil for none
}

// Disk is a place for a recording that outgrows memory.
type Disk struct {
	Limit   int64 // the longest stream that may go there
	Dir     string
	OnError func(error)
}

// forLength rules out each place that a stream of known length will not fit.
func (l Limits) forLength(n int64) Limits {
	if n > l.Memory {
		l.Memory = 0
	}
	if l.Disk != nil && n > l.Disk.Limit {
		l.Disk = nil
	}
	return l
}

func (l *Limits) none() bool { return l.Memory == 0 && l.Disk == nil }

// tape is a recording. Bytes [0, base) are in the file and [base, size) in chunks.
type tape struct {
	limits     Limits
	chunks     []*chunk
	few        [1]*chunk // backs chunks for a short stream
	base, size int64

	file   *os.File
	linked bool // the file still has a name
}

// write adds p if the limits allow it. If not, the tape is as it was.
func (t *tape) write(p []byte) bool {
	size, disk := t.size+int64(len(p)), t.limits.Disk
	if t.file == nil && size <= t.limits.Memory {
		needsChunk := size > int64(len(t.chunks))*chunkSize
		if !needsChunk || t.limits.Quota.used.Load() < max(sharedLimit, t.limits.Memory) {
			t.hold(p)
			return true
		}
	}
	if disk == nil || size > disk.Limit {
		return false
	}
	err := t.spill(p)
	if err != nil {
		disk.OnError(err)
	}
	return err == nil
}

// hold adds p in memory, whatever the limits.
func (t *tape) hold(p []byte) {
	if t.chunks == nil {
		t.chunks = t.few[:0]
	}
	for len(p) > 0 {
		held := t.size - t.base
		if held == int64(len(t.chunks))*chunkSize {
			t.chunks = append(t.chunks, chunks.Get().(*chunk))
			t.limits.Quota.used.Add(chunkSize)
		}
		n := copy(t.chunks[len(t.chunks)-1][held%chunkSize:], p)
		t.size, p = t.size+int64(n), p[n:]
	}
}

// spill moves what is in memory to the file, and adds p there.
func (t *tape) spill(p []byte) (err error) {
	if t.file == nil {
		if t.file, err = os.CreateTemp(t.limits.Disk.Dir, "httpretry-"); err != nil {
			return err
		}
		// Without a name the file cannot outlive even a crash. Windows
		// refuses this while the file is open.
		t.linked = os.Remove(t.file.Name()) != nil
	}
	for at := t.base; at < t.size; at += chunkSize {
		if _, err := t.file.Write(t.held(at)); err != nil {
			return err
		}
	}
	if _, err := t.file.Write(p); err != nil {
		return err
	}
	t.dropChunks()
	t.size += int64(len(p))
	t.base = t.size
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

// free gives up the memory and the file. The size stays, and more can be held after it.
func (t *tape) free() {
	t.dropChunks()
	t.base = t.size
	if t.file == nil {
		return
	}
	_ = t.file.Close() // its contents are no longer wanted
	if t.linked {
		_ = os.Remove(t.file.Name())
	}
	t.file = nil
}
