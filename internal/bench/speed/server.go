package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

// protocol says how requests reach the server.
type protocol string

const (
	inMemory protocol = ""
	plain    protocol = "plain" // HTTP/1.1
	overTLS  protocol = "TLS"   // HTTP/1.1
	http2    protocol = "HTTP/2"
)

// tuned returns the transport that stands for the limit of what net/http can do.
func tuned() *http.Transport {
	return &http.Transport{
		MaxIdleConnsPerHost: 4096,
		ReadBufferSize:      16 * kib,
		WriteBufferSize:     16 * kib,
		TLSClientConfig:     &tls.Config{ClientSessionCache: tls.NewLRUClientSessionCache(0)},
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{MaxReadFrameSize: 256 * kib},
	}
}

// start starts s on loopback.
func start(s *httptest.Server, via protocol) {
	s.Config.ErrorLog = log.New(io.Discard, "", 0) // clients drop spare handshakes
	if via == plain {
		s.Start()
		return
	}
	s.EnableHTTP2, s.TLS = via == http2, &tls.Config{Certificates: []tls.Certificate{certificate()}}
	s.StartTLS()
}

// certificate becomes the process's only root, by the go:debug line in main.go, so that
// default clients trust it unaltered. httptest's own is RSA, whose slow handshakes would
// flatter a large pool.
var certificate = sync.OnceValue(func() tls.Certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, NotAfter: time.Now().AddDate(1, 0, 0)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	check(err)
	leaf, err := x509.ParseCertificate(der)
	check(err)
	roots := x509.NewCertPool()
	roots.AddCert(leaf)
	x509.SetFallbackRoots(roots)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
})
