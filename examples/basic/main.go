// Command basic sends a POST to a flaky server on loopback, and shows each attempt.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/httpretry/httpretry"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	server := httptest.NewServer(refusesTwice())
	defer server.Close()

	client := httpretry.NewClient(
		httpretry.AttemptTimeout(5*time.Second),
		httpretry.OnRetry(func(e httpretry.Event) {
			fmt.Printf("client: attempt %d failed; waiting %v\n", e.Attempt, e.Wait.Round(time.Millisecond))
		}),
	)

	// This reader cannot seek, so the body is recorded as it is sent.
	body := io.MultiReader(strings.NewReader(`{"item":`), strings.NewReader(`"tea"}`))
	resp, err := client.Post(server.URL+"/orders", "application/json", body)
	if err != nil {
		return err
	}
	fmt.Printf("client: %s after %d attempts\n", resp.Status, httpretry.Attempts(resp))
	return resp.Body.Close()
}

// refusesTwice gives two answers that say the POST took no effect. After a 500
// or a reset it would not be repeated.
func refusesTwice() http.HandlerFunc {
	var calls atomic.Int32
	return func(w http.ResponseWriter, r *http.Request) {
		status := http.StatusCreated
		switch calls.Add(1) {
		case 1:
			status = http.StatusServiceUnavailable
			w.Header().Set("Retry-After", "0.3")
		case 2:
			status = http.StatusTooManyRequests
			w.Header().Set("Retry-After", "1")
		}
		body, _ := io.ReadAll(r.Body)
		fmt.Printf("server: POST %s -> %d\n", body, status)
		w.WriteHeader(status)
	}
}
