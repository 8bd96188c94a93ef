package neterr

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// This file holds every match on a message, for the failures that have no exported type
// or whose package we do not import.

// These begin the messages of wrappers.
const (
	// cannotRetry holds, as text, the HTTP/2 failures that net/http would have
	// repeated had the request had a GetBody.
	cannotRetry   = "http2: Transport: cannot retry err ["
	cannotRetryH3 = "http3: Transport: cannot retry err ["
	http1Broken   = "net/http: HTTP/1.x transport connection broken: "
	noQUICVersion = "no compatible QUIC version"
)

// messages gives classes by how a message begins, since a server can choose its end.
// The first row that matches counts.
var messages = []struct {
	class
	starts []string
}{
	{class{Refused, "HTTP/2 GOAWAY"}, []string{
		"http2: Transport received Server's graceful shutdown GOAWAY", "http2: Transport received GOAWAY from server",
	}},
	{class{Broken, "HTTP/2 GOAWAY"}, []string{"http2: server sent GOAWAY"}},
	{class{Permanent, "HTTP/2 not accepted"}, []string{
		"http2: unexpected ALPN", "http2: could not negotiate", "http2: unencrypted", "http2: frame too large",
	}},
	{class{Permanent, "invalid request"}, []string{
		"http2: invalid", "http2: unsupported", "http2: request ", "invalid Trailer key", "unsupported protocol scheme",
	}},
	{class{Permanent, "response refused"}, []string{"http2: response header list", "gzip: ", "flate: "}},
	{class{Permanent, "canceled"}, []string{
		"context canceled", "net/http: request canceled", "http2: response body closed", "http2: concurrent read",
	}},
	{class{Broken, "HTTP/2 connection lost"}, []string{"http2: ", "connection error: "}},
	{class{Broken, "HTTP/2 stream reset"}, []string{"stream error: "}},
	{class{Broken, "connection closed"}, []string{"http: server closed idle connection"}},
	// net/http tries to rewind a body that has no GetBody only if it has sent none of the request.
	{class{Refused, "HTTP/2 connection retired"}, []string{"net/http: cannot rewind body after connection loss"}},
	{class{Broken, "response cut short or malformed"}, []string{
		"http: unexpected EOF reading trailer", "http: suspiciously long trailer",
		"malformed chunked encoding", "chunked line ends", "invalid CR in chunked line",
		"invalid byte in chunk length", "empty hex number for chunk length", "http chunk length too large",
	}},
	{class{Broken, "fetch failed"}, []string{"net/http: fetch() failed: "}},
	// Whatever else net/http says in its own name is a check that would fail again.
	{class{Permanent, "invalid request or response"}, []string{"http: ", "net/http: "}},
}

// byText classifies the innermost error by its message.
func byText(err error) class {
	cause := err
	for errors.Unwrap(cause) != nil {
		cause = errors.Unwrap(cause)
	}
	text := strings.TrimPrefix(cause.Error(), cannotRetry)
	switch {
	case strings.HasPrefix(text, "stream error: ") && strings.Contains(text, "; REFUSED_STREAM"):
		return streamError{Code: refusedStream}.class()
	case strings.HasPrefix(text, "tls: "), strings.HasPrefix(text, "CRYPTO_ERROR "):
		return byTLSMessage(text)
	case strings.HasPrefix(text, "malformed HTTP "):
		return byStatusLine(text)
	case slices.Contains(passingPhrases, strings.TrimSpace(text)):
		// Only a trace can show that it was a proxy that said so, and not middleware.
		return class{Broken, "proxy could not connect"}
	}
	for _, m := range messages {
		if beginsWithAny(text, m.starts...) {
			return m.class
		}
	}
	return byQUICReset(text, anyBegins(err, cannotRetryH3))
}

// passingPhrases are those of 408, 429, 500 and 502 to 504. Of a proxy's answer to
// CONNECT, net/http keeps only the reason phrase. The letter case matters: a circuit
// breaker says "too many requests".
var passingPhrases = []string{
	"Request Timeout", "Request Time-out", "Too Many Requests", "Internal Server Error", "Bad Gateway",
	"Service Unavailable", "Service Temporarily Unavailable", "Gateway Timeout", "Gateway Time-out",
	"Unable to connect", // tinyproxy's 500
	"Proxy Error",       // Apache's 502
}

