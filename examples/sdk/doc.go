// Package sdk holds the recipes for putting httpretry under other people's
// clients, each tested against a faulty server on loopback. Copy them; they are
// not an API.
package sdk

import "net/http"

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// refuse fails a request unsent. A RoundTripper must close the body even then.
func refuse(req *http.Request, err error) (*http.Response, error) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
	return nil, err
}
