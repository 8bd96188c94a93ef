package replay

import (
	"context"
	"io"
	"net/http"
	"sync"

	"github.com/httpretry/httpretry/internal/clock"
)

// stream replays a body that can be read once, by recording it while it is
// sent. It never reads before an attempt asks.
//
// net/http ends a blocked Read by closing the body, but a source that is closed
// is lost to the next attempt. So while a replay is possible the source is read
// on another goroutine: Close ends only the wait for it, and bytes that arrive
// late are recorded.
type stream struct {
	length int64 // the request's ContentLength
	inline bool  // the source never blocks
	first  streamReader

	mu       sync.Mutex
	src      source
	tape     tape
	current  *streamReader
	fetching bool  // a Read of the source is under way
	end      error // what the source ended with
	fault    error // the source's own failure
	lost     bool  // bytes have been read, or are being read, that no replay will have
	released bool
}

func newStream(req *http.Request, limits Limits) *stream {
	s := &stream{length: req.ContentLength, inline: InMemory(req.Body), src: source{ReadCloser: req.Body}}
	s.tape.limits = limits.forLength(req.ContentLength)
	s.first.owner, s.current = s, &s.first
	return s
}

func (s *stream) Attach(req *http.Request) {
	s.current.ctx = req.Context()
	req.Body = s.current
}

func (s *stream) CanRewind() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.replayable()
}

func (s *stream) replayable() bool { return !s.lost && !s.released && s.fault == nil }

func (s *stream) Rewind(clock.Interrupt) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.replayable() {
		return false
	}
	s.current.detach()
	s.current = &streamReader{owner: s}
	return true
}

func (s *stream) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fault
}

// OpenEnded reports whether b, which may be nil, is a stream of unknown length
// that is still being sent.
func OpenEnded(b Body) bool {
	s, ok := b.(*stream)
	if !ok {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.end == nil && s.length <= 0 && !s.current.done
}

func (s *stream) Release() {
	s.mu.Lock()
	s.released = true
	_ = s.unlockAndTidy() // kept as the fault
}

func (s *stream) Close() {
	s.mu.Lock()
	s.released = true
	s.current.detach()
	_ = s.unlockAndTidy() // the call has already failed
}

// unlockAndTidy frees the recording and closes the source as soon as no attempt
// can need them.
func (s *stream) unlockAndTidy() error {
	r := s.current
	if !s.replayable() && !s.fetching && (r.done || r.offset >= s.tape.size) {
		s.tape.free()
	}
	closer := s.src.takeCloser(r.done && !s.replayable() || s.end != nil && (r.done || s.released))
	s.mu.Unlock()
	err := closer.Close()
	if err != nil {
		s.mu.Lock()
		s.fault = err
		s.mu.Unlock()
	}
	return err
}

// fetch reads the source into room, the free end of the tape.
func (s *stream) fetch(room []byte) {
	n, err := s.src.Read(room)
	s.mu.Lock()
	s.fetching = false
	kept, diskErr := s.tape.commit(n, s.replayable())
	s.lost = s.lost || !kept
	s.note(s.tape.size, err)
	if diskErr != nil {
		s.mu.Unlock()
		s.tape.limits.OnDiskError(diskErr)
		s.mu.Lock()
	}
	wake := s.current.wake
	_ = s.unlockAndTidy() // kept as the fault
	wake.Notify()
}

// note records how a Read of the source, which has now given total bytes, ended.
func (s *stream) note(total int64, err error) {
	s.end = err
	switch {
	case s.src.closed: // by us, which is not the source's failure
	case err == io.EOF && total < s.length:
		s.fault = errShort
	case err != nil && err != io.EOF:
		s.fault = err
	case s.length > 0 && total > s.length:
		s.lost = true
	}
}

type streamReader struct {
	owner  *stream
	ctx    context.Context
	wake   clock.Signal
	offset int64
	done   bool
}

func (r *streamReader) Read(p []byte) (int, error) {
	s := r.owner
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		switch {
		case r.done:
			return 0, errDetached
		case len(p) == 0:
			return 0, nil
		case r.offset < s.tape.size:
			return r.replay(p)
		case s.end != nil:
			return 0, r.ending()
		case s.fetching:
			if !r.await() {
				return 0, context.Cause(r.ctx)
			}
		case !s.replayable() || s.tape.limits.none():
			return r.passThrough(p)
		default:
			r.startFetch(len(p))
		}
	}
}

// The methods below need s.mu, and those that block drop it meanwhile.

func (r *streamReader) replay(p []byte) (int, error) {
	n, err := r.owner.tape.readAt(p, r.offset)
	r.offset += int64(n)
	if err != nil {
		r.owner.fault = err
	}
	return n, err
}

// ending hides from a retry an EOF that came too early: HTTP/2 would end the
// short body as if it were whole.
func (r *streamReader) ending() error {
	if s := r.owner; r != &s.first && s.fault != nil {
		return s.fault
	}
	return r.owner.end
}

func (r *streamReader) startFetch(size int) {
	s := r.owner
	s.fetching = true
	room := s.tape.room(size)
	if !s.inline {
		go s.fetch(room)
		return
	}
	s.mu.Unlock()
	s.fetch(room)
	s.mu.Lock()
}

// await also watches the context, since HTTP/1 would otherwise outwait it.
func (r *streamReader) await() bool {
	if r.wake == nil {
		r.wake = clock.NewSignal()
	}
	r.owner.mu.Unlock()
	defer r.owner.mu.Lock()
	select {
	case <-r.wake:
		return true
	case <-r.ctx.Done():
		return false
	}
}

func (r *streamReader) passThrough(p []byte) (int, error) {
	s := r.owner
	s.lost = true
	s.tape.free()
	s.mu.Unlock()
	n, err := s.src.Read(p)
	s.mu.Lock()
	r.offset += int64(n)
	s.note(r.offset, err)
	return n, r.ending()
}

func (r *streamReader) detach() {
	r.done = true
	r.wake.Notify()
}

func (r *streamReader) Close() error {
	r.owner.mu.Lock()
	r.detach()
	return r.owner.unlockAndTidy()
}
