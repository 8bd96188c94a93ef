package neterr

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The root package's tests raise the real errors on real sockets. These cover
// what one machine cannot raise.

func op(name string, err error) error { return &net.OpError{Op: name, Err: err} }

func TestSocketErrorsOfEverySystemClassifyAlike(t *testing.T) {
	for name, errnos := range map[string][]syscall.Errno{
		// This system's, then the numbers of Linux, macOS and Windows.
		"reset":       {syscall.ECONNRESET, 104, 54, 10054},
		"refused":     {syscall.ECONNREFUSED, 111, 61, 10061},
		"aborted":     {syscall.ECONNABORTED, 103, 53, 10053},
		"broken pipe": {syscall.EPIPE, 32, 32, 10058},
		"unreachable": {syscall.EHOSTUNREACH, 113, 65, 10065},
	} {
		for i, errno := range errnos {
			assert.Equal(t, Broken, kindOf(op("read", os.NewSyscallError("read", errno))), name)
			assert.Equal(t, Broken, kindOf(op("readfrom", op("write", errno))), name)
			assert.Equal(t, Dial, kindOf(op("dial", os.NewSyscallError("connect", errno))), name)
			if i == 0 || i == 3 {
				assert.Equal(t, Broken, kindOf(errno), name)
			}
		}
	}
}

func kindOf(err error) Kind {
	kind, _ := Classify(err)
	return kind
}

func TestKinds(t *testing.T) {
	for err, want := range map[error]Kind{
		syscall.EACCES:   Permanent,
		context.Canceled: Permanent,
		op("readfrom", &fs.PathError{Err: syscall.EIO}):                 Permanent,
		op("proxyconnect", x509.UnknownAuthorityError{}):                Permanent,
		op("proxyconnect", op("dial", &net.DNSError{IsNotFound: true})): Permanent,
		op("proxyconnect", io.EOF):                                      Dial,
		op("write", net.ErrClosed):                                      Broken,
		errors.New("http: server closed idle connection"):               Broken,
		errors.New("the page said: Service Unavailable"):                Permanent,
		op("read", fmt.Errorf("wrapped: %w", os.ErrDeadlineExceeded)):   Timeout,
		errors.Join(errors.New("other"), context.DeadlineExceeded):      Timeout,
		errors.New(cannotRetry + "stream error: ID 1; PROTOCOL_ERROR]"): Broken,
	} {
		assert.Equal(t, want, kindOf(err), err)
	}
}
