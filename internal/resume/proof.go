package resume

import (
	"bytes"
	"io"

	"github.com/httpretry/httpretry/internal/digest"
)

const (
	// A range starts at least this far before the break. Middleware may have
	// shifted the bytes, and a longer overlap shows that in data of a longer period.
	nativeOverlap  = 256
	foreignOverlap = 16 << 10
	// A whole repeat is first compared here, which stops a hopeless one early.
	headSize = 64 << 10
	// The bytes that are read twice add up to at most this many times those delivered.
	maxRereads = 3
)

// proof stands for the bytes that were delivered, and checks a continuation against them.
type proof struct {
	overlap   int64
	delivered digest.Sum
	head      digest.Sum
	// from is one to four overlaps before the end, by the size of the Reads,
	// and next takes its place later.
	from, next digest.Sum
	reread     int64
}

func (p *proof) add(b []byte) {
	if n := headSize - p.delivered.Len; n > 0 && n <= int64(len(b)) {
		p.advance(b[:n])
		p.head, b = p.delivered, b[n:]
	}
	p.advance(b)
}

func (p *proof) advance(b []byte) {
	if early := int64(len(b)) - p.overlap; early >= 0 {
		p.next = p.delivered.Add(b[:early])
		p.delivered, b = p.next, b[early:]
	}
	p.delivered = p.delivered.Add(b)
	if p.delivered.Len-p.next.Len >= p.overlap {
		p.from, p.next = p.next, p.delivered
	}
}

const (
	errDiffers  = Mismatch("its bytes differ from those delivered")
	errTooMuch  = Mismatch("it would read too much again")
	errPeriodic = Mismatch("the bytes before the break do not fix its place")
)

// checkWhole reads all that was delivered from body.
func (p *proof) checkWhole(body io.Reader) error {
	return p.check(body, digest.Sum{}, p.head, p.delivered)
}

// checkOverlap reads from body, which starts at p.from, up to the break.
func (p *proof) checkOverlap(body io.Reader, mayBeShifted bool) error {
	var overlap bytes.Buffer
	if err := p.check(io.TeeReader(body, &overlap), p.from, p.delivered); err != nil {
		return err
	}
	if b := overlap.Bytes(); mayBeShifted && bytes.Contains(b[1:], b[:len(b)/2]) {
		return errPeriodic
	}
	return nil
}

// check reads body on from sum, and compares it at each of the marks.
func (p *proof) check(body io.Reader, sum digest.Sum, marks ...digest.Sum) error {
	start := sum.Len
	if p.reread+p.delivered.Len-start > maxRereads*p.delivered.Len {
		return errTooMuch
	}
	defer func() { p.reread += sum.Len - start }()
	for _, mark := range marks {
		equal, err := sum.Extend(body, mark)
		if err != nil {
			return err
		}
		if !equal {
			return errDiffers
		}
	}
	return nil
}