// byTLSMessage takes an alert, or an error of crypto/tls or of QUIC's handshake. Those
// last that are about a certificate, or about what the two ends can agree on.
func byTLSMessage(text string) class {
	lasts := slices.ContainsFunc([]string{
		"certificate", "access denied", "PSK",
		"version", "fallback", "renegotiation", "extension", "application protocol", "ALPN", "NextProtos",
		"cipher", "handshake failure", "insufficient security", "curve",
		"unrecognized name", "ServerName", "ECH", "encrypted client hello",
		"(local)", // QUIC drops damaged packets, so this is our own side's verdict
	}, func(subject string) bool { return strings.Contains(text, subject) })
	if lasts {
		return class{Permanent, "TLS handshake refused"}
	}
	return class{Broken, "TLS failure"}
}

func byRecordHeader(err tls.RecordHeaderError) class {
	if beginsWithAny(err.Msg, "received record with version", "oversized record") {
		return class{Broken, "TLS failure"}
	}
	return class{Permanent, "not a TLS server"}
}

// byStatusLine tells a status line that was cut short from another protocol's greeting.
// net/http quotes the line if it has no space, and otherwise the part that is wrong.
func byStatusLine(text string) class {
	part, quoted, _ := strings.Cut(text, ` "`)
	got := strings.TrimSuffix(quoted, `"`)
	_, notDigits := strconv.ParseUint("0"+got, 10, 0)
	beginsVersion := strings.HasPrefix("HTTP/1.1", got) || got == "HTTP/1.0" //nolint:gocritic // got is the prefix
	if part == "malformed HTTP response" && beginsVersion ||
		part == "malformed HTTP status code" && len(got) < 3 && notDigits == nil {
		return class{Broken, "response cut short or malformed"}
	}
	return class{Permanent, "not an HTTP server"}
}

// bySOCKSReply amends c, the class of what ended a SOCKS5 handshake (RFC 1928, section 6).
func bySOCKSReply(err error, c class) class {
	text := strings.TrimPrefix(err.Error(), "unknown error ")
	if beginsWithAny(text, "connection not allowed", "command not supported", "address type not supported",
		"no acceptable authentication", "unsupported authentication", "username/password", "invalid username/password",
		"unexpected protocol version", "FQDN too long", "port number out of range") {
		return class{Permanent, "SOCKS proxy refused"}
	}
	return c.orNetwork()
}

// Error codes of HTTP/3 (RFC 9114, section 8.1).
const (
	h3RequestRejected = 0x10b
	h3RequestCanceled = 0x10c
	h3VersionFallback = 0x110
)

// byQUICReset reads quic-go's stream errors. Those of its connections wrap net.ErrClosed.
// It makes a second try by itself, only after one that had no effect, or says that it cannot.
func byQUICReset(text string, soleTry bool) class {
	var stream, code uint64
	var side string
	_, err := fmt.Sscanf(text, "stream %d canceled by %s with error code %d", &stream, &side, &code)
	switch {
	case err != nil:
		return class{}
	case side == "local" && code == h3RequestCanceled:
		return class{Permanent, "canceled"}
	case code == h3VersionFallback:
		return class{Permanent, "HTTP/3 not accepted"}
	case side == "remote" && code == h3RequestRejected && soleTry:
		return class{Refused, "HTTP/3 request rejected"}
	case side == "remote" && code == h3RequestRejected:
		return class{RefusedTwice, "HTTP/3 request rejected"}
	}
	return class{Broken, "HTTP/3 stream reset"}
}

// anyBegins reports whether the message of err, or of an error that it wraps, begins with start.
func anyBegins(err error, start string) bool {
	return inChain(err, func(link error) bool { return strings.HasPrefix(link.Error(), start) })
}

func beginsWithAny(text string, starts ...string) bool {
	return slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(text, start) })
}
