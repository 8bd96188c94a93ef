package otelhttpretry

import (
	"cmp"
	"net/url"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/httpretry/httpretry"
)

// maxHosts bounds the series that a crawler makes.
const maxHosts = 100

var otherHosts = []attribute.KeyValue{semconv.ServerAddress(other)}

// hosts gives the first maxHosts that a transport meets their names in metrics.
type hosts struct {
	mu    sync.Mutex
	named map[string][]attribute.KeyValue // by URL.Host, as in Stats
}

// admit returns the attributes for the host of u, which the caller must not change.
func (h *hosts) admit(u *url.URL) []attribute.KeyValue {
	h.mu.Lock()
	defer h.mu.Unlock()
	if attrs, ok := h.named[u.Host]; ok {
		return attrs
	}
	if len(h.named) == maxHosts {
		return otherHosts
	}
	if h.named == nil {
		h.named = map[string][]attribute.KeyValue{}
	}
	// A parsed URL's host is a slice of the whole text, which is not to be kept.
	own := &url.URL{Scheme: u.Scheme, Host: strings.Clone(u.Host)}
	h.named[own.Host] = serverOf(own)
	return h.named[own.Host]
}

// hostTally is one series of the gauges.
type hostTally struct {
	attrs        []attribute.KeyValue
	down, queued int64
}

// tally sorts troubles into series. A host that is well has one of zeros, so that
// an alert on it clears.
func (h *hosts) tally(troubles []httpretry.HostStats) map[string]*hostTally {
	tallies := map[string]*hostTally{other: {attrs: otherHosts}}
	h.mu.Lock()
	for name, attrs := range h.named {
		tallies[name] = &hostTally{attrs: attrs}
	}
	h.mu.Unlock()
	for _, s := range troubles {
		t := cmp.Or(tallies[s.Host], tallies[other])
		t.queued += int64(s.Queued)
		if s.Down {
			t.down++
		}
	}
	return tallies
}
