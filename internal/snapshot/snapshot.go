// Package snapshot keeps a request as it was given. Middleware in the base may edit
// a request in place, and the caller may do so once it has a response.
package snapshot

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
)

// Request is a copy of a request, its URL and its headers. It shares the body and
// the trailers with the original. Its methods, Free aside, only read it.
type Request struct {
	req    http.Request
	url    url.URL
	fields []field
	absent []string // headers with no values, which tells net/http to leave them out
}

// field is one value of a header. Those of one header are adjacent.
type field struct{ name, value string }

var pool = sync.Pool{New: func() any { return &Request{fields: make([]field, 0, 8)} }}

// Take copies req, which must have a URL, without allocating.
func Take(req *http.Request) *Request {
	s := pool.Get().(*Request)
	s.req = *req
	s.url = *req.URL
	for name, values := range req.Header {
		if len(values) == 0 {
			s.absent = append(s.absent, name)
		}
		for _, value := range values {
			s.fields = append(s.fields, field{name, value})
		}
	}
	return s
}

// Free recycles s, which must not be used again.
func (s *Request) Free() {
	fields := s.fields
	clear(fields)
	*s = Request{}
	s.fields = fields[:0]
	pool.Put(s)
}

// Keep returns a copy that outlasts s.
func (s *Request) Keep() Request { return Request{s.req, s.url, slices.Clone(s.fields), s.absent} }

// Context returns the request's context.
func (s *Request) Context() context.Context { return s.req.Context() }

// Method returns the request's method, which is GET if it names none.
func (s *Request) Method() string {
	if s.req.Method == "" {
		return http.MethodGet
	}
	return s.req.Method
}

// URL returns the request's URL, which must not be changed or kept.
func (s *Request) URL() *url.URL { return &s.url }

// Redirect returns the response whose redirect led to the request, or nil.
func (s *Request) Redirect() *http.Response { return s.req.Response }

// HasBody reports whether the request has a body.
func (s *Request) HasBody() bool { return s.req.Body != nil && s.req.Body != http.NoBody }

// Header returns the first value of a header under any spelling, as a server would.
func (s *Request) Header(name string) (value string, found bool) {
	for i := range s.fields {
		if f := &s.fields[i]; len(f.name) == len(name) && strings.EqualFold(f.name, name) {
			return f.value, true
		}
	}
	return "", false
}

// Copy is a request with a URL and headers of its own.
type Copy struct {
	http.Request
	url url.URL
}

// Restore makes c the request as it was given, under ctx, and returns it.
func (s *Request) Restore(ctx context.Context, c *Copy) *http.Request {
	c.Request, c.url = *s.req.WithContext(ctx), s.url
	c.URL = &c.url
	if s.req.Header == nil {
		return &c.Request
	}
	c.Header = make(http.Header, len(s.fields))
	values, first := make([]string, len(s.fields)), 0
	for i, f := range s.fields {
		if f.name != s.fields[first].name {
			first = i
		}
		values[i] = f.value
		c.Header[f.name] = values[first : i+1 : i+1]
	}
	for _, name := range s.absent {
		c.Header[name] = nil
	}
	return &c.Request
}
