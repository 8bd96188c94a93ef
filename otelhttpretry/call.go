package otelhttpretry

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"
)

// call is one request with all its attempts. They and the hooks find it in their context.
type call struct {
	ctx   context.Context // the caller's
	span  trace.Span
	host  []attribute.KeyValue // for metrics
	sent  atomic.Int64         // attempts, with those of the redirects that led here
	ended sync.Once
}

type callKey struct{}

func callOf(req *http.Request) *call {
	c, _ := req.Context().Value(callKey{}).(*call)
	return c
}

// RoundTrip makes the call's span. That is not a client span, since the conventions
// keep those for what goes on the wire.
func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL == nil {
		return t.base.RoundTrip(req) // for the base to refuse
	}
	ctx, span := t.tracer.Start(req.Context(), "httpretry "+t.methods.spanName(req), trace.WithAttributes(t.methods.describe(req)...))
	c := &call{ctx: req.Context(), span: span, host: t.hosts.admit(req.URL)}
	c.sent.Store(sentBefore(req))
	leftToBody := false
	defer func() {
		if !leftToBody {
			c.end(nil)
		}
	}()

	resp, err := t.retrying.RoundTrip(req.WithContext(context.WithValue(ctx, callKey{}, c)))
	setOutcome(span, outcomeOf(resp, c.explain(err)))
	if err == nil && hasPlainBody(resp) {
		resp.Body, leftToBody = &body{ReadCloser: resp.Body, call: c}, true
	}
	return resp, err
}

// sentBefore counts the attempts of the redirects that led to req.
func sentBefore(req *http.Request) int64 {
	if req.Response == nil || req.Response.Request == nil {
		return 0
	}
	previous := callOf(req.Response.Request)
	if previous == nil {
		return 0
	}
	return previous.sent.Load()
}

// hasPlainBody is false if there is nothing to read, or if the body is a connection
// and must stay writable.
func hasPlainBody(resp *http.Response) bool {
	if resp == nil || resp.Body == nil || resp.Body == http.NoBody {
		return false
	}
	_, writable := resp.Body.(io.Writer)
	return !writable
}

// explain returns err or, if the caller's context has ended, the error of that. Under a
// cause of the caller's or Client.Timeout, err does not say which way it ended.
func (c *call) explain(err error) error {
	if err == nil {
		return nil
	}
	if ended := contextError(c.ctx); ended != nil {
		return ended
	}
	return err
}

// end ends the span, once. err is what broke the body, if anything did.
func (c *call) end(err error) {
	c.ended.Do(func() {
		setOutcome(c.span, outcomeOf(nil, c.explain(err)))
		c.span.End()
	})
}

// body keeps the call's span open, since a resume happens during a Read.
type body struct {
	io.ReadCloser
	call *call
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	switch {
	case err == io.EOF:
		b.call.end(nil)
	case err != nil:
		b.call.end(err)
	}
	return n, err
}

// Close ends the span first, so that a Read which it interrupts is no failure.
func (b *body) Close() error {
	b.call.end(nil)
	return b.ReadCloser.Close()
}
