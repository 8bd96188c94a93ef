package neterr

import (
	"errors"
	"strings"
)

// cannotRetry wraps, as text, the HTTP/2 failures that net/http would have
// repeated had the request had a GetBody.
const cannotRetry = "http2: Transport: cannot retry err ["

// prefixes are the failures for which net/http exports no type or value. Only
// the start of a message is matched, since a server can choose its end.
var prefixes = []struct {
	text string
	kind Kind
	what string
}{
	{"http2: Transport received Server's graceful shutdown GOAWAY", Refused, "HTTP/2 GOAWAY"},
	{"http2: Transport received GOAWAY from server", Refused, "HTTP/2 GOAWAY"},
	{"http2: server sent GOAWAY", Broken, "HTTP/2 GOAWAY"},
	{"http2: client conn", Broken, "HTTP/2 connection lost"},
	{"connection error: ", Broken, "HTTP/2 connection lost"},
	{"stream error: ", Broken, "HTTP/2 stream reset"},
	{"http: server closed idle connection", Broken, "connection closed"},
	{"net/http: cannot rewind body after connection loss", Broken, "connection closed"},
	{"malformed MIME header: missing colon", Broken, "response header cut short"},
}

// byText classifies the innermost error by its message.
func byText(err error) (Kind, string) {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	text := strings.TrimPrefix(err.Error(), cannotRetry)
	if strings.HasPrefix(text, "stream error: ") && strings.Contains(text, "; REFUSED_STREAM") {
		return Refused, "HTTP/2 stream refused"
	}
	for _, p := range prefixes {
		if strings.HasPrefix(text, p.text) {
			return p.kind, p.what
		}
	}
	// Of a proxy's answer to CONNECT, net/http keeps only the reason phrase.
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "bad gateway", "service unavailable", "service temporarily unavailable", "gateway timeout", "gateway time-out":
		return Broken, "proxy could not connect"
	}
	return Permanent, "unrecognised error"
}

// IsHTTP2Timeout reports whether err is the ResponseHeaderTimeout of an HTTP/2 stream.
func IsHTTP2Timeout(err error) bool {
	return strings.Contains(err.Error(), "http2: timeout awaiting response headers")
}
