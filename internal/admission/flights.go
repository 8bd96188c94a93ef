package admission

import (
	"iter"

	"github.com/httpretry/httpretry/internal/clock"
)

// flights are the attempts under way to a troubled host, oldest first.
type flights struct {
	sent    []clock.Time // zero for one that has ended
	head    int          // the index of the oldest
	dropped uint64       // how many came before sent[0]
}

// flight names one of them. The zero flight names none.
type flight uint64

func (f *flights) add(sent clock.Time) flight {
	if f.head > len(f.sent)/2 {
		f.sent = f.sent[:copy(f.sent, f.sent[f.head:])]
		f.dropped, f.head = f.dropped+uint64(f.head), 0
	}
	f.sent = append(f.sent, sent)
	return flight(f.dropped + uint64(len(f.sent)))
}

// end reports whether the attempt had outlasted every failure.
func (f *flights) end(id flight) (outlasted bool) {
	if id == 0 {
		return false
	}
	if uint64(id) <= f.dropped+uint64(f.head) {
		return true
	}
	f.sent[uint64(id)-f.dropped-1] = 0
	return false
}

// oldest returns when the oldest was sent, or Never.
func (f *flights) oldest() clock.Time {
	for ; f.head < len(f.sent); f.head++ {
		if f.sent[f.head] != 0 {
			return f.sent[f.head]
		}
	}
	return clock.Never
}

// outlasting removes and yields those that were sent by the given time.
func (f *flights) outlasting(by clock.Time) iter.Seq[clock.Time] {
	return func(yield func(clock.Time) bool) {
		for sent := f.oldest(); sent <= by; sent = f.oldest() {
			f.head++
			if !yield(sent) {
				return
			}
		}
	}
}
