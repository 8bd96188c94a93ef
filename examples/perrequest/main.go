// Command perrequest sets policy by route with When, and for one call with WithPolicy.
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/httpretry/httpretry"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusBadGateway)
	}))
	defer server.Close()

	isSearch := func(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, "/search") }
	client := httpretry.NewClient(
		httpretry.When(isSearch, httpretry.Idempotent(true), httpretry.Interactive()),
		httpretry.Logger(slog.New(slog.DiscardHandler)),
		httpretry.OnGiveUp(func(e httpretry.Event) {
			fmt.Printf("POST %s: gave up after attempt %d (%s)\n", e.Request.URL.Path, e.Attempt, e.Reason)
		}),
	)
	post := func(ctx context.Context, path string) error {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+path, strings.NewReader("{}"))
		if err != nil {
			return err
		}
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		return resp.Body.Close()
	}

	ctx := context.Background()
	// A 502 may follow an order that was placed, so this is sent once.
	if err := post(ctx, "/orders"); err != nil {
		return err
	}
	// A search changes nothing, as the When above declares.
	if err := post(ctx, "/search"); err != nil {
		return err
	}
	// This one call gets a key, by which the server can tell a repeat.
	return post(httpretry.WithPolicy(ctx, httpretry.IdempotencyKey("Idempotency-Key"), httpretry.MaxAttempts(2)), "/payments")
}
