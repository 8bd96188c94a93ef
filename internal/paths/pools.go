package paths

import (
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
)

// maxPools bounds the pools in use besides the base, and likewise the retired ones
// that are kept track of.
const maxPools = 32

// pool holds the connections of one host that has left the base, or may leave it.
type pool struct {
	*http.Transport
	owner   *pools
	retired atomic.Bool
}

// ifOpen returns nil if p is nil or retired.
func (p *pool) ifOpen() *pool {
	if p == nil || p.retired.Load() {
		return nil
	}
	return p
}

// retire takes p, which may be nil, out of use. Its requests go on.
func (p *pool) retire() {
	if p != nil {
		p.retired.Store(true)
		p.owner.untidy.Store(true)
	}
}

// pools keeps track of a Router's pools, so that their connections can be closed.
type pools struct {
	untidy atomic.Bool // a sweep is due

	mu           sync.Mutex
	live, former []*pool // oldest first
}

// open puts t to use. If there are too many pools, the oldest one's host returns to the base.
func (s *pools) open(t *http.Transport) *pool {
	p := &pool{Transport: t, owner: s}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.live = append(s.live, p)
	if len(s.live) > maxPools {
		s.live[len(s.live)-1-maxPools].retire()
	}
	return p
}

// sweep closes the idle connections of retired pools, if one has just joined them. An
// HTTP/2 connection that is busy is left to a later sweep, or to the idle timeout.
// Closing may block, so the caller must hold no lock.
func (s *pools) sweep() {
	if !s.untidy.Load() {
		return
	}
	s.untidy.Store(false)
	s.mu.Lock()
	var live []*pool
	former := slices.Clone(s.former)
	for _, p := range s.live {
		if p.retired.Load() {
			former = append(former, p)
		} else {
			live = append(live, p)
		}
	}
	s.live, s.former = live, former[max(0, len(former)-maxPools):]
	s.mu.Unlock()
	closeIdle(former)
}

func (s *pools) closeIdle() {
	s.mu.Lock()
	all := slices.Concat(s.live, s.former)
	s.mu.Unlock()
	closeIdle(all)
}

func closeIdle(pools []*pool) {
	for _, p := range pools {
		p.CloseIdleConnections()
	}
}
