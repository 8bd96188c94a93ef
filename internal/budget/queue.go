package budget

import (
	"container/list"
	"strings"

	"github.com/httpretry/httpretry/internal/clock"
)

// routeOf blanks each segment that holds a digit, so that /users/1 and
// /users/2 are one route.
func routeOf(path string) string {
	segments := strings.Split(path, "/")
	for i, s := range segments {
		if strings.ContainsAny(s, "0123456789") {
			segments[i] = ""
		}
	}
	return strings.Join(segments, "/")
}

// queue is first in, first out within a route. A new route goes first and one
// whose retry failed goes last, so that a dead route cannot hold up the rest.
type queue struct {
	len    int
	order  list.List // of *route
	routes map[string]*route
}

type route struct {
	name    string
	place   *list.Element
	waiters list.List // of *waiter
}

type waiter struct {
	route    *route
	place    *list.Element
	wake     clock.Signal
	admitted bool

	lastChance bool // a retry has failed, and the next is the last
}

func (q *queue) push(w *waiter, name string, retryFailed bool) {
	r := q.routes[name]
	if r == nil {
		r = &route{name: name}
		if q.routes == nil {
			q.routes = map[string]*route{}
		}
		q.routes[name] = r
		if r.place = q.order.PushFront(r); retryFailed {
			q.order.MoveToBack(r.place)
		}
	}
	w.route, w.place = r, r.waiters.PushBack(w)
	q.len++
}

func (q *queue) front() *waiter {
	return q.order.Front().Value.(*route).waiters.Front().Value.(*waiter)
}

func (q *queue) remove(w *waiter) {
	r := w.route
	if r.waiters.Remove(w.place); r.waiters.Len() == 0 {
		q.order.Remove(r.place)
		delete(q.routes, r.name)
	}
	if q.len--; q.len == 0 {
		q.routes = nil // a map never shrinks
	}
}

func (q *queue) demote(name string) {
	if r := q.routes[name]; r != nil {
		q.order.MoveToBack(r.place)
	}
}
