// Package neterr tells what a transport error says about retrying.
//
// An error of the network is transient unless it is known to last. It is told from an
// error of the caller's middleware or hooks by a mark somewhere in its chain: a type of
// the net package or of the system, or a message of the TLS, HTTP or QUIC layers.
package neterr

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"io/fs"
	"net"
	"net/textproto"
	"slices"
	"strconv"
	"syscall"
)

// Kind groups errors by what they show about the last try that a transport made.
type Kind uint8

const (
	// Permanent errors are known to last, or are the caller's own.
	Permanent Kind = iota
	// Broken means that the exchange failed and the server may have acted.
	Broken
	// Timeout is like Broken, after a wait for the server.
	Timeout
	// Dial means that no connection was made.
	Dial
	// Refused means that an HTTP/2 or HTTP/3 server turned the stream away unprocessed, or
	// that its connection was retired before the stream began.
	Refused
	// RefusedTwice is like Refused, after one earlier try that had no effect either.
	RefusedTwice
)

// class is a Kind and its description. The zero class is that of an error with no mark.
type class struct {
	kind Kind
	what string
}

func (c class) marked() bool { return c.what != "" }

// Classify returns the kind of err and a description that is safe to log: it
// holds no text from the request or the server.
func Classify(err error) (Kind, string) {
	c := classify(err)
	if !c.marked() {
		return Permanent, "unrecognised error"
	}
	return c.kind, c.what
}

// ClassifyRead is for an error from a response body that no middleware has wrapped.
// None of the caller's code runs there, so even an error with no mark is the network's.
func ClassifyRead(err error) Kind {
	c := classify(err)
	if !c.marked() {
		return Broken
	}
	return c.kind
}

// IsUnknownHost reports whether a resolver said that a name does not exist. Classify
// takes that for Permanent, which it may not be if the name has worked.
func IsUnknownHost(err error) bool {
	dns, ok := as[*net.DNSError](err)
	return ok && dns.IsNotFound
}

// HasAddress reports whether err came after the host's name had led to an address.
func HasAddress(err error) bool {
	op, ok := as[*net.OpError](err)
	return ok && op.Addr != nil
}

// IsTimeout reports whether any error that err wraps is a timeout.
func IsTimeout(err error) bool {
	return inChain(err, func(link error) bool {
		t, ok := link.(interface{ Timeout() bool })
		return ok && t.Timeout()
	})
}

func classify(err error) class {
	if what := lasting(err); what != "" {
		return class{Permanent, what}
	}
	if has[*net.DNSError](err) {
		return class{Dial, "DNS failure"}
	}
	c := byCause(err)
	if op, ok := as[*net.OpError](err); ok {
		return duringOp(op, c)
	}
	return c
}

// lasting names the errors that stay final whatever else their chain holds.
func lasting(err error) string {
	switch {
	case IsUnknownHost(err):
		return "no such host"
	case has[*tls.CertificateVerificationError](err), has[x509.UnknownAuthorityError](err),
		has[x509.HostnameError](err), has[x509.CertificateInvalidError](err):
		return "bad certificate"
	case has[*net.AddrError](err), has[*net.ParseError](err), has[net.UnknownNetworkError](err):
		return "bad address"
	case has[*fs.PathError](err):
		return "file error"
	case anyBegins(err, noQUICVersion):
		return "no common QUIC version"
	}
	return ""
}

// byCause classifies err by what went wrong, wherever that was.
func byCause(err error) class {
	if IsTimeout(err) {
		return class{Timeout, "timeout"}
	}
	if reset, ok := as[streamError](err); ok {
		return reset.class()
	}
	if header, ok := as[tls.RecordHeaderError](err); ok {
		return byRecordHeader(header)
	}
	if c := byText(err); c.marked() {
		return c
	}
	// Whatever the system reports of a socket is a broken connection, under
	// any operating system's numbering.
	if errno, ok := as[syscall.Errno](err); ok && (has[*net.OpError](err) || socketErrnos[errno]) {
		return class{Broken, errno.Error()}
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, net.ErrClosed):
		return class{Broken, "connection closed"}
	case has[textproto.ProtocolError](err), anyBegins(err, http1Broken):
		return class{Broken, "response cut short or malformed"}
	}
	return class{}
}

// duringOp amends c, the class of a cause, by the operation that it ended.
func duringOp(op *net.OpError, c class) class {
	switch op.Op {
	case "readfrom": // it wraps the errors of the request body too
		if inner, ok := as[*net.OpError](op.Err); ok {
			return duringOp(inner, c)
		}
		return c
	case "proxyconnect": // it wraps those of the caller's dialer too
		return connecting("proxy: ", classify(op.Err))
	case "socks connect":
		return connecting("proxy: ", bySOCKSReply(op.Err, c))
	case "dial":
		// Once net.Dialer has an address, only its Control hook gives errors with no mark.
		if _, resolved := op.Addr.(*net.TCPAddr); resolved && !c.marked() && !errors.Is(op, context.Canceled) {
			return c
		}
		return connecting("dial: ", c.orNetwork())
	}
	return c.orNetwork()
}

// orNetwork is for an error that is known to come from the network.
func (c class) orNetwork() class {
	if c.marked() {
		return c
	}
	return class{Broken, "network error"}
}

// connecting is the class of a failure to connect whose cause has class c.
func connecting(step string, c class) class {
	if c.kind == Permanent {
		return c
	}
	return class{Dial, step + c.what}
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

// Error codes of HTTP/2 (RFC 9113, section 7).
const (
	refusedStream      = 0x7
	inadequateSecurity = 0xc
	http11Required     = 0xd
)

// streamError mirrors the HTTP/2 stream error of net/http, whose As method
// fills any struct with these fields.
type streamError struct {
	StreamID uint32
	Code     uint32
	Cause    error
}

func (e streamError) Error() string { return "HTTP/2 stream error " + strconv.Itoa(int(e.Code)) }

func (e streamError) class() class {
	switch e.Code {
	case refusedStream:
		return class{Refused, "HTTP/2 stream refused"}
	case inadequateSecurity, http11Required:
		return class{Permanent, "HTTP/2 not accepted"}
	}
	return class{Broken, "HTTP/2 stream reset"}
}

// inChain reports whether match holds for err or any error that it wraps. errors.As
// would stop at the first that has the right type.
func inChain(err error, match func(link error) bool) bool {
	if match(err) {
		return true
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return slices.ContainsFunc(joined.Unwrap(), func(e error) bool { return e != nil && inChain(e, match) })
	}
	inner := errors.Unwrap(err)
	return inner != nil && inChain(inner, match)
}

func as[E error](err error) (E, bool) {
	var target E
	ok := errors.As(err, &target)
	return target, ok
}

func has[E error](err error) bool {
	_, ok := as[E](err)
	return ok
}
