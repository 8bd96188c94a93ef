package otelhttpretry

import (
	"context"
	"net/http"
	"reflect"
	"time"

	"github.com/httpretry/httpretry"
)

// pool is httpretry's own connection pool. That comes only inside a Transport, so this
// is one that makes a single attempt and judges nothing. The Transport above steers its
// dialer, as it would one from [httpretry.DialContext].
type pool struct{ *httpretry.Transport }

func newPool() pool {
	final := func(httpretry.Event) (httpretry.Verdict, time.Duration) { return httpretry.Final, 0 }
	return pool{httpretry.NewTransport(nil, httpretry.MaxAttempts(1), httpretry.Budget(false), httpretry.Classify(final))}
}

func (p pool) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := p.Transport.RoundTrip(req.WithContext(withoutPolicy{req.Context()}))
	if resp != nil {
		resp.Request = req
	}
	return resp, err
}

// withoutPolicy hides the values of package httpretry in a context. The Transport above has
// applied the caller's [httpretry.WithPolicy], whose retries and hooks must not run twice.
type withoutPolicy struct{ context.Context }

var policyPackage = reflect.TypeFor[httpretry.Option]().PkgPath()

func (c withoutPolicy) Value(key any) any {
	if key != nil && reflect.TypeOf(key).PkgPath() == policyPackage {
		return nil
	}
	return c.Context.Value(key)
}
