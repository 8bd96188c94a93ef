package paths

import (
	"time"

	"github.com/httpretry/httpretry/internal/clock"
)

const (
	maxTokens = 4
	refill    = time.Second
)

// tokens limits how often a host's paths are left. One comes back each second, but
// while nothing succeeds each takes twice as long as the last, up to memory. The zero
// value is full.
type tokens struct {
	spent   int
	since   clock.Time    // when the next one began to come back
	slowing time.Duration // added to refill
}

// at returns the tokens as they stand at a later time.
func (t tokens) at(now clock.Time) tokens {
	for t.spent > 0 && now.Sub(t.since) >= refill+t.slowing {
		took := refill + t.slowing
		t = tokens{t.spent - 1, t.since.Add(took), min(2*took, memory) - refill}
	}
	if t.spent == 0 {
		return tokens{since: now}
	}
	return t
}

func (t *tokens) available(now clock.Time) bool { return t.at(now).spent < maxTokens }

func (t *tokens) spend(now clock.Time) {
	*t = t.at(now)
	t.spent++
}

// speedUp follows a success.
func (t *tokens) speedUp(now clock.Time) {
	*t = t.at(now)
	t.slowing = 0
}
