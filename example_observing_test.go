package httpretry_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/httpretry/httpretry"
)

func ExampleOnAttempt() {
	server := flaky("", 503, 503, 200)
	defer server.Close()
	client := httpretry.NewClient(httpretry.Delay(httpretry.Constant(10 * time.Millisecond)))
	req, _ := http.NewRequest(http.MethodGet, server.URL, nil)

	var sending, waiting, queued time.Duration
	ctx := httpretry.WithPolicy(req.Context(),
		httpretry.OnAttempt(func(e httpretry.Event) { sending, queued = sending+e.Took, queued+e.Queued }),
		httpretry.OnRetry(func(e httpretry.Event) { waiting += e.Wait }),
		httpretry.OnGiveUp(func(e httpretry.Event) { queued += e.Queued }),
	)

	show(client.Do(req.WithContext(ctx)))
	fmt.Println("waited", waiting)
	// Output:
	// 200 OK on attempt 3
	// waited 20ms
}

func ExampleLogger() {
	server := flaky("", 503, 200)
	defer server.Close()
	withoutWhatVaries := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey || a.Key == "host" || a.Value.Kind() == slog.KindDuration {
			return slog.Attr{}
		}
		return a
	}
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: withoutWhatVaries}))

	show(httpretry.NewClient(httpretry.Logger(logger)).Get(server.URL))
	// Output:
	// level=DEBUG msg="httpretry: attempt ended" method=GET attempt=1 status=503
	// level=DEBUG msg="httpretry: retrying" method=GET attempt=1 status=503
	// level=DEBUG msg="httpretry: attempt ended" method=GET attempt=2 status=200
	// 200 OK on attempt 2
}

func ExampleTransport_Stats() {
	server := flaky("", 503, 200)
	defer server.Close()
	transport := httpretry.NewTransport(nil)
	show((&http.Client{Transport: transport}).Get(server.URL))

	stats := transport.Stats()
	fmt.Println("retries:", stats.Retries, "give-ups:", stats.GiveUps)
	for _, h := range stats.Hosts {
		if h.Down {
			fmt.Println(h.Host, "is down, with", h.Queued, "requests waiting")
		}
	}
	// Output:
	// 200 OK on attempt 2
	// retries: 1 give-ups: 0
}
