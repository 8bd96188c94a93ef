package otelhttpretry_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/httpretry/httpretry"
	"github.com/httpretry/httpretry/otelhttpretry"
)

func ExampleNewTransport() {
	server := httptest.NewServer(inTurn(reply(503), reply(200)))
	defer server.Close()
	exporter := tracetest.NewInMemoryExporter()
	otel.SetTracerProvider(trace.NewTracerProvider(trace.WithSyncer(exporter)))

	client := &http.Client{Transport: otelhttpretry.NewTransport(nil, httpretry.AttemptTimeout(10*time.Second))}

	resp, err := client.Get(server.URL)
	if err != nil {
		log.Fatal(err)
	}
	_ = resp.Body.Close()
	for _, span := range exporter.GetSpans() {
		fmt.Println(span.Name, span.SpanKind, span.Status.Code)
	}
	// Output:
	// GET client Error
	// GET client Unset
	// httpretry GET internal Unset
}
