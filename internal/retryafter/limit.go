package retryafter

import (
	"net/http"
	"strings"
)

// quotas pair each "remaining" header with its "reset" headers, best first.
var quotas = [...]struct {
	remaining string
	resets    []string
	// A refill header tells when the bucket is full again, which overstates
	// the wait, so it counts only when no other names one.
	refill bool
}{
	{"X-Ratelimit-Remaining", []string{"X-Ratelimit-Reset-After", "X-Ratelimit-Reset"}, false},
	{"X-Rate-Limit-Remaining", []string{"X-Rate-Limit-Reset"}, false},
	{"Ratelimit-Remaining", []string{"Ratelimit-Reset", "Ratelimit-Resettime"}, false},
	{"X-Ratelimit-Remaining-Requests", []string{"X-Ratelimit-Reset-Requests"}, true},
	{"X-Ratelimit-Remaining-Tokens", []string{"X-Ratelimit-Reset-Tokens"}, true},
	{"Anthropic-Ratelimit-Requests-Remaining", []string{"Anthropic-Ratelimit-Requests-Reset"}, true},
	{"Anthropic-Ratelimit-Tokens-Remaining", []string{"Anthropic-Ratelimit-Tokens-Reset"}, true},
}

// limit counts a reset time only where nothing remains, since these headers come
// on every response.
func limit(h http.Header) Advice {
	var a Advice
	if fromCache(h) {
		return a
	}
	for _, line := range h["Ratelimit"] {
		a.readStructured(line)
	}
	precise := a.Named
	for i := range quotas {
		q := &quotas[i]
		if values := h[q.remaining]; len(values) == 0 || !isZero(values[0]) {
			continue
		}
		a.Exhausted = true
		if q.refill && precise {
			continue
		}
		for _, name := range q.resets {
			if wait, ok := longest(h, name, reset); ok {
				a.Wait, a.Named, precise = max(a.Wait, wait), true, !q.refill
				break
			}
		}
	}
	return a
}

// fromCache reports whether h is that of a stored response, whose quota is out of date
// and may be another client's. Age is zero on a response that a cache only passed on.
// X-From-Cache is the mark of the caches that run in a Go client.
func fromCache(h http.Header) bool {
	age, _ := number(strings.TrimSpace(h.Get("Age")))
	return age > 0 || h.Get("X-From-Cache") == "1"
}

// readStructured reads the RateLimit field of the IETF drafts, in the form
// `limit=10, remaining=0, reset=5` or as a list of `"name";r=0;t=5`, which the
// newer drafts spell `"name";a=0;w=5`.
func (a *Advice) readStructured(line string) {
	if len(line) > maxList {
		return
	}
	line = withoutStrings(line)
	a.readQuota(line, ",", "remaining", "reset")
	for item := range strings.SplitSeq(line, ",") {
		a.readQuota(item, ";", "r", "t")
		a.readQuota(item, ";", "a", "w")
	}
}

func (a *Advice) readQuota(fields, separator, remainingKey, resetKey string) {
	var remaining, resetsIn string
	for field := range strings.SplitSeq(fields, separator) {
		key, value, _ := strings.Cut(field, "=")
		key = strings.TrimSpace(key)
		if strings.EqualFold(key, remainingKey) {
			remaining = value
		} else if strings.EqualFold(key, resetKey) {
			resetsIn = value
		}
	}
	if !isZero(remaining) {
		return
	}
	a.Exhausted = true
	if wait, ok := seconds(strings.TrimSpace(resetsIn)); ok {
		a.Wait, a.Named = max(a.Wait, wait), true
	}
}

// withoutStrings drops quoted names, which may hold separators (RFC 9651, section 3.3.3).
func withoutStrings(line string) string {
	quoted, escaped := false, false
	return strings.Map(func(r rune) rune {
		switch {
		case escaped:
			escaped = false
		case r == '"':
			quoted = !quoted
		case quoted:
			escaped = r == '\\'
		default:
			return r
		}
		return -1
	}, line)
}

// isZero ignores parameters. In Docker Hub's `0;w=3600`, w is the length of the
// window and not the time left in it.
func isZero(value string) bool {
	value, _, _ = strings.Cut(value, ";")
	n, ok := number(strings.TrimSpace(value))
	return ok && n == 0
}
