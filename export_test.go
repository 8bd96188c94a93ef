package httpretry

import (
	"net"
	"net/http"
)

// NewPooled is NewTransport(nil, opts...) with another dialer, and with each pool adjusted,
// as a test needs in order to trust its server.
func NewPooled(d *net.Dialer, adjust func(*http.Transport), opts ...Option) *Transport {
	newPool := poolMaker(d)
	t := NewTransport(nil, opts...)
	t.core = newPooledCore(func() *http.Transport {
		pool := newPool()
		adjust(pool)
		return pool
	})
	return t
}
