package neterr

import (
	"bufio"
	"compress/gzip"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"slices"
	"strings"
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

func TestErrorsThatNoLoopbackServerRaises(t *testing.T) {
	unheardOf := errors.New("something new")
	for name, c := range map[string]struct {
		err        error
		want, read Kind
	}{
		"no mark":                    {unheardOf, Permanent, Broken},
		"in a read":                  {op("read", unheardOf), Broken, Broken},
		"in a write of the body":     {op("readfrom", op("write", unheardOf)), Broken, Broken},
		"in a read of the body":      {op("readfrom", unheardOf), Permanent, Broken},
		"in another stack's dial":    {op("dial", unheardOf), Dial, Dial},
		"in a SOCKS handshake":       {op("socks connect", unheardOf), Dial, Dial},
		"new to HTTP/2":              {errors.New("http2: something new"), Broken, Broken},
		"new to TLS":                 {errors.New("tls: something new"), Broken, Broken},
		"a failed fetch":             {errors.New("net/http: fetch() failed: TypeError: Failed to fetch"), Broken, Broken},
		"HTTP/1.1 required":          {streamError{Code: http11Required}, Permanent, Permanent},
		"bad gzip":                   {gzip.ErrChecksum, Permanent, Permanent},
		"a closed body":              {http.ErrBodyReadAfterClose, Permanent, Permanent},
		"canceled":                   {context.Canceled, Permanent, Permanent},
		"a timeout in other's words": {fmt.Errorf("http: %w", os.ErrDeadlineExceeded), Timeout, Timeout},
	} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, c.want, kindOf(c.err))
			assert.Equal(t, c.read, ClassifyRead(c.err))
		})
	}
}

func TestNeverSentAccountsForEveryConnection(t *testing.T) {
	for conns, want := range [][]Kind{
		{Permanent, Broken, Timeout, Dial, Refused, RefusedTwice}, {Refused, RefusedTwice}, {RefusedTwice}, nil,
	} {
		t.Run(fmt.Sprint(conns, " connections"), func(t *testing.T) {
			var trace Trace
			hooks := httptrace.ContextClientTrace(trace.Attach(t.Context()))
			hooks.GetConn("")
			for range conns {
				hooks.GotConn(httptrace.GotConnInfo{})
			}
			for kind := Permanent; kind <= RefusedTwice; kind++ {
				assert.Equal(t, slices.Contains(want, kind), trace.NeverSent(kind), kind)
			}
		})
	}
}

// A server chooses the text that net/http quotes from a bad response.
func FuzzAResponseProvesNothingAndStaysOutOfLogs(f *testing.F) {
	for _, seed := range []string{"", "HTTP/1.1", "HTTP/1.1 2", "HTTP/1.1 200 OK\r\nA", "stream error: ; REFUSED_STREAM", "a \"b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, response string) {
		resp, err := http.ReadResponse(bufio.NewReader(strings.NewReader(response+"s3cret")), nil)
		if err == nil {
			_, err = io.Copy(io.Discard, resp.Body)
		}
		if err != nil {
			kind, what := Classify(err)
			assert.Contains(t, []Kind{Permanent, Broken}, kind)
			assert.NotContains(t, what, "s3cret")
		}
	})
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
