// Package neterr tells what a transport error says about retrying.
package neterr

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"io/fs"
	"net"
	"strconv"
	"syscall"
)

// Kind groups errors by what they show about the last try that a transport made.
type Kind uint8

const (
	// Permanent errors, unknown ones among them, will not pass with time.
	Permanent Kind = iota
	// Broken means that the exchange failed and the server may have acted.
	Broken
	// Timeout is like Broken, after a wait for the server.
	Timeout
	// Dial means that no connection was made.
	Dial
	// Refused means that an HTTP/2 server turned the stream away unprocessed.
	Refused
)

// Classify returns the kind of err and a description that is safe to log: it
// holds no text from the request or the server.
func Classify(err error) (Kind, string) {
	if what := permanent(err); what != "" {
		return Permanent, what
	}
	op, _ := as[*net.OpError](err)
	if op != nil && op.Op == "proxyconnect" {
		if kind, what := Classify(op.Err); kind != Permanent {
			return Dial, "proxy: " + what
		}
	}
	kind, what := transient(err, op)
	if _, dns := as[*net.DNSError](err); dns {
		return Dial, "DNS failure"
	}
	if op != nil && op.Op == "dial" {
		return Dial, "dial: " + what
	}
	return kind, what
}

// IsTimeout reports whether any error that err wraps is a timeout.
func IsTimeout(err error) bool {
	if t, ok := err.(interface{ Timeout() bool }); ok && t.Timeout() {
		return true
	}
	// errors.As would stop at the first wrapper that has the method.
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, e := range joined.Unwrap() {
			if IsTimeout(e) {
				return true
			}
		}
	}
	inner := errors.Unwrap(err)
	return inner != nil && IsTimeout(inner)
}

// permanent names the errors that stay final even inside a dial error.
func permanent(err error) string {
	if dns, ok := as[*net.DNSError](err); ok && dns.IsNotFound {
		return "no such host"
	}
	switch {
	case has[*tls.CertificateVerificationError](err), has[x509.UnknownAuthorityError](err),
		has[x509.HostnameError](err), has[x509.CertificateInvalidError](err):
		return "bad certificate"
	case has[tls.RecordHeaderError](err):
		return "not a TLS server"
	case has[*net.AddrError](err), has[*net.ParseError](err), has[net.UnknownNetworkError](err):
		return "bad address"
	case has[*fs.PathError](err):
		return "file error"
	}
	return ""
}

func transient(err error, op *net.OpError) (Kind, string) {
	if IsTimeout(err) {
		return Timeout, "timeout"
	}
	// Whatever the system reports of a socket is a broken connection, under
	// any operating system's numbering.
	if errno, ok := as[syscall.Errno](err); ok && (op != nil || socketErrnos[errno]) {
		return Broken, errno.Error()
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) {
		return Broken, "connection closed"
	}
	if reset, ok := as[streamError](err); ok {
		if reset.Code == refusedStream {
			return Refused, "HTTP/2 stream refused"
		}
		return Broken, "HTTP/2 stream reset"
	}
	return byText(err)
}

// socketErrnos are recognised even when no net.OpError wraps them. Windows
// reports Winsock codes, not the E constants, and they collide with nothing
// elsewhere.
var socketErrnos = map[syscall.Errno]bool{
	syscall.ENETDOWN: true, 10050: true,
	syscall.ENETUNREACH: true, 10051: true,
	syscall.ENETRESET: true, 10052: true,
	syscall.ECONNABORTED: true, 10053: true,
	syscall.ECONNRESET: true, 10054: true,
	syscall.EPIPE: true, 10058: true,
	syscall.ETIMEDOUT: true, 10060: true,
	syscall.ECONNREFUSED: true, 10061: true,
	syscall.EHOSTUNREACH: true, 10065: true,
}

// refusedStream is REFUSED_STREAM (RFC 9113, section 7).
const refusedStream = 7

// streamError mirrors the HTTP/2 stream error of net/http, whose As method
// fills any struct with these fields.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (e streamError) Error() string { return "HTTP/2 stream error " + strconv.Itoa(int(e.Code)) }

func as[E error](err error) (E, bool) {
	var target E
	ok := errors.As(err, &target)
	return target, ok
}

func has[E error](err error) bool {
	_, ok := as[E](err)
	return ok
}
