package pace

import (
	"container/heap"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

type waiter struct {
	Terms
	wake  clock.Signal
	index int
	seq   uint64
}

// queue is a heap of waiters, oldest call first, so a retry keeps its place.
type queue []*waiter

// arrivals orders calls that began at the same instant.
var arrivals atomic.Uint64

func (q *queue) add(w *waiter) {
	w.seq = arrivals.Add(1)
	heap.Push(q, w)
}

func (q *queue) leave(w *waiter) {
	if heap.Remove(q, w.index); len(*q) == 0 {
		*q = nil
		return
	}
	(*q)[0].wake.Notify()
}

// earliestTurn is the soonest that w could go. Only a newcomer is known to be last.
func (q queue) earliestTurn(w *waiter, opens clock.Time, interval time.Duration) clock.Time {
	if len(q) == 0 || w.Began < q[len(q)-1].Began {
		return opens
	}
	return opens.Add(clock.Scale(float64(len(q)), interval))
}

func (q queue) Len() int { return len(q) }

func (q queue) Less(i, j int) bool {
	return q[i].Began < q[j].Began || q[i].Began == q[j].Began && q[i].seq < q[j].seq
}

func (q queue) Swap(i, j int) {
	q[i], q[j] = q[j], q[i]
	q[i].index, q[j].index = i, j
}

func (q *queue) Push(x any) {
	w := x.(*waiter)
	w.index = len(*q)
	*q = append(*q, w)
}

func (q *queue) Pop() any {
	last := len(*q) - 1
	w := (*q)[last]
	(*q)[last], *q = nil, (*q)[:last]
	return w
}
