package httpretry

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/httpretry/httpretry/internal/admission"
	"github.com/httpretry/httpretry/internal/failover"
	"github.com/httpretry/httpretry/internal/fold"
	"github.com/httpretry/httpretry/internal/neterr"
	"github.com/httpretry/httpretry/internal/paths"
	"github.com/httpretry/httpretry/internal/replay"
	"github.com/httpretry/httpretry/internal/resume"
)

// Transport is an [http.RoundTripper] that retries what is worth retrying.
//
// It is safe for concurrent use, and should be reused: it holds the retry budget
// and what it has learned of each host. The zero Transport acts as
// NewTransport(nil).
type Transport struct {
	once   sync.Once
	layers layers
	core   *core
}

// core is what a Transport has in common with those that wrap it directly.
type core struct {
	base       http.RoundTripper
	native     bool // base is net/http's, with no middleware
	admission  admission.Controller
	paths      paths.Router
	recordings replay.Quota
	members    failover.Health
	names      neterr.Names
	counts     counts
	folded     fold.Log
}

// NewTransport returns a Transport that makes each attempt through base.
//
// A nil base means a connection pool of its own, from go-cleanhttp, with HTTP/2
// pings on. If base is itself a Transport, opts are layered on its options and
// the two share one budget, so attempts do not multiply.
func NewTransport(base http.RoundTripper, opts ...Option) *Transport {
	t := new(Transport)
	t.once.Do(func() { t.setUp(base, opts) })
	return t
}

// NewClient returns a client that uses NewTransport(nil, opts...).
func NewClient(opts ...Option) *http.Client {
	return &http.Client{Transport: NewTransport(nil, opts...)}
}

// WrapClient returns a copy of c that retries. If c or c.Transport is nil, it
// sends through whatever [http.DefaultTransport] is at the time of each request.
func WrapClient(c *http.Client, opts ...Option) *http.Client {
	var wrapped http.Client
	if c != nil {
		wrapped = *c
	}
	if wrapped.Transport == nil {
		wrapped.Transport = defaultTransport{}
	}
	wrapped.Transport = NewTransport(wrapped.Transport, opts...)
	return &wrapped
}

// RoundTrip sends req, as often as its policy allows.
//
// When retries run out on a status, it returns the last response with its body
// intact and a nil error. The base's error comes back untouched after a single
// attempt, and in an [*Error] after several.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.ready()
	if req.URL == nil {
		return t.core.base.RoundTrip(req) // for the base to refuse
	}
	var c call
	var last result
	p, x := &c.policy, &c.exchange
	x.scope = t.layers.resolve(p, req)
	if p.invalid != nil {
		closeBody(req.Body)
		return nil, p.invalid
	}
	defer c.close(&last)
	c.open(t.core, req, withKey(req, p.keyHeader))

	s := c.run(&last)
	if s.reason == "" && last.err != nil && last.retry && !last.gaveUpInside {
		s = stopOnFinalError(x)
	}
	err := last.err
	if s.reason != "" {
		err = giveUp(p, x, &last, s)
	}
	if err != nil {
		return nil, err
	}
	x.release()
	if mayResume(p, x, last.resp) {
		resume.Wrap((*resumer)(t), x.saved, last.resp, resume.Source{Attempts: last.number, Member: last.member})
	}
	// A Transport outside this one may be able to replay a body that this one cannot.
	return last.handOver(x, s.reason != "" && s.reason != ReasonBody && p.maxAttempts > 1), nil
}

// stopOnFinalError says why a retry ended in an error that is not worth another.
func stopOnFinalError(x *exchange) stop {
	if x.body.Err() != nil {
		return x.unlessCanceled(stop{reason: ReasonBody})
	}
	return x.unlessCanceled(stop{reason: ReasonFinal})
}

// giveUp ends a call that did not get the answer it wanted. It returns nil if the
// caller is to have the last response.
func giveUp(p *policy, x *exchange, last *result, s stop) error {
	if last.number == 0 && s.reason != ReasonCanceled {
		last.err = notSent{s.wait, time.Now()}
	}
	observeGiveUp(p, x, last, s)
	err := last.err
	if s.reason == ReasonCanceled {
		return newError(x, last.number, s, matchingBoth(contextError(x.ctx), failureOf(last)))
	}
	// http.Client finds a scheme mismatch by a plain type assertion.
	_, mismatch := err.(tls.RecordHeaderError) //nolint:errorlint // as in net/http
	if err == nil || last.number == 1 || mismatch {
		return err
	}
	return newError(x, last.number, s, err)
}

// failureOf returns r as an error.
func failureOf(r *result) error {
	if r.err == nil && r.resp != nil {
		return fmt.Errorf("status %d", r.resp.StatusCode)
	}
	return r.err
}

// CloseIdleConnections calls the base's method of that name, if it has one.
func (t *Transport) CloseIdleConnections() {
	t.ready()
	closeIdle(t.core.base)
	t.core.paths.CloseIdleConnections()
}

func (t *Transport) ready() { t.once.Do(func() { t.setUp(nil, nil) }) }

func (t *Transport) setUp(base http.RoundTripper, opts []Option) {
	if inner, ok := base.(*Transport); ok {
		inner.ready()
		t.layers, t.core = inner.layers, inner.core
	} else {
		t.layers.fixed, t.core = defaults(), newCore(base)
	}
	t.layers.add(opts)
}
