package httpretry

import (
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"github.com/httpretry/httpretry/internal/snapshot"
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
// By default PUT, DELETE and the safe methods (GET, HEAD, OPTIONS, TRACE, QUERY,
// PROPFIND, REPORT and SEARCH) may, and so may any request with an Idempotency-Key.
// A conditional write (If-Match, If-None-Match, If-Unmodified-Since) may not, since
// a repeat would fail against its own effect.
func Idempotent(yes bool) Option {
	declared := declaredUnsafe
	if yes {
		declared = declaredIdempotent
	}
	return set(func(s settings) settings { s.idempotence = declared; return s })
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
	return set(func(s settings) settings { s.keyHeader = name; return s })
}

// idempotenceOf reports whether req may be repeated after an attempt that may have
// taken effect, and whether it is a write with an idempotency key.
func idempotenceOf(p *policy, req *snapshot.Request) (idempotent, keyed bool) {
	switch method := req.Method(); method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY", "PROPFIND", "REPORT", "SEARCH":
		idempotent = true // IANA's registry marks these safe
	default:
		keyed = hasValue(req, "Idempotency-Key") || p.keyHeader != "" && hasValue(req, p.keyHeader)
		idempotent = (keyed || method == http.MethodPut || method == http.MethodDelete) &&
			!has(req, "If-Match") && !has(req, "If-None-Match") && !has(req, "If-Unmodified-Since")
	}
	if p.idempotence != byRequest {
		idempotent = p.idempotence == declaredIdempotent
	}
	return idempotent, keyed
}

func has(req *snapshot.Request, header string) bool {
	_, found := req.Header(header)
	return found
}

func hasValue(req *snapshot.Request, header string) bool {
	value, _ := req.Header(header)
	return strings.TrimSpace(value) != ""
}

func isUpgrade(x *exchange) bool { return has(x.saved, "Upgrade") }

// withKey returns req, or a copy with an idempotency key if it is due one.
func withKey(req *http.Request, header string) *http.Request {
	if header == "" || req.Method != http.MethodPost && req.Method != http.MethodPatch {
		return req
	}
	for spelling, values := range req.Header {
		if strings.EqualFold(spelling, header) && len(values) > 0 && strings.TrimSpace(values[0]) != "" {
			return req
		}
	}
	keyed := *req
	keyed.Header = make(http.Header, len(req.Header)+1)
	maps.Copy(keyed.Header, req.Header)
	keyed.Header[header] = []string{rand.Text()}
	return &keyed
}
