package replay

import (
	"context"
	"io"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/batch"
	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/digest"
	"github.com/httpretry/httpretry/internal/relay"
)

const (
	// readPatience is how long to wait for a Read that closing should have ended.
	readPatience = time.Second
	// closePatience is how long to wait for a Close, which may block: that of a
	// server's request body waits for its client.
	closePatience = 20 * time.Millisecond
)

// stream replays a body that has one cursor. It records the body while it is sent or,
// if it has a bookmark, seeks back to that.
//
// net/http ends a blocked Read by closing the body, but a source that is closed is
// lost to the next attempt. So while a replay is possible, an attempt's Close leaves
// the source open, and the bytes of a Read that outlasts its attempt are recorded.
type stream struct {
	src    io.ReadCloser
	start  bookmark
	length int64 // the request's ContentLength
	summed bool  // keep sum
	isCopy bool  // it came from GetBody
	// The source may set the caller's trailers at any time until it ends, so a
	// retry has its own, which start as they were declared.
	trailer, declared http.Header
	first             streamReader

	mu       sync.Mutex
	tape     tape
	sum      digest.Sum // of the most that the source has given; its Len is always kept
	current  *streamReader
	reader   *streamReader // the one that is in the source's Read or Seek, or nil
	changed  chan struct{} // closed at the next change, if anyone waits for one
	end      error         // what the source ended with
	fault    error         // the source's own failure
	panicked *relay.Panic  // in the source, and not yet raised
	lost     bool          // bytes have been read, or are being read, that no replay will have
	whole    bool          // sum is of all that the source has
	astray   bool          // the source must go back to start before current reads it
	released bool
	closing  bool // the source's Close has begun
	closed   bool // and has returned
}

func newStream(req *http.Request, limits Limits) *stream {
	s := streamOf(req.Body, req.ContentLength)
	s.start, s.tape.limits = bookmarkOf(req.Body), limits.forLength(req.ContentLength)
	s.trailer, s.declared = req.Trailer, req.Trailer.Clone()
	return s
}

// streamOf returns a stream that records nothing.
func streamOf(src io.ReadCloser, length int64) *stream {
	s := &stream{src: src, length: length}
	s.first.owner, s.current = s, &s.first
	return s
}

func (s *stream) attach(req *http.Request, attempt Attempt) {
	r := s.current
	r.ctx, r.attempt, req.Body = req.Context(), attempt, r
	if r != &s.first && s.trailer != nil {
		r.trailer = s.declared.Clone()
		req.Trailer = r.trailer
	}
}

func (s *stream) canRewind() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.replayable()
}

func (s *stream) rewind(interrupt clock.Interrupt) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.replayable() {
		return false
	}
	s.current.done = true
	s.current = &streamReader{owner: s}
	s.announce()
	return !s.start.isSet() || s.rewindSource(interrupt)
}

func (s *stream) err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fault
}

func (s *stream) Sending() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.reader != nil || !s.current.done && !s.current.ended
}

func (s *stream) Unblock() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.reader != nil {
		s.lost, s.current.done = true, true
		s.tidy()
	}
}

// forget gives up the replay, since something else may move the source.
func (s *stream) forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lost = true
	s.tidy()
}

func (s *stream) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.released = true
	s.tidy()
	s.raise()
}

func (s *stream) close(interrupt clock.Interrupt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.released, s.current.done = true, true
	s.tidy()
	s.await(func() bool { return s.reader == nil && s.closed }, readPatience, interrupt)
	s.raise()
}

// The methods below need s.mu, and those that block drop it meanwhile.

func (s *stream) replayable() bool { return !s.lost && !s.released && s.fault == nil }

// atEnd reports whether the source has no more for the current attempt.
func (s *stream) atEnd() bool { return s.end != nil && !s.astray }

// raise passes a panic of the source on, once.
func (s *stream) raise() {
	panicked := s.panicked
	s.panicked = nil
	panicked.Raise()
}

func (s *stream) announce() {
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

func (s *stream) await(done func() bool, patience time.Duration, interrupt clock.Interrupt) {
	if done() {
		return
	}
	until := clock.Now().Add(patience)
	for waiting := true; waiting && !done(); {
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		changed := s.changed
		s.mu.Unlock()
		waiting = interrupt.Wait(until, changed) && clock.Now() < until
		s.mu.Lock()
	}
}

// dueToClose frees the recording if no attempt can need it. It returns true, once,
// when the same holds of the source.
func (s *stream) dueToClose() bool {
	r := s.current
	if !s.replayable() && (r.done || r.offset >= s.tape.size) {
		s.tape.free()
	}
	s.announce()
	unwanted := r.done && !s.replayable()
	spent := s.atEnd() && (s.released || r.done && !s.start.isSet())
	due := !s.closing && (unwanted || spent)
	s.closing = s.closing || due
	return due
}

func (s *stream) closeSource() (err error) {
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		s.closed = true
		s.announce()
	}()
	return s.src.Close()
}

