package paths

import (
	"maps"

	"github.com/httpretry/httpretry/internal/clock"
)

// maxAddresses bounds those that are avoided for one host.
const maxAddresses = 16

// addresses are those of a host that failed when they were last used.
type addresses struct {
	// blameLast says that an attempt failed before tracing began. The address that was
	// dialled last is the best guess, and only the dialer knows it.
	blameLast bool
	sick      map[string]sickness
}

type sickness struct {
	since       clock.Time
	unreachable bool // it took no connection
}

func (a *addresses) blame(address string, now clock.Time) { a.mark(address, sickness{since: now}) }

func (a *addresses) mark(address string, s sickness) {
	if address == "" {
		return
	}
	if a.sick == nil || len(a.sick) >= maxAddresses {
		a.sick = map[string]sickness{}
	}
	a.sick[address] = s
}

// clear follows a success.
func (a *addresses) clear(address string) {
	a.blameLast = false
	delete(a.sick, address)
}

// avoided returns the addresses that a dial should try last, given the one that was
// dialled before it.
func (a *addresses) avoided(last string, now clock.Time) map[string]sickness {
	if a.blameLast {
		a.blame(last, now)
		a.blameLast = false
	}
	maps.DeleteFunc(a.sick, func(_ string, s sickness) bool { return now.Sub(s.since) >= memory })
	return maps.Clone(a.sick)
}

// markUnreachable follows a dial that waited in vain for the given addresses.
func (a *addresses) markUnreachable(tried []string, now clock.Time) {
	for _, address := range tried {
		a.mark(address, sickness{now, true})
	}
}

// startAgain follows a dial that found no address but those it avoided. All have failed,
// so each gets another turn.
func (a *addresses) startAgain() {
	maps.DeleteFunc(a.sick, func(_ string, s sickness) bool { return !s.unreachable })
}
