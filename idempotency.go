package httpretry

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"strings"
)

// idempotence is what the caller has declared of a request.
type idempotence uint8

const (
	byRequest idempotence = iota
	declaredIdempotent
	declaredUnsafe
)

// Idempotent declares whether a request may be repeated after an attempt that
// may have taken effect, overriding its method and any key.
//
// By default GET, HEAD, OPTIONS, TRACE, QUERY, PUT and DELETE may, and so may any
// request with an Idempotency-Key. A conditional write (If-Match, If-None-Match,
// If-Unmodified-Since) may not, since a repeat would fail against its own effect.
func Idempotent(yes bool) Option {
	declared := declaredUnsafe
	if yes {
		declared = declaredIdempotent
	}
	return set(func(p policy) policy { p.idempotence = declared; return p })
}

// IdempotencyKey names the header by which the server recognises a repeat. A
// request that has it is idempotent, and a POST or PATCH that lacks it gets one
// random key for all of its attempts. The default, "", adds nothing.
//
// Use it only with a server that honours the header.
func IdempotencyKey(header string) Option {
	name := strings.TrimSpace(header)
	if strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r) }) {
		return invalid(fmt.Sprintf("IdempotencyKey(%q)", header), "not a header name")
	}
	name = http.CanonicalHeaderKey(name)
	return set(func(p policy) policy { p.keyHeader = name; return p })
}

// isIdempotent looks at headers under any spelling, as the server would.
func (c *call) isIdempotent() bool { return c.idempotentBy(anyCase) }

// needsProof reports whether a retry would need proof that the attempt was never
// sent. It runs on every request, and a header that it misses costs only a retry.
func (c *call) needsProof() bool {
	return c.maxAttempts > 1 && !c.idempotentBy(func(h http.Header, name string) []string { return h[name] })
}

func (c *call) idempotentBy(find func(h http.Header, name string) []string) bool {
	if c.idempotence != byRequest {
		return c.idempotence == declaredIdempotent
	}
	h := c.req.Header
	switch c.req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	case http.MethodPut, http.MethodDelete:
	default:
		if !hasValue(find(h, "Idempotency-Key")) && (c.keyHeader == "" || !hasValue(find(h, c.keyHeader))) {
			return false
		}
	}
	return find(h, "If-Match") == nil && find(h, "If-None-Match") == nil && find(h, "If-Unmodified-Since") == nil
}

func anyCase(h http.Header, name string) []string {
	for spelling, values := range h {
		if len(values) > 0 && strings.EqualFold(spelling, name) {
			return values
		}
	}
	return nil
}

func hasValue(values []string) bool { return len(values) > 0 && strings.TrimSpace(values[0]) != "" }

// addKey swaps c.req for a copy with an idempotency key, if it is due one.
func (c *call) addKey() {
	if c.keyHeader != "" {
		c.req = withKey(c.req, c.keyHeader)
	}
}

func withKey(req *http.Request, header string) *http.Request {
	if req.Method != http.MethodPost && req.Method != http.MethodPatch || hasValue(anyCase(req.Header, header)) {
		return req
	}
	keyed := *req
	keyed.Header = make(http.Header, len(req.Header)+1)
	maps.Copy(keyed.Header, req.Header)
	keyed.Header[header] = []string{rand.Text()}
	return &keyed
}
