package testkit

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"sync"
)

// Cut lets h send n bytes of its body, calls end, and breaks the response.
func Cut(n int, end, h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { h(&cutter{w, n, func() { end(w, r) }}, r) }
}

type cutter struct {
	http.ResponseWriter
	left int
	end  func()
}

func (c *cutter) Write(p []byte) (int, error) {
	n, err := c.ResponseWriter.Write(p[:min(len(p), c.left)])
	c.left -= n
	if n < len(p) {
		Flush(c.ResponseWriter)
		c.end()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

// Flush sends what has been written to w.
func Flush(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }

// Abort resets the connection or the stream.
func Abort(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// Stall waits until the client has gone.
func Stall(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

var compressors = sync.Pool{New: func() any {
	w, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // the level is valid
	return w
}}

// Compress gzips whatever h sends, ranges included, and keeps its ETag. chi's
// middleware and Caddy 2.6 do this.
func Compress(h http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			h(w, r)
			return
		}
		zip := compressors.Get().(*gzip.Writer)
		defer compressors.Put(zip)
		zip.Reset(w)
		h(compressor{w, zip}, r)
		_ = zip.Close() // the client sees a failure
	}
}

type compressor struct {
	http.ResponseWriter
	zip io.Writer
}

// WriteHeader must be called before Write.
func (c compressor) WriteHeader(code int) {
	c.Header().Del("Content-Length")
	c.Header().Set("Content-Encoding", "gzip")
	c.ResponseWriter.WriteHeader(code)
}

func (c compressor) Write(p []byte) (int, error) { return c.zip.Write(p) }
