// Package fold keeps an outage from flooding a log. The first few records on a topic are
// written at once. After those, one record in each interval stands for all that came in it.
package fold

import (
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/clock"
	"github.com/httpretry/httpretry/internal/relay"
	"github.com/httpretry/httpretry/internal/table"
)

const (
	burst    = 10
	interval = 2 * time.Second
)

// Log holds the state of one client's topics. The zero Log is ready.
type Log struct{ topics table.Table[topic] }

type topic struct {
	mu     sync.Mutex
	paid   clock.Time // each record written moves this on by an interval, but not past now
	folded int
	latest func(count int)
}

// Write calls write with a count of 1, or folds it. Of the records that are folded
// together, a timer writes the latest, with their count.
func (l *Log) Write(name string, write func(count int)) {
	now := clock.Now()
	t := l.topics.Obtain(table.KeyOf(name), now, nil)
	t.mu.Lock()
	if t.folded == 0 {
		t.paid = max(t.paid, now.Add(-burst*interval)).Add(interval)
		if t.paid <= now {
			t.mu.Unlock()
			write(1)
			return
		}
		time.AfterFunc(t.paid.Sub(now), t.flush)
	}
	t.folded, t.latest = t.folded+1, write
	t.mu.Unlock()
}

func (t *topic) flush() {
	t.mu.Lock()
	count, write := t.folded, t.latest
	t.folded, t.latest = 0, nil
	t.mu.Unlock()
	relay.Catch(func() { write(count) }).Log()
}
