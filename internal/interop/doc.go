// Package interop tests httpretry against a SOCKS5 server and an HTTP/3 stack that the
// root module must not depend on.
package interop
