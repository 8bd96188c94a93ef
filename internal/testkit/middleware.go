// Package testkit holds the middleware and the server faults that several of the
// project's test suites share. Each middleware imitates a habit of real ones.
package testkit

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"net/http"
)

// RoundTripper makes a function an http.RoundTripper.
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// Middleware wraps a transport.
type Middleware func(http.RoundTripper) http.RoundTripper

// Body gives a Reader the Close of another.
type Body struct {
	io.Reader
	io.Closer
}

// Reader makes a function an io.Reader.
type Reader func([]byte) (int, error)

func (f Reader) Read(p []byte) (int, error) { return f(p) }

// lazily opens a reader at its first Read.
func lazily(open func() (io.Reader, error)) io.Reader {
	var r io.Reader
	var err error
	return Reader(func(p []byte) (int, error) {
		if r == nil && err == nil {
			r, err = open()
		}
		if err != nil {
			return 0, err
		}
		return r.Read(p)
	})
}

// Filter passes response bodies through f, and leaves their headers as they are.
func Filter(f func(*http.Response, io.Reader) io.Reader) Middleware {
	return func(next http.RoundTripper) http.RoundTripper {
		return RoundTripper(func(req *http.Request) (*http.Response, error) {
			resp, err := next.RoundTrip(req)
			if err == nil {
				resp.Body = Body{f(resp, resp.Body), resp.Body}
			}
			return resp, err
		})
	}
}

// BOM is the byte order mark of UTF-8.
const BOM = "\xef\xbb\xbf"

var (
	// Opaque hides the type of response bodies, as tracing does.
	Opaque = Filter(func(_ *http.Response, r io.Reader) io.Reader { return r })

	// StripBOM drops a byte order mark from the start of a response.
	StripBOM = Filter(func(_ *http.Response, r io.Reader) io.Reader {
		return lazily(func() (io.Reader, error) {
			buffered := bufio.NewReader(r)
			start, err := buffered.Peek(len(BOM))
			if string(start) == BOM {
				_, err = buffered.Discard(len(BOM))
			} else if err == io.EOF {
				err = nil
			}
			return buffered, err
		})
	})

	// StripPreamble drops the first 1,000 bytes of a 200.
	StripPreamble = Filter(func(resp *http.Response, r io.Reader) io.Reader {
		if resp.StatusCode != http.StatusOK {
			return r
		}
		return lazily(func() (io.Reader, error) {
			_, err := io.CopyN(io.Discard, r, 1000)
			return r, err
		})
	})

	// Decrypt is a stream cipher: each byte depends on its place in the response.
	Decrypt = Filter(func(_ *http.Response, r io.Reader) io.Reader {
		offset := 0
		return Reader(func(p []byte) (int, error) {
			n, err := r.Read(p)
			for i := range p[:n] {
				p[i] ^= byte((offset + i) % 251)
			}
			offset += n
			return n, err
		})
	})

	// DropCRs makes a response shorter wherever it has a carriage return.
	DropCRs = Filter(func(_ *http.Response, r io.Reader) io.Reader {
		return Reader(func(p []byte) (int, error) {
			n, err := r.Read(p)
			return copy(p, bytes.ReplaceAll(p[:n], []byte("\r"), nil)), err
		})
	})

	gunzip = Filter(func(resp *http.Response, r io.Reader) io.Reader {
		if resp.Header.Get("Content-Encoding") != "gzip" {
			return r
		}
		resp.Header.Del("Content-Encoding")
		resp.ContentLength, resp.Uncompressed = -1, true
		return lazily(func() (io.Reader, error) {
			plain, err := gzip.NewReader(r)
			if err == io.EOF {
				err = io.ErrUnexpectedEOF
			}
			return plain, err
		})
	})
)

// Gunzip asks for gzip by editing the request in place, and decodes the response only
// if the asking was its own.
func Gunzip(next http.RoundTripper) http.RoundTripper {
	decoding := gunzip(next)
	return RoundTripper(func(req *http.Request) (*http.Response, error) {
		if req.Header.Get("Accept-Encoding") != "" || req.Header.Get("Range") != "" {
			return next.RoundTrip(req)
		}
		req.Header.Set("Accept-Encoding", "gzip")
		return decoding.RoundTrip(req)
	})
}

// Clone sends a deep copy of the request, with a value added to its context.
func Clone(next http.RoundTripper) http.RoundTripper {
	return RoundTripper(func(req *http.Request) (*http.Response, error) {
		clone := req.Clone(context.WithValue(req.Context(), Cloned{}, true))
		clone.Trailer = req.Trailer
		return next.RoundTrip(clone)
	})
}

// Cloned is the key of the value that Clone adds.
type Cloned struct{}

// Stamp adds to the Stamp header and to the query, in place.
func Stamp(next http.RoundTripper) http.RoundTripper {
	return RoundTripper(func(req *http.Request) (*http.Response, error) {
		req.Header.Add("Stamp", "1")
		req.URL.RawQuery += "&stamp=1"
		return next.RoundTrip(req)
	})
}

// HideBody wraps the request body and leaves GetBody, as a progress meter does.
func HideBody(next http.RoundTripper) http.RoundTripper {
	return RoundTripper(func(req *http.Request) (*http.Response, error) {
		if req.Body != nil && req.Body != http.NoBody {
			hidden := *req
			hidden.Body, req = Body{req.Body, req.Body}, &hidden
		}
		return next.RoundTrip(req)
	})
}
