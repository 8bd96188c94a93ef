package replay

import (
	"fmt"
	"io"

	"github.com/httpretry/httpretry/internal/clock"
)

// seekable is a body that gives the same bytes again after a Seek, by its maker's word.
type seekable struct{ io.ReadSeeker }

// Seekable returns r, which is not nil, as a body that is rewound and not recorded.
func Seekable(r io.ReadSeeker) io.ReadCloser { return &seekable{r} }

func (s *seekable) Close() error {
	if c, ok := s.ReadSeeker.(io.Closer); ok {
		return c.Close()
	}
	return nil
}

// bookmark is where a source stood when the call began. The zero bookmark is none.
type bookmark struct {
	seeker io.Seeker
	offset int64
}

// bookmarkOf trusts no Seek but that of a seekable or an io.SectionReader: a wrapper
// that hashes or encrypts may inherit the method from what it wraps. It gives none
// for a source that cannot say where it is, such as a pipe.
func bookmarkOf(body io.Reader) bookmark {
	switch r := unwrap(body).(type) {
	case *seekable, *io.SectionReader:
		seeker := r.(io.Seeker)
		if offset, err := seeker.Seek(0, io.SeekCurrent); err == nil {
			return bookmark{seeker, offset}
		}
	}
	return bookmark{}
}

func (b bookmark) isSet() bool { return b.seeker != nil }

func (b bookmark) goBack() error {
	offset, err := b.seeker.Seek(b.offset, io.SeekStart)
	switch {
	case err != nil:
		return fmt.Errorf("httpretry: rewinding the request body: %w", err)
	case offset != b.offset:
		return fmt.Errorf("httpretry: rewinding the request body: Seek went to %d, not %d", offset, b.offset)
	}
	return nil
}

// The methods below need s.mu, and those that block drop it meanwhile.

// rewindSource seeks now if it can, since the call can still return the last response
// if that fails. Behind a Read that takes long, it leaves the Seek to the retry's first
// Read, for which the attempt's timeout runs.
func (s *stream) rewindSource(interrupt clock.Interrupt) bool {
	s.astray = s.astray || s.sum.Len > 0 || s.reader != nil
	s.await(func() bool { return s.reader == nil }, readPatience, interrupt)
	if s.astray && s.reader == nil && s.replayable() {
		s.seekBack(s.current)
	}
	return s.replayable() && !interrupt.Fired()
}

// seekBack moves the source to its bookmark for r, unless it has failed.
func (s *stream) seekBack(r *streamReader) {
	s.astray, s.end = false, s.fault
	if s.fault != nil {
		return
	}
	s.note(s.use(r, s.start.goBack))
}

// differs reports whether a Read that came to offset, with err, shows that the source
// has another length than before. Its Seek then did not do what it said.
func (s *stream) differs(offset int64, err error) bool {
	return err == io.EOF && offset < s.sum.Len || s.whole && offset > s.sum.Len
}
