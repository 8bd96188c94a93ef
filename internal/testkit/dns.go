package testkit

import (
	"bytes"
	"context"
	"net"
	"net/netip"
	"slices"
	"testing"
)

// Resolver starts a DNS server on loopback, which gives every name the IPv4 addresses in
// the order given. The Resolver that it returns asks no other.
func Resolver(t testing.TB, addresses ...string) *net.Resolver {
	t.Helper()
	server, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Close() })
	go func() {
		for query := make([]byte, 1500); ; {
			n, client, err := server.ReadFrom(query)
			if err != nil {
				return
			}
			_, _ = server.WriteTo(answer(query[:n], addresses), client) // the client asks again
		}
	}()
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", server.LocalAddr().String())
	}}
}

// answer builds the reply to one of Go's queries (RFC 1035, section 4.1).
func answer(query []byte, addresses []string) []byte {
	const headerSize, typeA = 12, 1
	nameEnd := headerSize + bytes.IndexByte(query[headerSize:], 0) + 1
	if query[nameEnd+1] != typeA {
		addresses = nil
	}
	header := []byte{query[0], query[1], 0x85, 0x80, 0, 1, 0, byte(len(addresses)), 0, 0, 0, 0}
	reply := slices.Concat(header, query[headerSize:nameEnd+4])
	for _, address := range addresses {
		// A pointer to the question's name, the type, class IN, no lifetime, and four bytes.
		record := []byte{0xc0, headerSize, 0, typeA, 0, 1, 0, 0, 0, 0, 0, 4}
		reply = slices.Concat(reply, record, netip.MustParseAddr(address).AsSlice())
	}
	return reply
}