// tidy is for the call's goroutine, which must not hang in the Close of a source
// that has not ended.
func (s *stream) tidy() {
	switch {
	case !s.dueToClose():
	case s.end != nil:
		_ = s.closeSource() // its bytes have all been read
	default:
		go s.closeInBackground()
		s.await(func() bool { return s.closed }, closePatience, clock.Interrupt{})
	}
}

func (s *stream) closeInBackground() {
	s.mu.Lock()
	defer s.mu.Unlock()
	relay.Catch(func() { _ = s.closeSource() }).Log()
}

// use runs f, which calls the source, for r.
func (s *stream) use(r *streamReader, f func() error) (err error) {
	s.reader = r
	s.mu.Unlock()
	panicked := relay.Catch(func() { err = f() })
	s.mu.Lock()
	s.reader = nil
	s.announce()
	if panicked != nil {
		s.panicked, err = panicked, errPanicked
	}
	return err
}

// read reads the source for r, and records the bytes if they may be needed again.
func (s *stream) read(r *streamReader, p []byte) (n int, err error) {
	records := !s.start.isSet()
	s.lost = s.lost || records && s.tape.limits.none()
	sum, offset := s.sum, r.offset
	err = s.use(r, func() (err error) {
		n, err = s.src.Read(p)
		unseen := p[min(sum.Len-offset, int64(n)):n]
		if s.summed {
			sum = sum.Add(unseen)
		} else {
			sum.Len += int64(len(unseen))
		}
		return err
	})
	if s.differs(offset+int64(n), err) {
		n, err, sum = 0, errResized, s.sum
	}
	s.sum, s.whole = sum, s.whole || err == io.EOF
	if records {
		s.record(p[:n], r != s.current && !s.current.done)
	}
	s.note(err)
	return n, err
}

// record keeps p within the limits, or whatever they are if a later attempt is
// already waiting for it.
func (s *stream) record(p []byte, awaited bool) {
	if len(p) == 0 {
		return
	}
	kept := s.replayable() && s.tape.write(p)
	s.lost = s.lost || !kept
	switch {
	case kept:
	case awaited:
		s.tape.hold(p)
	default:
		s.tape.free()
	}
}

// note records how a use of the source ended.
func (s *stream) note(err error) {
	s.end = err
	switch {
	case s.closing: // by us, which is not the source's failure
	case err == io.EOF && s.sum.Len < s.length:
		s.fault = errShort
	case err != nil && err != io.EOF:
		s.fault = err
	case s.length > 0 && s.sum.Len > s.length:
		s.lost = true
	}
	if s.released { // there is no call to raise a panic in, so it stays where net/http would have it
		s.raise()
	}
}

// streamReader is the body of one attempt.
type streamReader struct {
	owner   *stream
	ctx     context.Context
	attempt Attempt
	trailer http.Header
	offset  int64
	ended   bool // it has given its last byte
	done    bool // it is closed, or another has taken its place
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
		case s.atEnd():
			return 0, r.ending()
		case !s.released && r.ctx.Err() != nil: // a Read begun now might block with nobody to end it
			return 0, context.Cause(r.ctx)
		case s.reader != nil: // an earlier attempt's, whose bytes come first
			s.await(func() bool { return s.reader == nil || r.done }, clock.Forever, clock.Interrupt{})
		case s.astray:
			s.seekBack(r)
		default:
			return r.readSource(p)
		}
	}
}

func (r *streamReader) WriteTo(w io.Writer) (int64, error) { return batch.Copy(w, r) }

// The methods below, Close aside, need the owner's lock.

func (r *streamReader) replay(p []byte) (int, error) {
	n, err := r.owner.tape.readAt(p, r.offset)
	r.offset += int64(n)
	if err != nil {
		r.owner.fault = err
	}
	return n, err
}

func (r *streamReader) readSource(p []byte) (int, error) {
	n, err := r.owner.read(r, p)
	r.offset += int64(n)
	if err != nil {
		err = r.ending()
	}
	return n, err
}

// ending hides from a retry an EOF that came too early: HTTP/2 would end the
// short body as if it were whole.
func (r *streamReader) ending() error {
	s := r.owner
	if r.trailer != nil && !r.ended && s.end == io.EOF {
		maps.Copy(r.trailer, s.trailer)
	}
	r.ended = true
	switch {
	case s.fault != nil && (r != &s.first || s.isCopy):
		return s.fault
	case s.closing && r.done: // a source that we closed may report a clean end
		return errDetached
	}
	return s.end
}

// Close is on a goroutine of the base's, and so may block as the source's Close does.
func (r *streamReader) Close() error {
	s := r.owner
	s.mu.Lock()
	defer s.mu.Unlock()
	wasDone := r.done
	r.done = true
	if s.dueToClose() {
		err := s.closeSource()
		if err != nil {
			s.fault = err
		}
		return err
	}
	if s.reader == r && !wasDone && s.replayable() {
		r.attempt.Dropped()
	}
	return nil
}
