// Command replicas sends requests through a TCP balancer on loopback, and shows traffic
// leaving a replica that has gone bad. Each letter is the replica that gave an answer.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/httpretry/httpretry"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	cluster, err := startCluster("a", "b", "c")
	if err != nil {
		return err
	}
	defer cluster.close()

	// NewClient needs no setting for this. A transport of your own needs DialContext
	// only where a name has several addresses.
	base := &http.Transport{
		DialContext:       httpretry.DialContext(&net.Dialer{Timeout: 5 * time.Second}),
		ForceAttemptHTTP2: true,
	}
	transport := httpretry.NewTransport(base)
	client := &http.Client{Transport: transport}

	const requests = 20
	answers, err := ask(client, cluster.url, requests)
	if err != nil {
		return err
	}
	fmt.Println("all are well:", answers)

	// The balancer still sees an open port, and the client's connection is tied to a.
	cluster.replicas[0].sick.Store(true)
	answers, err = ask(client, cluster.url, requests)
	if err != nil {
		return err
	}
	fmt.Println("a goes bad:  ", answers)
	fmt.Printf("%d requests took %d attempts\n", requests, requests+transport.Stats().Retries)
	return nil
}

// ask makes n requests, and joins their answers.
func ask(client *http.Client, url string, n int) (string, error) {
	var answers strings.Builder
	for range n {
		resp, err := client.Get(url)
		if err != nil {
			return "", err
		}
		_, err = io.Copy(&answers, resp.Body)
		if err := errors.Join(err, resp.Body.Close()); err != nil {
			return "", err
		}
	}
	return answers.String(), nil
}
