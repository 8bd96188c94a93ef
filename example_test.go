package httpretry_test

import (
	"bytes"
	"context"
	"errors"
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

// flaky answers with each status in turn, repeating the last.
func flaky(body string, statuses ...int) *httptest.Server {
	var calls atomic.Int32
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(statuses[min(int(calls.Add(1)), len(statuses))-1])
		_, _ = io.WriteString(w, body)
	}))
}

func show(resp *http.Response, err error) {
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(resp.Status, "on attempt", httpretry.Attempts(resp))
	_ = resp.Body.Close()
}

func Example() {
	server := flaky("hello", 503, 502, 200)
	defer server.Close()
	url, ctx := server.URL, context.Background()
	sdk := struct{ HTTPClient *http.Client }{http.DefaultClient}
	var transport http.RoundTripper = new(http.Transport)

	// A client. The timeout is what lets it retry a server that hangs.
	client := httpretry.NewClient(httpretry.AttemptTimeout(10 * time.Second))
	resp, err := client.Get(url)

	// Under an SDK: wrap the client or the transport that it already has.
	sdk.HTTPClient = httpretry.WrapClient(sdk.HTTPClient)
	transport = httpretry.NewTransport(transport)

	// A policy for one request. It reaches through any SDK that passes ctx on.
	ctx = httpretry.WithPolicy(ctx, httpretry.Idempotent(true), httpretry.MaxAttempts(6))

	show(resp, err)
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	show(sdk.HTTPClient.Do(req))
	sdk.HTTPClient.Transport = transport
	show(sdk.HTTPClient.Do(req))
	// Output:
	// 200 OK on attempt 3
	// 200 OK on attempt 1
	// 200 OK on attempt 1
}

func ExampleNewClient() {
	server := flaky("", 502, 200)
	defer server.Close()

	client := httpretry.NewClient(httpretry.AttemptTimeout(10 * time.Second))
	show(client.Post(server.URL, "text/plain", strings.NewReader("it may have been applied")))
	// Output: 502 Bad Gateway on attempt 1
}

func ExampleWithPolicy() {
	server := flaky("", 502, 200)
	defer server.Close()
	client, ctx := httpretry.NewClient(), context.Background()

	ctx = httpretry.WithPolicy(ctx, httpretry.Idempotent(true), httpretry.MaxAttempts(6))
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, strings.NewReader("query"))
	show(client.Do(req))
	// Output: 200 OK on attempt 2
}

func ExampleWhen() {
	server := flaky("", 500)
	defer server.Close()

	isHealthCheck := func(r *http.Request) bool { return r.URL.Path == "/healthz" }
	client := httpretry.NewClient(
		httpretry.Interactive(),
		httpretry.When(isHealthCheck, httpretry.MaxAttempts(1)),
	)
	show(client.Get(server.URL + "/healthz"))
	show(client.Get(server.URL + "/items"))
	// Output:
	// 500 Internal Server Error on attempt 1
	// 500 Internal Server Error on attempt 3
}

func ExampleClassify() {
	server := flaky(`{"error":"quota_spent"}`, 429)
	defer server.Close()

	client := httpretry.NewClient(httpretry.Classify(func(e httpretry.Event) (httpretry.Verdict, time.Duration) {
		if e.Response != nil && e.Response.StatusCode == 429 && bytes.Contains(e.Peek(1024), []byte("quota_spent")) {
			return httpretry.Final, 0
		}
		return httpretry.Abstain, 0
	}))
	show(client.Get(server.URL))
	// Output: 429 Too Many Requests on attempt 1
}

func ExampleFailover() {
	east, west := flaky("", 503), flaky("", 200)
	defer east.Close()
	defer west.Close()

	client := httpretry.NewClient(httpretry.Failover(east.URL, west.URL))
	show(client.Get(east.URL + "/items"))
	// Output: 200 OK on attempt 2
}

func ExampleAdjustWait() {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			w.Header().Set("Retry-After", "3600")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()

	client := httpretry.NewClient(httpretry.AdjustWait(func(e httpretry.Event) time.Duration {
		return min(e.Wait, 200*time.Millisecond)
	}))
	show(client.Get(server.URL))
	// Output: 200 OK on attempt 2
}

func ExampleValidate() {
	policy := httpretry.Options(httpretry.Background(), httpretry.MaxAttempts(0))
	if err := httpretry.Validate(policy); err != nil {
		fmt.Println(err)
	}
	// Output: httpretry: MaxAttempts(0): must be at least 1
}

func ExampleExponential() {
	delay := httpretry.Exponential(time.Second, 5*time.Second)
	fmt.Println(delay(1), delay(2), delay(3), delay(4))
	// Output: 1s 2s 4s 5s
}

func ExamplePace() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("RateLimit", `"hourly";r=0;t=3600`)
	}))
	defer server.Close()

	client := httpretry.NewClient(httpretry.Pace(func(r *http.Request) string {
		return r.URL.Host + " " + r.Header.Get("Authorization")
	}))
	show(client.Get(server.URL))

	_, err := client.Get(server.URL)
	var held *httpretry.Error
	if errors.As(err, &held) && held.Attempts == 0 {
		fmt.Println("not sent; try again in", held.Wait.Round(time.Minute))
	}
	// Output:
	// 200 OK on attempt 1
	// not sent; try again in 1h0m0s
}
