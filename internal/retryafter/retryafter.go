// Package retryafter reads how long a server wants its client to wait.
package retryafter

import (
	"net/http"
	"strings"
	"time"
)

// Advice is what a response's headers say about waiting. Junk says nothing.
type Advice struct {
	Wait      time.Duration // never negative; saturates
	Named     bool          // Wait comes from a header, even if it is zero
	Invited   bool          // that header is Retry-After or a millisecond form of it
	Exhausted bool          // a rate limit has nothing remaining
}

// MentionsLimit reports whether h has a rate-limit header, whatever it says.
func MentionsLimit(h http.Header) bool {
	for name := range h {
		for _, prefix := range [...]string{"Ratelimit", "X-Ratelimit", "X-Rate-Limit", "Anthropic-Ratelimit"} {
			if strings.HasPrefix(name, prefix) {
				return true
			}
		}
	}
	return false
}

// Header names here are in canonical form, to index an http.Header directly.
var millisecondHeaders = [...]string{"Retry-After-Ms", "X-Ms-Retry-After-Ms", "X-Amz-Retry-After"}

// Parse prefers the millisecond headers to Retry-After, and that to the reset
// time of an exhausted limit.
func Parse(h http.Header) Advice {
	if !mayAdvise(h) {
		return Advice{}
	}
	a := limit(h)
	for _, name := range millisecondHeaders {
		if wait, ok := longest(h, name, milliseconds); ok {
			return Advice{Wait: wait, Named: true, Invited: true, Exhausted: a.Exhausted}
		}
	}
	if wait, ok := longest(h, "Retry-After", retryAfter); ok {
		a.Wait, a.Named, a.Invited = wait, true, true
	}
	return a
}

// Limit reads only the rate-limit headers.
func Limit(h http.Header) Advice {
	if !mayAdvise(h) {
		return Advice{}
	}
	return limit(h)
}

// mayAdvise spares most responses a look-up of each header that this package knows.
func mayAdvise(h http.Header) bool {
	for name := range h {
		if len(name) >= len("Ratelimit") && (strings.Contains(name, "Retry") || strings.Contains(name, "imit")) {
			return true
		}
	}
	return false
}

// ShouldRetry returns the server's own verdict, if it gave one. A no outranks a yes.
func ShouldRetry(h http.Header) (yes, given bool) {
	for _, name := range [...]string{"X-Should-Retry", "Stripe-Should-Retry"} {
		for _, v := range h[name] {
			v = strings.TrimSpace(v)
			if strings.EqualFold(v, "false") {
				return false, true
			}
			yes = yes || strings.EqualFold(v, "true")
		}
	}
	return yes, yes
}

// A format reads one value, using h for the response's Date.
type format func(value string, h http.Header) (time.Duration, bool)

// longest reads every value of a header, repeated or joined by commas, so that
// no value can shorten another.
func longest(h http.Header, name string, parse format) (wait time.Duration, found bool) {
	for _, line := range h[name] {
		if d, ok := parse(strings.TrimSpace(line), h); ok {
			wait, found = max(wait, d), true
		} else if strings.Contains(line, ",") && len(line) <= maxList {
			for item := range strings.SplitSeq(line, ",") {
				if d, ok := parse(strings.TrimSpace(item), h); ok {
					wait, found = max(wait, d), true
				}
			}
		}
	}
	return wait, found
}
