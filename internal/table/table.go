// Package table keeps state per host or per key in bounded memory. Look-ups
// take no lock, and eviction needs no goroutine.
package table

import (
	"hash/maphash"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

const (
	buckets = 1024
	depth   = 16

	// lease is how long an entry outlives its last use when there is room.
	lease = 5 * time.Minute
)

// Key stands for a name. The name itself, which may be a credential, is not kept.
type Key uint64

var seed = maphash.MakeSeed()

// KeyOf returns the Key for name.
func KeyOf(name string) Key { return Key(maphash.String(seed, name)) }

// Table maps keys to values that start as the zero V. An evicted value stays
// valid for whoever holds it. The zero Table is empty and ready.
type Table[V any] struct {
	mu    sync.Mutex // held to link and unlink
	heads atomic.Pointer[[buckets]atomic.Pointer[entry[V]]]
}

type entry[V any] struct {
	key     Key
	next    atomic.Pointer[entry[V]]
	expires atomic.Int64
	value   V
}

// Get returns the value for key, or nil.
func (t *Table[V]) Get(key Key) *V {
	if e := t.find(key); e != nil {
		return &e.value
	}
	return nil
}

// Obtain returns the value for key and renews its lease. If there is none it adds one,
// which setUp, unless nil, sees before anyone else does.
func (t *Table[V]) Obtain(key Key, now clock.Time, setUp func(*V)) *V {
	e := t.find(key)
	if e == nil {
		e = t.add(key, now, setUp)
	}
	e.renew(now)
	return &e.value
}

// Keep treats the entry for key, if there is one, as in use until the given time.
func (t *Table[V]) Keep(key Key, until clock.Time) {
	if e := t.find(key); e != nil {
		e.renew(until)
	}
}

// All yields the values, in no particular order.
func (t *Table[V]) All() iter.Seq[*V] {
	return func(yield func(*V) bool) {
		heads := t.heads.Load()
		for i := 0; heads != nil && i < buckets; i++ {
			for e := heads[i].Load(); e != nil; e = e.next.Load() {
				if !yield(&e.value) {
					return
				}
			}
		}
	}
}

// renew writes at most once a second, so that cores share the cache line.
func (e *entry[V]) renew(used clock.Time) {
	if expires := int64(used.Add(lease)); expires-e.expires.Load() > int64(time.Second) {
		e.expires.Store(expires)
	}
}

func (t *Table[V]) find(key Key) *entry[V] {
	heads := t.heads.Load()
	if heads == nil {
		return nil
	}
	e := heads[key%buckets].Load()
	for e != nil && e.key != key {
		e = e.next.Load()
	}
	return e
}

func (t *Table[V]) add(key Key, now clock.Time, setUp func(*V)) *entry[V] {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e := t.find(key); e != nil {
		return e
	}
	if t.heads.Load() == nil {
		t.heads.Store(new([buckets]atomic.Pointer[entry[V]]))
	}
	head := &t.heads.Load()[key%buckets]
	evict(head, now)
	e := &entry[V]{key: key}
	if setUp != nil {
		setUp(&e.value)
	}
	e.renew(now)
	e.next.Store(head.Load())
	head.Store(e)
	return e
}

// evict unlinks a bucket's expired entries and, if it is still full, the one
// that expires first.
func evict[V any](link *atomic.Pointer[entry[V]], now clock.Time) {
	var stalest *atomic.Pointer[entry[V]]
	live := 0
	for e := link.Load(); e != nil; e = link.Load() {
		expires := e.expires.Load()
		if expires < int64(now) {
			link.Store(e.next.Load())
			continue
		}
		if live++; stalest == nil || expires <= stalest.Load().expires.Load() {
			stalest = link
		}
		link = &e.next
	}
	if live >= depth {
		stalest.Store(stalest.Load().next.Load())
	}
}
