package main

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
)

// replica answers with its name, or with a 503 once it is sick.
type replica struct {
	name   string
	sick   atomic.Bool
	server *httptest.Server
}

func (r *replica) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if r.sick.Load() {
		http.Error(w, "!", http.StatusServiceUnavailable)
		return
	}
	_, _ = io.WriteString(w, r.name)
}

// cluster is a balancer that gives each connection to the next of its replicas.
type cluster struct {
	url      string
	front    net.Listener
	replicas []*replica
}

func startCluster(names ...string) (*cluster, error) {
	front, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	c := &cluster{url: "http://" + front.Addr().String(), front: front}
	for _, name := range names {
		r := &replica{name: name}
		r.server = httptest.NewServer(r)
		c.replicas = append(c.replicas, r)
	}
	go c.balance()
	return c, nil
}

func (c *cluster) balance() {
	for turn := 0; ; turn++ {
		client, err := c.front.Accept()
		if err != nil {
			return
		}
		go splice(client, c.replicas[turn%len(c.replicas)].server.Listener.Addr().String())
	}
}

// splice joins client to a backend, until either closes.
func splice(client net.Conn, address string) {
	backend, err := net.Dial("tcp", address)
	if err != nil {
		_ = client.Close()
		return
	}
	forward := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go forward(backend, client)
	forward(client, backend)
}

func (c *cluster) close() {
	_ = c.front.Close()
	for _, r := range c.replicas {
		r.server.Close()
	}
}
