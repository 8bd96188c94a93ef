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

func (c *call) isIdempotent() bool {
	if c.idempotence != byRequest {
		return c.idempotence == declaredIdempotent
	}
	switch c.req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return true
	}
	// One pass finds the headers under any spelling, as the server would.
	repeatable := c.req.Method == http.MethodPut || c.req.Method == http.MethodDelete
	for name, values := range c.req.Header {
		switch {
		case is(name, "If-Match"), is(name, "If-None-Match"), is(name, "If-Unmodified-Since"):
			if len(values) > 0 {
				return false
			}
		case is(name, "Idempotency-Key"), is(name, c.keyHeader):
			repeatable = repeatable || hasValue(values)
		}
	}
	return repeatable
}

func is(name, want string) bool { return len(name) == len(want) && strings.EqualFold(name, want) }

func hasValue(values []string) bool { return len(values) > 0 && strings.TrimSpace(values[0]) != "" }

// needsProof reports whether a retry would need proof that the attempt was never sent.
func (c *call) needsProof() bool { return c.maxAttempts > 1 && !c.isIdempotent() }

// addKey swaps c.req for a copy with an idempotency key, if it is due one.
func (c *call) addKey() {
	if c.keyHeader != "" {
		c.req = withKey(c.req, c.keyHeader)
	}
}

func withKey(req *http.Request, header string) *http.Request {
	if req.Method != http.MethodPost && req.Method != http.MethodPatch {
		return req
	}
	for name, values := range req.Header {
		if is(name, header) && hasValue(values) {
			return req
		}
	}
	keyed := *req
	keyed.Header = make(http.Header, len(req.Header)+1)
	maps.Copy(keyed.Header, req.Header)
	keyed.Header[header] = []string{rand.Text()}
	return &keyed
}
