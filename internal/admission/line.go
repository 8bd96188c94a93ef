package admission

import (
	"container/heap"

	"github.com/httpretry/httpretry/internal/clock"
)

// line holds waiters, earliest first. The one at its head watches the clock for all of
// them, so a line needs no timer or goroutine of its own. Its owner's lock guards it.
type line struct {
	waiters waiters
	joined  uint64 // orders those of equal rank
}

type waiter struct {
	rank   clock.Time // the earliest goes first
	number uint64     // in the order of joining
	index  int        // in the heap, or -1 once it has left
	wake   clock.Signal
	until  clock.Time // when it will next wake by itself
	terms  Terms
}

func (l *line) len() int { return len(l.waiters) }

func (l *line) head() *waiter { return l.waiters[0] }

func (l *line) join(rank clock.Time, terms Terms) *waiter {
	l.joined++
	w := &waiter{rank: rank, number: l.joined, wake: clock.NewSignal(), terms: terms}
	heap.Push(&l.waiters, w)
	return w
}

func (l *line) leave(w *waiter) {
	heap.Remove(&l.waiters, w.index)
	w.index = -1
	if l.len() == 0 {
		l.waiters = nil
	}
}

func (w *waiter) left() bool { return w.index < 0 }

// wakeBy makes sure that the head looks at the line again by the given time.
func (l *line) wakeBy(at clock.Time) {
	if l.len() > 0 && l.head().until > at {
		l.head().until = at
		l.head().wake.Notify()
	}
}

type waiters []*waiter

func (q waiters) Len() int { return len(q) }

func (q waiters) Less(i, j int) bool {
	return q[i].rank < q[j].rank || q[i].rank == q[j].rank && q[i].number < q[j].number
}

func (q waiters) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *waiters) Push(x any) {
	w := x.(*waiter)
	w.index = len(*q)
	*q = append(*q, w)
}

func (q *waiters) Pop() any {
	last := len(*q) - 1
	w := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	return w
}
